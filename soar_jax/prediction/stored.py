"""The model folder: model.json and weights.safetensors. It holds no path, no optimiser and no adversary."""

import functools
import hashlib
import json
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from flax import nnx
from ml_collections import ConfigDict

from soar_jax.config import check_values, flatten, from_flat
from soar_jax.errors import SoarError
from soar_jax.evaluation.calibration import Calibration
from soar_jax.evaluation.fusion import Fusion
from soar_jax.evaluation.rules import RULES, Scorer
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.bayesian import BayesianLinear
from soar_jax.models.heads import action_head
from soar_jax.models.recognizer import ModuleMaker, Recognizer
from soar_jax.storage import AnyPath, check_format, replacing, write_json
from soar_jax.training.methods import evidence_of, method_of

MODEL_FORMAT = 1
FILES = WEIGHTS, RECORD = "weights.safetensors", "model.json"  # in the order of writing
_HEADS: dict[str, ModuleMaker] = {"linear": action_head, "bayesian": BayesianLinear}
_SETTINGS = ("clip.", "model.backbone", "model.precision", "test.clips", "test.crops")


class StoredModel(NamedTuple):
    recognizer: Recognizer
    fusion: Fusion | None
    classes: list[str]
    config: ConfigDict  # only what shapes the views and the network is set
    evidence: str | None
    scorer: Scorer
    calibration: Calibration


def save_model(
    folder: AnyPath,
    recognizer: Recognizer,
    fusion: Fusion | None,
    checkpoint: str,
    classes: list[str],
    config: ConfigDict,
    scorer: Any,
    calibration: Calibration,
) -> None:
    """`checkpoint` is the digest of the weights' origin."""
    withdraw_model(folder)
    method, rule = method_of(config), getattr(scorer, "func", None)
    head = next((name for name, maker in _HEADS.items() if maker is method.head), None)
    if head is None or rule not in RULES.values():
        print("No model is saved for `predict`, which needs a built-in head and a built-in config.calibration.score.")
        return
    arrays = {_name(path): variable[...] for path, variable in nnx.to_flat_state(nnx.state(recognizer))}
    arrays |= {f"score/{name}": value for name, value in scorer.keywords.items() if isinstance(value, np.ndarray)}
    arrays |= {f"fusion/{name}": values for name, values in fusion._asdict().items()} if fusion else {}
    content = safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in arrays.items()})
    with replacing(folder / WEIGHTS) as scratch:
        scratch.write_bytes(content)
    constants = {name: value for name, value in scorer.keywords.items() if f"score/{name}" not in arrays}
    record = {
        "format": MODEL_FORMAT,
        "classes": classes,
        "settings": {key: value for key, value in flatten(config).items() if key.startswith(_SETTINGS)},
        "head": head,
        "evidence": evidence_of(config),
        "score": {"rule": scorer.func.__name__, "constants": constants},
        "calibration": calibration._asdict(),
        "checkpoint": checkpoint,
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    write_json(folder / RECORD, record)


def withdraw_model(folder: AnyPath) -> None:
    (folder / RECORD).unlink(missing_ok=True)


def has_model(folder: AnyPath, checkpoint: str) -> bool:
    return (folder / RECORD).exists() and checkpoint in (folder / RECORD).read_text()


def find_model(path: AnyPath) -> AnyPath:
    """The model folder, given it or the work directory around it."""
    for folder in (path, path / "model"):
        if (folder / RECORD).exists():
            return folder
    if (path / "run.json").exists():
        raise SoarError(
            f"{path} has no model with a threshold yet. Let its training finish, or run `soar calibrate` on it, with "
            "--config.data.calibration=SOURCE if it held no videos out."
        )
    raise SoarError(f"{path} is neither a work directory nor an exported model. Pass the folder that training printed.")


def read_model(folder: AnyPath) -> StoredModel:
    try:
        record, content = json.loads((folder / RECORD).read_text()), (folder / WEIGHTS).read_bytes()
        check_format(folder / RECORD, record["format"], MODEL_FORMAT)
        if hashlib.sha256(content).hexdigest() != record["sha256"]:
            raise ValueError(f"{WEIGHTS} is not what was saved")
        arrays, classes, config = safetensors.numpy.load(content), record["classes"], from_flat(record["settings"])
        check_values(config)
        spec, head = BACKBONES[config.model.backbone], _HEADS[record["head"]]
        fusion = Fusion(*(arrays.pop(f"fusion/{name}") for name in Fusion._fields)) if "fusion/mean" in arrays else None
        recognizer = nnx.eval_shape(
            lambda: Recognizer(spec, len(classes), head=head, anchored=bool(fusion), rngs=nnx.Rngs(0))
        )
        for path, variable in nnx.to_flat_state(nnx.state(recognizer)):
            variable.set_value(arrays.pop(_name(path)).reshape(variable.shape))
        fitted = {name.removeprefix("score/"): values for name, values in arrays.items()}
        scorer = functools.partial(RULES[record["score"]["rule"]], **record["score"]["constants"], **fitted)
        return StoredModel(
            recognizer, fusion, classes, config, record["evidence"], scorer, Calibration(**record["calibration"])
        )
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise SoarError(
            f"The model in {folder} is damaged ({error}). Copy it again, or run `soar calibrate`."
        ) from error


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
