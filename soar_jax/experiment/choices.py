"""What a config's names stand for, and the settings that are each allowed but cannot work together."""

from typing import Any

from flax import nnx
from jax.sharding import Mesh
from ml_collections import ConfigDict

from soar_jax.config import check_values
from soar_jax.config.extension import extended
from soar_jax.config.options import LossOptions, ModelOptions
from soar_jax.config.settings import is_finetuning, microbatch_size
from soar_jax.losses.evidential import EVIDENCE
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.encoders import FROZEN_ENCODERS
from soar_jax.models.heads import HEADS
from soar_jax.runtime.errors import SoarError
from soar_jax.scoring.scores import SCORES, HeadKind, Score, ScoreMaker
from soar_jax.sources.listing import named_sources
from soar_jax.training.methods import METHODS, Method
from soar_jax.training.networks import Architecture
from soar_jax.training.optimizer import OPTIMIZERS
from soar_jax.training.terms import RECONSTRUCTION

_CHOICES: dict[str, Any] = {
    "model.backbone": BACKBONES,
    "model.evidence": EVIDENCE,
    "train.optimizer": OPTIMIZERS,
    "finetune.optimizer": OPTIMIZERS,
}


def method_of(config: ConfigDict) -> Method:
    """Returns the method that the config names, which may be its extension's."""
    methods = extended(METHODS, "METHODS", config.extension)
    if config.method not in methods:
        raise SoarError(
            f"config.method must be one of {', '.join(methods)}, not {config.method!r}. "
            "For a method of your own, pass its file as --config.extension=FILE."
        )
    return methods[config.method]


def scores_of(config: ConfigDict) -> dict[str, ScoreMaker]:
    """Returns the built-in scores and those of the config's extension."""
    return extended(SCORES, "SCORES", config.extension)


def score_name(config: ConfigDict) -> str:
    """Returns the name of the score that gets the threshold."""
    return config.calibration.score or method_of(config).score


def evidence_of(config: ConfigDict) -> str | None:
    """Returns the evidence function for the logits that a run answers with, or None if they mean a softmax."""
    method = method_of(config)
    return config.model.evidence if method.evidential and not method.fit_head else None


def architecture_of(config: ConfigDict, classes: int, scenes: int = 0) -> Architecture:
    """Describes the networks and losses that the config trains."""
    return Architecture(method_of(config), ModelOptions.of(config), LossOptions.of(config), classes, scenes)


def uses_scenes(config: ConfigDict) -> bool:
    """Tells whether a loss term needs scene labels."""
    terms = architecture_of(config, classes=2).terms
    return any(term.needs_scenes for term in terms) or (config.adrecon.balanced and RECONSTRUCTION in terms)


def can_be_stored(config: ConfigDict) -> bool:
    """Tells whether all that answers for a run is built in. A model holds no code, so it needs that."""
    method = method_of(config)
    has_own_encoders = not set(method.encoders) <= set(FROZEN_ENCODERS.values())
    return method.head in HEADS.values() and score_name(config) in SCORES and not has_own_encoders


def check_choices(config: ConfigDict) -> None:
    """Raises an error for a setting whose value is not allowed, or names nothing."""
    check_values(config)
    for key, choices in _CHOICES.items():
        if config[key] not in choices:
            raise SoarError(f"config.{key} must be one of {', '.join(choices)}, not {config[key]!r}.")


def is_tested(config: ConfigDict) -> bool:
    """Tells whether a run is measured: on its own test videos, on held-out ones, or by cross-validation."""
    return bool(config.data.test or config.calibration.holdout or not method_of(config).trains_network)


def check_config(config: ConfigDict) -> None:
    """Raises an error unless the config can be trained and evaluated."""
    check_choices(config)
    conflicts = _data_conflicts(config) | _score_conflicts(config)
    conflicts |= _training_conflicts(config) if method_of(config).trains_network else _focus_conflicts(config)
    if messages := [message for message, holds in conflicts.items() if holds]:
        raise SoarError("\n".join(messages))


def check_mesh(mesh: Mesh, config: ConfigDict) -> None:
    """Raises an error unless the devices can split a microbatch evenly."""
    if (size := microbatch_size(config)) % mesh.size:
        raise SoarError(
            f"The {size} known clips of a microbatch cannot be split over {mesh.size} devices. Make "
            "config.train.microbatch_size and config.train.batch_size multiples of "
            f"{mesh.size * (2 if config.data.outliers else 1)}, or make fewer devices visible."
        )


def _data_conflicts(config: ConfigDict) -> dict[str, object]:
    """Each message, and whether it applies. So are the others."""
    data = config.data
    outlier_sets = len(named_sources(data.outliers))
    return {
        "config.data.train must be a source, such as a folder of class folders.": not data.train,
        "config.data.unknown and config.data.shifted are compared with known videos. Set config.data.test too.": (
            (data.unknown or data.shifted) and not is_tested(config)
        ),
        "config.data.recordings is scored in the report on known videos. Set config.data.test too.": (
            data.recordings and not is_tested(config)
        ),
        "config.data.recordings needs a model that can be saved: a built-in head, encoders and score.": (
            data.recordings and not can_be_stored(config)
        ),
        "config.clip.test_size must be at most config.clip.short_side.": config.clip.test_size > config.clip.short_side,
        f"config.exposure.mix must have one weight for each of the {outlier_sets} set(s) of config.data.outliers.": (
            outlier_sets and len(config.exposure.mix) not in (0, outlier_sets)
        ),
    }


def _training_conflicts(config: ConfigDict) -> dict[str, object]:
    train = config.train
    frames_rule = BACKBONES[config.model.backbone].check_frames(config.clip.frames)
    return {
        f"config.train.batch_size ({train.batch_size}) must be a multiple of config.train.microbatch_size "
        f"({train.microbatch_size}).": train.batch_size % microbatch_size(config),
        "config.train.microbatch_size must be even, because outliers fill half of it.": (
            config.data.outliers and train.microbatch_size % 2
        ),
        f"config.clip.frames must be {frames_rule} for {config.model.backbone}.": frames_rule,
        "config.adascls.standardise needs two or more known clips in a microbatch.": (
            config.adascls.standardise and uses_scenes(config) and microbatch_size(config) < 2
        ),
        "Fine-tuning config.finetune.baseline needs config.data.outliers and config.finetune.epochs.": (
            config.finetune.baseline and not is_finetuning(config)
        ),
        "config.model.frozen_stages would freeze random weights. Set it to 0, or set config.model.weights.": (
            config.model.frozen_stages and not config.model.weights
        ),
        f"config.scenes.source = {config.scenes.source} needs config.scenes.weights.": (
            uses_scenes(config) and config.scenes.source != "given" and not config.scenes.weights
        ),
    }


def _focus_conflicts(config: ConfigDict) -> dict[str, object]:
    return {
        f"The method {config.method} has no loss terms, and so trains nothing.": method_of(config) != METHODS["focus"],
        "The method focus fine-tunes nothing. Leave config.finetune.baseline unset.": config.finetune.baseline,
    }


def _score_conflicts(config: ConfigDict) -> dict[str, object]:
    method = method_of(config)
    scores = scores_of(config)
    name = score_name(config)
    head = nnx.eval_shape(lambda: method.head(BACKBONES[config.model.backbone].features, 2, rngs=nnx.Rngs(0)))
    variables = frozenset(map(str, nnx.state(head)) if method.trains_network else ())
    kind = HeadKind(variables, evidence_of(config), config.model.dropout)
    score = scores.get(name)
    return {
        f"The method {config.method} names the score {method.score!r}, which does not exist.": (
            method.score not in scores
        ),
        f"There is no score {name!r}. config.calibration.score can be {', '.join(scores)}.": score is None,
        f"The score {name} does not apply to {config.method}. Set another config.calibration.score.": (
            isinstance(score, Score) and not score.applies(kind)
        ),
    }
