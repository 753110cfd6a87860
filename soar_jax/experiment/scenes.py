"""Scene features, and the labels for AdaScls. The authors of SOAR released neither."""

import warnings
from collections.abc import Callable

import numpy as np
import scipy.special
from flax import nnx
from ml_collections import ConfigDict

from soar_jax.data.video_sets import VideoSet
from soar_jax.data.views import SceneViewer
from soar_jax.experiment.choices import method_of, uses_scenes
from soar_jax.experiment.set_pass import SetPass
from soar_jax.experiment.workdir import Workdir
from soar_jax.inference.compiled import CompiledEncoder
from soar_jax.inference.feature_cache import KeyedEncoder
from soar_jax.models.backbones import IMAGE_RESNETS
from soar_jax.models.backbones.resnet_weights import translate
from soar_jax.models.encoders.recognizers import BackgroundEncoder, PlacesEncoder
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.variables import assign
from soar_jax.runtime import hosts
from soar_jax.runtime.devices import compute_dtype
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import AnyPath, Arrays, fingerprint, is_saved, read_arrays, save_arrays
from soar_jax.video.media import Video
from soar_jax.weights.reading import read_weights

_RECIPE = 1  # raise it with any change to how features are computed, so that no run mixes two kinds
_PLACES = 365


class SceneNetwork:
    """A Places365 classifier, or an ImageNet trunk for clustering; either may be a ResNet-18 or a ResNet-50."""

    def __init__(self, config: ConfigDict, folder: Workdir) -> None:
        self._folder = folder
        self._clusters = config.scenes.clusters
        self._is_classifier = config.scenes.source == "places365"
        self.weights = weights = read_weights(config.scenes.weights, "scenes.weights", folder.prepared_weights())
        self.identity = fingerprint(_RECIPE, weights.digest, config.scenes.source, config.scenes.frames)

        spec = IMAGE_RESNETS["resnet50" if any(".conv3." in key for key in weights.state_dict) else "resnet18"]
        model = nnx.eval_shape(lambda: Recognizer(spec, _PLACES, rngs=nnx.Rngs(0)))
        head = model.head if self._is_classifier else None
        assign(model, translate(weights.state_dict, model.backbone, head, weights.origin))
        encoder = PlacesEncoder(model) if self._is_classifier else BackgroundEncoder(model.backbone)
        viewer = SceneViewer(config.scenes.frames)
        compiled = CompiledEncoder(encoder, viewer, compute_dtype("float32"))
        self._pass = SetPass([KeyedEncoder(compiled, weights.digest)], viewer, config.data.workers)

    def save_features(self, name: str, identity: str, videos: Callable[[], VideoSet]) -> None:
        """Makes outputs/scenes/NAME.npz, unless the one there is for this `identity`."""
        path = self._path(name)
        key = fingerprint(self.identity, identity)
        if hosts.on_leader(lambda: is_saved(path, key)):
            return
        found = videos()

        def finish(rows: np.ndarray, outputs: Arrays) -> None:
            whole = {}
            for output, values in outputs.items():
                whole[output] = np.full((len(found.videos), values.shape[2]), np.nan, values.dtype)
                whole[output][rows] = values[:, 0]
            save_arrays(path, whole, key)

        self._pass.run(found, self._folder.outputs / "pieces" / "scenes" / name, f"Scenes of {name}", finish)

    def features(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Reads the saved scene features of some videos of a set."""
        return read_arrays(self._path(name))["features"][rows]

    def labels(self, train: VideoSet, identity: str, baseline: Workdir | None = None) -> np.ndarray:
        """Returns soft labels [videos, N], uniform for an unreadable video.

        A run keeps the labels that it, or its `baseline`, started with, because clustering again could renumber the
        scenes under its scene head.
        """
        key = fingerprint(self.identity, identity, self._clusters)
        path = baseline.scenes if baseline and is_saved(baseline.scenes, key) else self._folder.scenes

        def label() -> None:
            outputs = read_arrays(self._path("train"))
            seen = ~np.isnan(outputs["features"][:, 0])
            if self._is_classifier:
                found = scipy.special.softmax(outputs["logits"][seen], axis=-1)
            else:
                found = one_hot(_cluster(outputs["features"][seen], self._clusters))
            labels = np.full((len(seen), found.shape[1]), 1 / found.shape[1], np.float32)
            labels[seen] = found
            save_arrays(path, {"ids": np.array([video.id for video in train.videos]), "labels": labels}, key)

        if not hosts.on_leader(lambda: is_saved(path, key)):
            self.save_features("train", identity, lambda: train)
            hosts.on_leader(label)
        return read_arrays(path)["labels"]

    def _path(self, name: str) -> AnyPath:
        return self._folder.outputs / "scenes" / f"{name}.npz"


def scene_network(config: ConfigDict, folder: Workdir, training: bool) -> SceneNetwork | None:
    """Loads the network, if AdaScls or the analysis of scene bias needs it."""
    is_tested = config.data.test or (config.calibration.holdout and method_of(config).trains_network)
    analysed = config.test.scene_bias and is_tested and config.scenes.weights
    if config.scenes.source == "given" or not (analysed or (training and uses_scenes(config))):
        return None
    try:
        return SceneNetwork(config, folder)
    except SoarError as error:
        if training and uses_scenes(config):
            raise
        raise SoarError(f"{error}\nOr go without the scene analysis: --config.test.scene_bias=False.") from error


def given_scenes(videos: list[Video]) -> np.ndarray:
    """Makes one-hot labels [videos, N] from a source that knows its scenes."""
    if any(video.scene is None for video in videos):
        raise SoarError("config.data.train names no scenes. Set config.scenes.source to clusters or places365.")
    return one_hot(np.array([video.scene for video in videos]))


def one_hot(values: np.ndarray, choices: np.ndarray | None = None) -> np.ndarray:
    """Encodes values [N] as [N, choices]. By default the choices are the distinct values."""
    return (values[:, None] == np.unique(values if choices is None else choices)).astype(np.float32)


def _cluster(features: np.ndarray, clusters: int) -> np.ndarray:
    # Imported here because it takes a second, and most runs find their labels cached.
    from sklearn import cluster, exceptions, preprocessing

    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):  # identical backgrounds
        means = cluster.KMeans(min(clusters, len(features)), n_init=4, random_state=0)
        return means.fit_predict(preprocessing.normalize(features))
