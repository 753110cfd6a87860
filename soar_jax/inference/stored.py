"""A model that can answer, and its way to and from its files. It holds no code, no optimiser and no adversary."""

import dataclasses
import functools
import hashlib
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx

from soar_jax.config import check_values, flatten, from_flat
from soar_jax.data.motion.viewer import MotionViewer
from soar_jax.data.views import EvaluationViewer
from soar_jax.inference.converted import load_converted
from soar_jax.inference.model_files import ENCODER, MODEL_FORMAT, ModelFiles, read_files, reporting_damage
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.encoders import FROZEN_ENCODERS, Encoder
from soar_jax.models.encoders.recognizers import RecognizerEncoder
from soar_jax.models.heads import HEADS
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.variables import assign_dotted, dotted
from soar_jax.runtime.devices import compute_dtype, transformer_dtype
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import published_path
from soar_jax.runtime.storage import AnyPath, Arrays
from soar_jax.scoring.anchored import AnchoredHead
from soar_jax.scoring.focus import FocusHead
from soar_jax.scoring.judge import Head, Judge
from soar_jax.scoring.scores import SCORES
from soar_jax.scoring.threshold import Calibration
from soar_jax.weights.reading import Weights, read_weights

_SETTINGS = ("clip.", "model.backbone", "model.precision", "test.clips", "test.crops")
# The names of the arrays that a judge has fitted.
_HEAD_PREFIXES = {AnchoredHead: "fusion/", FocusHead: "focus/"}
_SCORE_PREFIX, _KNOWN_SCORES = "score/", "threshold/scores"


class LargeWeights(NamedTuple):
    """Where a large encoder's weights are, since a work directory does not copy them."""

    location: str  # on the hub, on this machine, or `ENCODER` for the file beside the record
    digest: str


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A model with all that it needs to answer."""

    judge: Judge
    settings: dict[str, Any]  # at least those that shape the views and the network
    frozen_encoders: list[Encoder]
    recognizer: Recognizer | None = None  # none for `focus`
    head_name: str | None = None  # the recogniser's, among `HEADS`
    large_weights: LargeWeights | None = None
    examples: dict[int, str] = dataclasses.field(default_factory=dict)  # the names of the rows that the head keeps

    @property
    def encoders(self) -> list[Encoder]:
        """Returns all networks that see a view."""
        trained = [] if self.recognizer is None else [RecognizerEncoder(self.recognizer)]
        return [*trained, *self.frozen_encoders]

    @property
    def dtype(self) -> jnp.dtype:
        """Returns the type in which its encoders compute on this machine."""
        choose = compute_dtype if self.recognizer else transformer_dtype
        return choose(self.settings["model.precision"])

    @property
    def viewer(self) -> EvaluationViewer | MotionViewer:
        """Returns the views that the threshold was set with."""
        return MotionViewer() if self.recognizer is None else EvaluationViewer.of(self.settings)


def to_files(model: StoredModel, checkpoint: str) -> ModelFiles:
    """Serialises a model. `checkpoint` is the digest of what its weights came from."""
    judge = model.judge
    scorer: Any = judge.scorer  # a rule with its fitted keyword arguments
    fitted = {name: value for name, value in scorer.keywords.items() if isinstance(value, np.ndarray)}
    constants = {name: value for name, value in scorer.keywords.items() if name not in fitted}
    arrays = {} if model.recognizer is None else dotted(model.recognizer)
    for encoder in model.frozen_encoders:
        if not encoder.is_large:
            arrays |= dotted(encoder, f"{encoder.name}.")
    arrays |= {_SCORE_PREFIX + name: values for name, values in fitted.items()}
    if judge.head:
        arrays |= {_HEAD_PREFIXES[type(judge.head)] + name: values for name, values in judge.head.to_arrays().items()}
    if judge.known_scores is not None:
        arrays[_KNOWN_SCORES] = judge.known_scores
    weights = safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in arrays.items()})
    settings = _SETTINGS if model.recognizer else "model.precision"
    record = {
        "format": MODEL_FORMAT,
        "classes": judge.classes,
        "settings": {key: value for key, value in model.settings.items() if key.startswith(settings)},
        "head": model.head_name,
        "encoders": [encoder.name for encoder in model.frozen_encoders],
        "large_weights": model.large_weights and model.large_weights._asdict(),
        "evidence": judge.evidence,
        "score": {"rule": scorer.func.__name__, "constants": constants},
        "calibration": judge.calibration._asdict(),
        "checkpoint": checkpoint,
        "sha256": hashlib.sha256(weights).hexdigest(),
        "examples": {str(row): name for row, name in model.examples.items()},
    }
    return ModelFiles(record, weights)


def from_files(files: ModelFiles, path: AnyPath, earlier: StoredModel | None = None) -> StoredModel:
    """Builds the model. `path` is the folder that its files came from.

    It shares the frozen encoders of an `earlier` model that has the same large weights.
    """
    record = files.record
    with reporting_damage(path):
        arrays = safetensors.numpy.load(files.weights)
        check_values(config := from_flat(record["settings"]))
        recognizer = None
        if record["head"]:
            spec = BACKBONES[config.model.backbone]
            head = HEADS[record["head"]]
            recognizer = nnx.eval_shape(lambda: Recognizer(spec, len(record["classes"]), head=head, rngs=nnx.Rngs(0)))
            assign_dotted(recognizer, arrays)
        names = record.get("encoders", [name for name in FROZEN_ENCODERS if _with_prefix(arrays, f"{name}.")])
        large = LargeWeights(**record["large_weights"]) if record.get("large_weights") else None
        precision = config.model.precision
        if large and earlier and (earlier.large_weights, earlier.settings["model.precision"]) == (large, precision):
            encoders = earlier.frozen_encoders
        else:
            encoders = [_frozen_encoder(FROZEN_ENCODERS[name], arrays, files, path) for name in names]
        examples = {int(row): name for row, name in record.get("examples", {}).items()}
        return StoredModel(
            _judge(record, arrays), flatten(config), encoders, recognizer, record["head"], large, examples
        )


def read_model(path: AnyPath) -> StoredModel:
    """Reads and builds the model of a work directory or an export."""
    return from_files(read_files(path), path)


def judge_of(files: ModelFiles, path: AnyPath) -> Judge:
    """Builds a model's judge alone."""
    with reporting_damage(path):
        return _judge(files.record, safetensors.numpy.load(files.weights))


def read_large_weights(files: ModelFiles, path: AnyPath) -> Weights:
    """Finds the weights of the model's large encoder, and makes sure that they are those that it was fitted with."""
    location, digest = LargeWeights(**files.record["large_weights"])
    if location == ENCODER:
        location = str(published_path(path, ENCODER))
    if "://" in location:  # the folder may be someone else's, and must not make us fetch from anywhere
        raise SoarError(f"The model in {path} has its encoder at {location}. Copy the model to a local folder.")
    try:
        weights = read_weights(location, "focus.weights")
    except SoarError as error:
        raise SoarError(f"The model in {path} needs its encoder. {error} Then run the training command.") from error
    if weights.digest != digest:
        raise SoarError(f"{location} is not the encoder that the model in {path} was fitted with. Restore that file.")
    return weights


def _frozen_encoder(kind: type[Encoder], arrays: Arrays, files: ModelFiles, path: AnyPath) -> Encoder:
    if kind.is_large:
        weights = read_large_weights(files, path)
        encoder = kind.sized_for(weights.shapes, weights.origin)
        load_converted(encoder, weights, transformer_dtype(files.record["settings"]["model.precision"]))
    else:
        assign_dotted(encoder := nnx.eval_shape(kind), arrays, f"{kind.name}.")
    return encoder


def _judge(record: dict[str, Any], arrays: Arrays) -> Judge:
    head: Head | None = None
    if fitted := _with_prefix(arrays, _HEAD_PREFIXES[AnchoredHead]):
        head = AnchoredHead(**fitted)
    elif fitted := _with_prefix(arrays, _HEAD_PREFIXES[FocusHead]):
        head = FocusHead.from_arrays(fitted)
    rule = SCORES[record["score"]["rule"]].rule
    scorer = functools.partial(rule, **record["score"]["constants"], **_with_prefix(arrays, _SCORE_PREFIX))
    calibration = Calibration(**record["calibration"])
    return Judge(record["classes"], head, record["evidence"], scorer, calibration, arrays.get(_KNOWN_SCORES))


def _with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}
