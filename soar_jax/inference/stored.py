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
from ml_collections import ConfigDict

from soar_jax.config import check_values, flatten, from_flat
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.bayesian import BayesianLinear
from soar_jax.models.heads import action_head
from soar_jax.models.recognizer import ModuleMaker, Recognizer
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import Draft, is_published, read_published
from soar_jax.runtime.storage import AnyPath, check_format, write_json
from soar_jax.scoring.anchored import Fusion
from soar_jax.scoring.judge import Judge
from soar_jax.scoring.rules import RULES
from soar_jax.scoring.threshold import Calibration
from soar_jax.training.methods import method_of, score_name

MODEL_FORMAT = 1
WEIGHTS, RECORD = "weights.safetensors", "model.json"
_READINGS = 3  # a new model can arrive between the reading of one file and of the other
_HEADS: dict[str, ModuleMaker] = {"linear": action_head, "bayesian": BayesianLinear}
_SETTINGS = ("clip.", "model.backbone", "model.precision", "test.clips", "test.crops")


class StoredModel(NamedTuple):
    """A model with all that it needs to answer."""

    recognizer: Recognizer
    judge: Judge
    config: ConfigDict  # only what shapes the views and the network is set


class ModelFiles(NamedTuple):
    """The content of a model folder."""

    record: dict[str, Any]
    weights: bytes

    def write(self, folder: AnyPath, draft: Draft) -> None:
        """Adds both files to a publication."""
        draft.file(folder / WEIGHTS).write_bytes(self.weights)
        write_json(draft.file(folder / RECORD), self.record)


def can_be_stored(config: ConfigDict) -> bool:
    """Tells whether a run's head and deciding score are built in. A model holds no code, so it needs that."""
    return method_of(config).head in _HEADS.values() and score_name(config) in RULES


def to_files(model: StoredModel, checkpoint: str) -> ModelFiles:
    """Serialises a model. `checkpoint` is the digest of the checkpoint that its weights came from."""
    judge, head = model.judge, method_of(model.config).head
    scorer: Any = judge.scorer  # a rule with its fitted keyword arguments
    fitted = {name: value for name, value in scorer.keywords.items() if isinstance(value, np.ndarray)}
    constants = {name: value for name, value in scorer.keywords.items() if name not in fitted}
    arrays = {_name(path): variable[...] for path, variable in nnx.to_flat_state(nnx.state(model.recognizer))}
    arrays |= {f"score/{name}": values for name, values in fitted.items()}
    if judge.fusion:
        arrays |= {f"fusion/{name}": values for name, values in judge.fusion._asdict().items()}
    weights = safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in arrays.items()})
    record = {
        "format": MODEL_FORMAT,
        "classes": judge.classes,
        "settings": {key: value for key, value in flatten(model.config).items() if key.startswith(_SETTINGS)},
        "head": next(name for name, maker in _HEADS.items() if maker is head),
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
        arrays, classes = safetensors.numpy.load(files.weights), record["classes"]
        check_values(config := from_flat(record["settings"]))
        spec, head = BACKBONES[config.model.backbone], _HEADS[record["head"]]
        fusion = Fusion(*(arrays.pop(f"fusion/{name}") for name in Fusion._fields)) if "fusion/mean" in arrays else None
        recognizer = nnx.eval_shape(
            lambda: Recognizer(spec, len(classes), head=head, anchored=bool(fusion), rngs=nnx.Rngs(0))
        )
        for variable_path, variable in nnx.to_flat_state(nnx.state(recognizer)):
            variable.set_value(arrays.pop(_name(variable_path)).reshape(variable.shape))
        fitted = {name.removeprefix("score/"): values for name, values in arrays.items()}
        scorer = functools.partial(RULES[record["score"]["rule"]], **record["score"]["constants"], **fitted)
        judge = Judge(classes, fusion, record["evidence"], scorer, Calibration(**record["calibration"]))
        return StoredModel(recognizer, judge, config)


def read_model(path: AnyPath) -> StoredModel:
    """Reads and builds the model of a work directory or an export."""
    return from_files(read_files(path), path)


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


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
