"""Scene features, and the labels for AdaScls. The authors of SOAR released neither."""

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
from soar_jax.training.methods import uses_scenes
from soar_jax.training.preprocess import preprocess
from soar_jax.weights import read_weights
from soar_jax.workdir import Workdir

_RECIPE = 1  # raise it with any change to how features are computed, so that no cache outlives it
_PLACES = 365


class SceneNetwork:
    """A Places365 classifier, or an ImageNet trunk for clustering; either may be a ResNet-18 or a ResNet-50."""

    def __init__(self, config: ConfigDict, mesh: Mesh) -> None:
        self._scenes, self._workers, self._mesh = config.scenes, config.data.workers, mesh
        weights, classifier = read_weights(config.scenes.weights, "scenes.weights"), config.scenes.source == "places365"
        spec = IMAGE_RESNETS["resnet50" if any(".conv3." in key for key in weights.state_dict) else "resnet18"]
        self._model = nnx.eval_shape(lambda: Recognizer(spec, _PLACES, rngs=nnx.Rngs(0)))
        assign(self._model, translate(weights.state_dict, self._model, classifier=classifier, origin=weights.origin))
        if not classifier:
            assign(self._model.head, {("kernel",): np.zeros((spec.features, _PLACES)), ("bias",): np.zeros(_PLACES)})
        self.identity = fingerprint(weights.digest, config.scenes.source, config.scenes.frames)

    def embed(self, videos: VideoSet, name: str) -> Arrays:
        """`features` [videos, D] and `logits`, NaN for an unreadable video. They are cached for all runs."""

        def compute() -> Arrays:
            views = functools.partial(scene_view, frames=self._scenes.frames)
            outputs = self._infer(videos, lambda footage: [views(footage)], 1, f"Scenes of {name}")
            return {output: values[:, 0] for output, values in outputs.items()}

        key = fingerprint(_RECIPE, self.identity, videos.fingerprint)
        return cached_arrays(cache_dir("scenes") / f"{key}.npz", key, compute)

    def labels(self, train: VideoSet, workdir: Workdir) -> np.ndarray:
        """Soft labels [videos, N], uniform for an unreadable video.

        A run keeps the labels that it started with, because clustering again could renumber the scenes under its scene
        head. Resuming makes sure that the videos are still the same.
        """

        def compute() -> Arrays:
            outputs = self.embed(train, "train")
            seen = ~np.isnan(outputs["features"][:, 0])
            if self._scenes.source == "places365":
                found = scipy.special.softmax(outputs["logits"][seen], axis=-1)
            else:
                found = one_hot(_cluster(outputs["features"][seen], self._scenes.clusters))
            labels = np.full((len(seen), found.shape[1]), 1 / found.shape[1], np.float32)
            labels[seen] = found
            return {"ids": np.array([video.id for video in train.videos]), "labels": labels}

        key = fingerprint(self.identity, train.listing, self._scenes.clusters)
        return cached_arrays(workdir.scenes, key, compute)["labels"]

    @functools.cached_property
    def _infer(self) -> Inference:
        graph, variables = nnx.split(self._model)

        def forward(variables: nnx.State, raw: RawClip) -> dict[str, jax.Array]:
            clips = preprocess(raw, 224)
            if self._scenes.source == "clusters":
                clips = still_background(clips)[:, None]
            # The head is linear, so pooling over frames also averages the frames' logits.
            logits, features = nnx.merge(graph, variables)(clips)
            return {"logits": logits, "features": features}

        return Inference(forward, variables, self._mesh, self._workers)


def scene_network(config: ConfigDict, mesh: Mesh, training: bool) -> SceneNetwork | None:
    """The network, if AdaScls or the analysis of scene bias needs it."""
    analysed = config.test.scene_bias and config.data.test and config.scenes.weights
    if config.scenes.source == "given" or not (analysed or (training and uses_scenes(config))):
        return None
    try:
        return SceneNetwork(config, mesh)
    except SoarError as error:
        if training and uses_scenes(config):
            raise
        raise SoarError(f"{error}\nOr go without the scene analysis: --config.test.scene_bias=False.") from error


def given_scenes(videos: list[Video]) -> np.ndarray:
    """One-hot labels [videos, N] from a source that knows its scenes."""
    if any(video.scene is None for video in videos):
        raise SoarError("config.data.train names no scenes. Set config.scenes.source to clusters or places365.")
    return one_hot(np.array([video.scene for video in videos]))


def one_hot(values: np.ndarray, choices: np.ndarray | None = None) -> np.ndarray:
    return (values[:, None] == np.unique(values if choices is None else choices)).astype(np.float32)


def _cluster(features: np.ndarray, clusters: int) -> np.ndarray:
    # Imported here because it takes a second, and most runs find their labels cached.
    from sklearn import cluster, exceptions, preprocessing

    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):  # identical backgrounds
        means = cluster.KMeans(min(clusters, len(features)), n_init=4, random_state=0)
        return means.fit_predict(preprocessing.normalize(features))
