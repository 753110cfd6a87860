"""A run's newest checkpoint as encoders, and the features of whole sets that the work directory keeps."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from soar_jax.config import flatten
from soar_jax.data.video_sets import VideoSet
from soar_jax.data.views import EvaluationViewer
from soar_jax.experiment.choices import architecture_of, method_of, score_name
from soar_jax.experiment.set_pass import SetPass
from soar_jax.experiment.training_videos import TrainingVideosError
from soar_jax.experiment.workdir import Run, Workdir
from soar_jax.inference.compiled import CompiledEncoder
from soar_jax.inference.feature_cache import KeyedEncoder
from soar_jax.inference.stored import ModelFiles, StoredModel, to_files
from soar_jax.models.encoders import FROZEN_ENCODERS, Encoder
from soar_jax.models.encoders.recognizers import RecognizerEncoder
from soar_jax.models.heads import HEADS
from soar_jax.models.variables import Variables, assign
from soar_jax.runtime import hosts
from soar_jax.runtime.devices import compute_dtype
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import Arrays, file_digest, fingerprint, is_saved, read_arrays, save_arrays
from soar_jax.scoring.judge import Judge
from soar_jax.scoring.scores import SCORES
from soar_jax.training import checkpoints
from soar_jax.training.networks import TrainedNetworks
from soar_jax.weights.reading import read_weights

_ABOUT_VIDEOS = ("ids", "labels", "groups", "scenes", "rows", "unreadable", "features")  # in a saved set


@dataclasses.dataclass(frozen=True)
class EncodedSet:
    """The content of outputs/NAME.npz."""

    about: Arrays  # see `_ABOUT_VIDEOS`; "rows" has the videos' numbers in their set
    features: Arrays  # the encoders' [N, views, ...]


class TrainedRun:
    """Holds the recogniser, the decoder and the frozen encoders of a run, at its newest checkpoint."""

    def __init__(self, run: Run, folder: Workdir) -> None:
        step = hosts.on_leader(lambda: checkpoints.latest_step(folder.checkpoints))
        if step is None:
            raise SoarError(f"{folder.path} has no checkpoint, which this needs. Run the training command.")
        self.run = run
        self.folder = folder
        self.step = step
        self.viewer = EvaluationViewer.of(run.config)

        architecture = architecture_of(run.config, len(run.classes), scenes=1)  # any scene head stays abstract
        networks = nnx.eval_shape(lambda: TrainedNetworks(architecture, rngs=nnx.Rngs(0)))
        self.recognizer = networks.recognizer
        self.decoder = getattr(networks, "decoder", None)
        try:
            values = checkpoints.read(folder.checkpoints, step, "recognizer", *["decoder"] * bool(self.decoder))
        except checkpoints.DamagedCheckpointError as error:
            raise SoarError(f"{error} The training command carries on from the one before.") from error
        assign(networks, values)
        self.digest = checkpoints.digests(folder.checkpoints, step)["recognizer"]
        self.frozen_encoders = [self._frozen(kind, values) for kind in architecture.method.encoders]

        self._dtype = compute_dtype(run.config.model.precision)
        keyed = [self._keyed(RecognizerEncoder(self.recognizer), self.digest)]
        keyed += [self._keyed(encoder, self._frozen_digest(encoder)) for encoder in self.frozen_encoders]
        self._pass = SetPass(keyed, self.viewer, run.config.data.workers)

    def encode_set(self, name: str, identity: str, videos: Callable[[], VideoSet]) -> None:
        """Makes outputs/NAME.npz. `videos` is called only if the one there is not for this `identity`."""
        path = self.folder.outputs / f"{name}.npz"
        key = fingerprint(self._pass.key, identity)
        if hosts.on_leader(lambda: is_saved(path, key)):
            return
        try:
            found = videos()
        except TrainingVideosError:
            # The first release's differ only for videos with an uneven clock, and a run must outlive its videos.
            if hosts.on_leader(lambda: is_saved(path, self._key_of_format_1(identity))):
                return
            raise

        def finish(rows: np.ndarray, features: Arrays) -> None:
            if not np.isfinite(features["logits"]).all():
                raise SoarError(
                    f"The checkpoint gives logits for {name} that are not finite. Its training has diverged."
                )
            about = {
                f"{field}s": np.array([getattr(found.videos[row], field) or "" for row in rows])
                for field in ("id", "label", "group", "scene")
            }
            about["features"] = features["view_features"].mean(1, dtype=np.float32)
            about["unreadable"] = np.array(list(found.faults.by_id().items()), str).reshape(-1, 2)
            save_arrays(path, features | about | {"rows": rows}, key)

        self._pass.run(found, self.folder.outputs / "pieces" / name, f"Evaluating {name}", finish)

    def read_set(self, name: str) -> EncodedSet:
        """Reads what `encode_set` has made."""
        arrays = read_arrays(self.folder.outputs / f"{name}.npz")
        return EncodedSet({key: arrays.pop(key) for key in _ABOUT_VIDEOS}, arrays)

    def model_files(self, judge: Judge) -> ModelFiles:
        """Serialises the model that `predict` uses. The run's config `can_be_stored`."""
        head = method_of(self.run.config).head
        head_name = next(name for name, maker in HEADS.items() if maker is head)
        model = StoredModel(self.recognizer, head_name, self.frozen_encoders, judge, flatten(self.run.config))
        return to_files(model, self.digest)

    def _frozen(self, kind: type[Encoder], checkpoint: Variables) -> Encoder:
        if not kind.weights_setting:
            return kind()
        encoder = nnx.eval_shape(kind)
        # A checkpoint of format 1 holds the anchor inside its recogniser.
        values = {path[2:]: value for path, value in checkpoint.items() if path[:2] == ("recognizer", kind.name)}
        if not values:
            setting = kind.weights_setting
            weights = read_weights(self.run.config[setting], setting, self.folder.weights)
            if weights.digest != self.run.inputs[setting]:
                raise SoarError(
                    f"{weights.origin} has changed since training. Restore it, or train in a new --workdir."
                )
            values = encoder.import_weights(weights.state_dict, weights.origin)
        assign(encoder, values)
        return encoder

    def _frozen_digest(self, encoder: Encoder) -> str:
        """An extension's encoder is known by its file, so that editing that leaves no stale features."""
        weights = self.run.inputs.get(encoder.weights_setting, "")
        if type(encoder) in FROZEN_ENCODERS.values():
            return weights
        return fingerprint(weights, file_digest(Path(self.run.config.extension).expanduser()))

    def _keyed(self, encoder: Encoder, digest: str) -> KeyedEncoder:
        views = self.viewer.clips * self.viewer.crops
        return KeyedEncoder(CompiledEncoder(encoder, self.viewer.side, self._dtype, views), digest)

    def _key_of_format_1(self, identity: str) -> str:
        clip = dataclasses.asdict(self.viewer.clip)
        return fingerprint((1, self.digest, clip, self.viewer.clips, self.viewer.crops, self._dtype.name), identity)


def can_be_stored(config: ConfigDict) -> bool:
    """Tells whether all that answers for a run is built in. A model holds no code, so it needs that."""
    method = method_of(config)
    has_own_encoders = not set(method.encoders) <= set(FROZEN_ENCODERS.values())
    return method.head in HEADS.values() and score_name(config) in SCORES and not has_own_encoders
