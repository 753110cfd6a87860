"""A run that trains a network, at its newest checkpoint."""

import dataclasses
from pathlib import Path

import numpy as np
from flax import nnx

from soar_jax.config import flatten
from soar_jax.data.views import EvaluationViewer
from soar_jax.experiment.choices import architecture_of, method_of
from soar_jax.experiment.encoded.base import EncodedRun, EncodedSet, HeadFit
from soar_jax.experiment.encoded.pictures import NetworkPictures
from soar_jax.experiment.set_pass import SetPass
from soar_jax.experiment.training_videos import TrainingVideos
from soar_jax.experiment.workdir import Run, Workdir
from soar_jax.inference.compiled import CompiledEncoder
from soar_jax.inference.feature_cache import KeyedEncoder
from soar_jax.inference.model_files import ModelFiles
from soar_jax.inference.stored import StoredModel, to_files
from soar_jax.models.encoders import FROZEN_ENCODERS, Encoder
from soar_jax.models.encoders.recognizers import RecognizerEncoder
from soar_jax.models.heads import HEADS
from soar_jax.models.variables import Variables, assign, dotted
from soar_jax.report.gallery import Pictures
from soar_jax.runtime import hosts
from soar_jax.runtime.devices import compute_dtype
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import file_digest, fingerprint
from soar_jax.scoring.anchored import Labelled
from soar_jax.scoring.judge import Judge
from soar_jax.sources.classes import class_numbers
from soar_jax.training import checkpoints
from soar_jax.training.networks import TrainedNetworks
from soar_jax.video.media import Video
from soar_jax.weights.reading import read_weights


class NetworkRun(EncodedRun):
    """Holds the recogniser, the decoder and the frozen encoders of a run, at its newest checkpoint."""

    def __init__(self, run: Run, folder: Workdir) -> None:
        step = hosts.on_leader(lambda: checkpoints.latest_step(folder.checkpoints))
        if step is None:
            raise SoarError(f"{folder.path} has no checkpoint, which this needs. Run the training command.")
        super().__init__(run, folder)
        self.last_step = folder.last_step(run)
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
        digests: list[tuple[Encoder, str]] = [(RecognizerEncoder(self.recognizer), self.digest)]
        digests += [(encoder, self._frozen_digest(encoder)) for encoder in self.frozen_encoders]
        keyed = [
            KeyedEncoder(CompiledEncoder(encoder, self.viewer, self._dtype), digest) for encoder, digest in digests
        ]
        self._pass = SetPass(keyed, self.viewer, run.config.data.workers)

    def fit_head(self, known: TrainingVideos, encoded: dict[str, EncodedSet]) -> HeadFit:
        classes = self.run.classes

        def labelled(videos: EncodedSet) -> Labelled:
            return Labelled(videos.features, np.array(class_numbers(videos.about["labels"].tolist(), classes)))

        head = None
        if fit := method_of(self.run.config).fit_head:
            held_out = labelled(encoded["calibration"]) if "calibration" in encoded else None
            head = fit(len(classes), labelled(encoded["train"]), held_out)
        return HeadFit(head, dotted(self.recognizer.head), cross_validated={}, notes=[])

    def pictures(self, videos: dict[str, list[Video]]) -> Pictures:
        config = self.run.config
        evidence = config.model.evidence if method_of(config).evidential else None
        return NetworkPictures(videos, self.recognizer, self.decoder, self.viewer, evidence)

    def model_files(self, judge: Judge) -> ModelFiles:
        head = method_of(self.run.config).head
        head_name = next(name for name, maker in HEADS.items() if maker is head)
        model = StoredModel(judge, flatten(self.run.config), self.frozen_encoders, self.recognizer, head_name)
        return to_files(model, self.digest)

    def _other_keys(self, how: SetPass, identity: str) -> list[str]:
        """The first release's features differ only for videos with an uneven clock."""
        clip = dataclasses.asdict(self.viewer.clip)
        return [fingerprint((1, self.digest, clip, self.viewer.clips, self.viewer.crops, self._dtype.name), identity)]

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
