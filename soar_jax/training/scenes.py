"""Scene labels and features for AdaScls, which the authors of SOAR never released."""

import dataclasses
import functools
import warnings

import jax
import numpy as np
import scipy.special
from flax import nnx
from jax.sharding import Mesh
from ml_collections import ConfigDict

from soar_jax.data.canvas import RawClip
from soar_jax.data.sampling import scene_view
from soar_jax.data.verification import VideoSet
from soar_jax.data.video import Video
from soar_jax.errors import SoarError
from soar_jax.evaluation.inference import Inference
from soar_jax.losses.background import still_background
from soar_jax.models.pretrained import assign, translate
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.resnet import IMAGE_RESNETS
from soar_jax.storage import Arrays, cache_dir, cached_arrays, fingerprint
from soar_jax.training.preprocess import preprocess
from soar_jax.weights import read_weights
from soar_jax.workdir import Workdir

_RECIPE = 1  # raise it with any change to how labels or features are computed, so that no cache outlives it
_PLACES = 365


@dataclasses.dataclass(frozen=True)
class SceneNetwork:
    model: Recognizer
    digest: str


def load_scene_network(scenes: ConfigDict) -> SceneNetwork:
    """A Places365 classifier, or an ImageNet trunk for clustering; either may be a ResNet-18 or a ResNet-50."""
    weights, classifier = read_weights(scenes.weights, "scenes.weights"), scenes.source == "places365"
    spec = IMAGE_RESNETS["resnet50" if any(".conv3." in key for key in weights.state_dict) else "resnet18"]
    model = nnx.eval_shape(lambda: Recognizer(spec, _PLACES, rngs=nnx.Rngs(0)))
    assign(model, translate(weights.state_dict, model, classifier=classifier, origin=weights.origin))
    if not classifier:
        assign(model.head, {("kernel",): np.zeros((spec.features, _PLACES)), ("bias",): np.zeros(_PLACES)})
    return SceneNetwork(model, weights.digest)


def given_scenes(videos: list[Video]) -> np.ndarray:
    """One-hot labels [videos, N] from a source that knows its scenes."""
    if any(video.scene is None for video in videos):
        raise SoarError("config.data.train names no scenes. Set config.scenes.source to clusters or places365.")
    return _one_hot(np.array([video.scene for video in videos]))


def estimate_scenes(train: VideoSet, network: SceneNetwork, config: ConfigDict, mesh: Mesh, workdir: Workdir) -> Arrays:
    """Soft `labels` [videos, N] and `features` [videos, D]. An unreadable video gets a uniform label and NaN features.

    A run keeps the labels that it started with, because clustering again could renumber the scenes under its scene
    head. Resuming makes sure that the videos are still the same.
    """
    scenes = config.scenes
    setup = (network.digest, scenes.source, scenes.frames, scenes.clusters)
    key = fingerprint(_RECIPE, train.fingerprint, setup)

    def compute() -> Arrays:
        outputs = _embed(train, network.model, config, mesh)
        seen = ~np.isnan(outputs["features"][:, 0])
        if scenes.source == "places365":
            found = scipy.special.softmax(outputs["logits"][seen], axis=-1)
        else:
            found = _one_hot(_cluster(outputs["features"][seen], scenes.clusters))
        labels = np.full((len(seen), found.shape[1]), 1 / found.shape[1], np.float32)
        labels[seen] = found
        return {"ids": np.array([v.id for v in train.videos]), "labels": labels, "features": outputs["features"]}

    shared = functools.partial(cached_arrays, cache_dir("scenes") / f"{key}.npz", key, compute)
    return cached_arrays(workdir.scenes, fingerprint(train.listing, setup), shared)


def _embed(train: VideoSet, model: Recognizer, config: ConfigDict, mesh: Mesh) -> Arrays:
    graph, variables = nnx.split(model)

    def forward(variables: nnx.State, raw: RawClip) -> dict[str, jax.Array]:
        clips = preprocess(raw, 224)
        if config.scenes.source == "clusters":
            clips = still_background(clips)[:, None]
        # The head is linear, so pooling over frames also averages the frames' logits.
        logits, features = nnx.merge(graph, variables)(clips)
        return {"logits": logits, "features": features}

    infer = Inference(forward, variables, mesh, config.data.workers)
    outputs = infer(train, lambda footage: [scene_view(footage, config.scenes.frames)], 1, "Labelling scenes")
    return {name: values[:, 0] for name, values in outputs.items()}


def _cluster(features: np.ndarray, clusters: int) -> np.ndarray:
    # Imported here because it takes a second, and most runs find their labels cached.
    from sklearn import cluster, exceptions, preprocessing

    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):  # identical backgrounds
        means = cluster.KMeans(min(clusters, len(features)), n_init=4, random_state=0)
        return means.fit_predict(preprocessing.normalize(features))


def _one_hot(values: np.ndarray) -> np.ndarray:
    return (values[:, None] == np.unique(values)).astype(np.float32)
