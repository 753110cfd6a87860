"""The files of a model: model.json and weights.safetensors, and in an export perhaps a large encoder's weights."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import Draft, is_published, read_published
from soar_jax.runtime.storage import AnyPath, check_format, write_json

# Version 1 lacks the record's "encoders", "large_weights" and "examples", and the known scores.
# In version 2, the head of `focus` has no context, and only the first two parts of the flow.
MODEL_FORMAT = 3
WEIGHTS, RECORD, ENCODER = "weights.safetensors", "model.json", "encoder.safetensors"
_READINGS = 3  # a new model can arrive between the reading of one file and of the other


class ModelFiles(NamedTuple):
    """The content of a model folder."""

    record: dict[str, Any]
    weights: bytes

    def write(self, folder: AnyPath, draft: Draft) -> None:
        """Adds both files to a publication."""
        draft.file(folder / WEIGHTS).write_bytes(self.weights)
        write_json(draft.file(folder / RECORD), self.record)


def has_model(path: AnyPath) -> bool:
    """Tells whether a work directory or an export holds a model."""
    return _locate(path) is not None


def read_record(path: AnyPath) -> dict[str, Any]:
    """Reads a model's record alone. That changes whenever the model does."""
    folder, prefix = _find(path)
    with reporting_damage(path):
        return json.loads(read_published(folder, prefix + RECORD))


def read_files(path: AnyPath) -> ModelFiles:
    """Reads the model of a work directory or an export, whole, even while a newer one is being published."""
    folder, prefix = _find(path)
    with reporting_damage(path):
        for _ in range(_READINGS):
            record = read_record(path)
            check_format(folder / (prefix + RECORD), record["format"], MODEL_FORMAT)
            weights = read_published(folder, prefix + WEIGHTS)
            if hashlib.sha256(weights).hexdigest() == record["sha256"]:
                return ModelFiles(record, weights)
        raise ValueError(f"{WEIGHTS} is not what was saved")


def _find(path: AnyPath) -> tuple[AnyPath, str]:
    if place := _locate(path):
        return place
    if (path / "run.json").exists():
        raise SoarError(
            f"{path} has no model with a threshold yet. Let its training finish, or run `soar calibrate` on it, "
            "with --config.data.calibration=SOURCE if it held no videos out."
        )
    raise SoarError(f"{path} is neither a work directory nor an exported model. Pass the folder that training printed.")


def _locate(path: AnyPath) -> tuple[AnyPath, str] | None:
    """The folder in which the model was published, and the way from there to its files."""
    around = [(path.parent, "model/")] if path.name == "model" else []
    places = [*around, (path, ""), (path, "model/")]
    return next(((folder, prefix) for folder, prefix in places if is_published(folder, prefix + RECORD)), None)


@contextlib.contextmanager
def reporting_damage(path: AnyPath) -> Iterator[None]:
    """Turns what a faulty model file raises inside the block into an error that names the remedy."""
    try:
        yield
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise SoarError(f"The model in {path} is damaged ({error}). Copy it again, or run `soar calibrate`.") from error
