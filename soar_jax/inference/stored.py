"""The model folder: model.json and weights.safetensors. It holds no path, no optimiser and no adversary."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from flax import nnx

from soar_jax.config import check_values, flatten, from_flat
from soar_jax.data.views import EvaluationViewer
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.encoders import FROZEN_ENCODERS, Encoder
from soar_jax.models.encoders.recognizers import RecognizerEncoder
from soar_jax.models.heads import HEADS
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.variables import assign_dotted, dotted
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import Draft, is_published, read_published
from soar_jax.runtime.storage import AnyPath, Arrays, check_format, write_json
from soar_jax.scoring.anchored import AnchoredHead
from soar_jax.scoring.judge import Judge
from soar_jax.scoring.scores import SCORES
from soar_jax.scoring.threshold import Calibration

MODEL_FORMAT = 1
WEIGHTS, RECORD = "weights.safetensors", "model.json"
_READINGS = 3  # a new model can arrive between the reading of one file and of the other
_SETTINGS = ("clip.", "model.backbone", "model.precision", "test.clips", "test.crops")
_HEAD_PREFIX, _SCORE_PREFIX = "fusion/", "score/"  # of the arrays that the closed-form head and the score have fitted


class StoredModel(NamedTuple):
    """A model with all that it needs to answer."""

    recognizer: Recognizer
    head_name: str  # among `HEADS`
    frozen_encoders: list[Encoder]
    judge: Judge
    settings: dict[str, Any]  # at least those that shape the views and the network

    @property
    def encoders(self) -> list[Encoder]:
        """Returns all networks that see a view."""
        return [RecognizerEncoder(self.recognizer), *self.frozen_encoders]

    @property
    def viewer(self) -> EvaluationViewer:
        """Returns the views that the threshold was set with."""
        return EvaluationViewer.of(self.settings)


class ModelFiles(NamedTuple):
    """The content of a model folder."""

    record: dict[str, Any]
    weights: bytes

    def write(self, folder: AnyPath, draft: Draft) -> None:
        """Adds both files to a publication."""
        draft.file(folder / WEIGHTS).write_bytes(self.weights)
        write_json(draft.file(folder / RECORD), self.record)


def to_files(model: StoredModel, checkpoint: str) -> ModelFiles:
    """Serialises a model. `checkpoint` is the digest of the checkpoint that its weights came from."""
    judge = model.judge
    scorer: Any = judge.scorer  # a rule with its fitted keyword arguments
    fitted = {name: value for name, value in scorer.keywords.items() if isinstance(value, np.ndarray)}
    constants = {name: value for name, value in scorer.keywords.items() if name not in fitted}
    arrays = dotted(model.recognizer)
    for encoder in model.frozen_encoders:
        arrays |= dotted(encoder, f"{encoder.name}.")
    arrays |= {_SCORE_PREFIX + name: values for name, values in fitted.items()}
    if judge.head:
        arrays |= {_HEAD_PREFIX + name: values for name, values in judge.head._asdict().items()}
    weights = safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in arrays.items()})
    record = {
        "format": MODEL_FORMAT,
        "classes": judge.classes,
        "settings": {key: value for key, value in model.settings.items() if key.startswith(_SETTINGS)},
        "head": model.head_name,
        "evidence": judge.evidence,
        "score": {"rule": scorer.func.__name__, "constants": constants},
        "calibration": judge.calibration._asdict(),
        "checkpoint": checkpoint,
        "sha256": hashlib.sha256(weights).hexdigest(),
    }
    return ModelFiles(record, weights)


def has_model(path: AnyPath) -> bool:
    """Tells whether a work directory or an export holds a model."""
    return _locate(path) is not None


def read_files(path: AnyPath) -> ModelFiles:
    """Reads the model of a work directory or an export, whole, even while a newer one is being published."""
    if (place := _locate(path)) is None:
        if (path / "run.json").exists():
            raise SoarError(
                f"{path} has no model with a threshold yet. Let its training finish, or run `soar calibrate` on it, "
                "with --config.data.calibration=SOURCE if it held no videos out."
            )
        raise SoarError(
            f"{path} is neither a work directory nor an exported model. Pass the folder that training printed."
        )
    folder, prefix = place
    with _reporting_damage(path):
        for _ in range(_READINGS):
            record = json.loads(read_published(folder, prefix + RECORD))
            check_format(folder / (prefix + RECORD), record["format"], MODEL_FORMAT)
            weights = read_published(folder, prefix + WEIGHTS)
            if hashlib.sha256(weights).hexdigest() == record["sha256"]:
                return ModelFiles(record, weights)
        raise ValueError(f"{WEIGHTS} is not what was saved")


def from_files(files: ModelFiles, path: AnyPath) -> StoredModel:
    """Builds the model. `path` is where its files came from, for messages."""
    record = files.record
    with _reporting_damage(path):
        arrays = safetensors.numpy.load(files.weights)
        check_values(config := from_flat(record["settings"]))
        spec = BACKBONES[config.model.backbone]
        head = HEADS[record["head"]]
        recognizer = nnx.eval_shape(lambda: Recognizer(spec, len(record["classes"]), head=head, rngs=nnx.Rngs(0)))
        assign_dotted(recognizer, arrays)
        encoders = [nnx.eval_shape(kind) for name, kind in FROZEN_ENCODERS.items() if _with_prefix(arrays, f"{name}.")]
        for encoder in encoders:
            assign_dotted(encoder, arrays, f"{encoder.name}.")
        return StoredModel(recognizer, record["head"], encoders, _judge(record, arrays), flatten(config))


def read_model(path: AnyPath) -> StoredModel:
    """Reads and builds the model of a work directory or an export."""
    return from_files(read_files(path), path)


def _judge(record: dict[str, Any], arrays: Arrays) -> Judge:
    fitted_head = _with_prefix(arrays, _HEAD_PREFIX)
    head = AnchoredHead(**fitted_head) if fitted_head else None
    rule = SCORES[record["score"]["rule"]].rule
    scorer = functools.partial(rule, **record["score"]["constants"], **_with_prefix(arrays, _SCORE_PREFIX))
    return Judge(record["classes"], head, record["evidence"], scorer, Calibration(**record["calibration"]))


def _with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


def _locate(path: AnyPath) -> tuple[AnyPath, str] | None:
    """The folder in which the model was published, and the way from there to its files."""
    around = [(path.parent, "model/")] if path.name == "model" else []
    places = [*around, (path, ""), (path, "model/")]
    return next(((folder, prefix) for folder, prefix in places if is_published(folder, prefix + RECORD)), None)


@contextlib.contextmanager
def _reporting_damage(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise SoarError(f"The model in {path} is damaged ({error}). Copy it again, or run `soar calibrate`.") from error
