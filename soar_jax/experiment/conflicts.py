"""Finds settings that are each allowed, but cannot work together."""

from ml_collections import ConfigDict

from soar_jax.config import check_values
from soar_jax.config.extension import extended
from soar_jax.config.settings import is_finetuning, microbatch_size
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.heads import action_head
from soar_jax.runtime.errors import SoarError
from soar_jax.scoring.scores import SCORES
from soar_jax.sources.listing import named_sources
from soar_jax.training.methods import evidence_of, method_of, score_name, uses_scenes


def validate(config: ConfigDict) -> None:
    """Raises an error unless the config can be trained and evaluated."""
    check_values(config)
    data, train, method = config.data, config.train, method_of(config)
    frames_fault = BACKBONES[config.model.backbone].frames_fault(config.clip.frames)
    score, outlier_sets = score_name(config), len(named_sources(data.outliers))
    scores, linear = extended(SCORES, "SCORES", config), method.head is action_head
    evidential = evidence_of(config) is not None
    applies = {
        "uncertainty": evidential,
        "openmax": not evidential,
        "mc_dropout": not evidential and linear and config.model.dropout > 0,
        "bnn_svi": not linear,
    }
    conflicts = {
        "config.data.train must be a source, such as a folder of class folders.": not data.train,
        "config.data.unknown and config.data.shifted are compared with known videos. Set config.data.test too.": (
            (data.unknown or data.shifted) and not (data.test or config.calibration.holdout)
        ),
        f"config.train.batch_size ({train.batch_size}) must be a multiple of config.train.microbatch_size "
        f"({train.microbatch_size}).": train.batch_size % microbatch_size(config),
        "config.train.microbatch_size must be even, because outliers fill half of it.": (
            data.outliers and train.microbatch_size % 2
        ),
        f"config.clip.frames must be {frames_fault} for {config.model.backbone}.": frames_fault,
        "config.clip.test_size must be at most config.clip.short_side.": config.clip.test_size > config.clip.short_side,
        f"config.exposure.mix must have one weight for each of the {outlier_sets} set(s) of config.data.outliers.": (
            outlier_sets and len(config.exposure.mix) not in (0, outlier_sets)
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
        f"The method {config.method} names the score {method.score!r}, which does not exist.": method.score
        not in scores,
        f"There is no score {score!r}. config.calibration.score can be {', '.join(scores)}.": score not in scores,
        f"The score {score} does not apply to {config.method}. Set another config.calibration.score.": not applies.get(
            score, True
        ),
    }
    if messages := [message for message, holds in conflicts.items() if holds]:
        raise SoarError("\n".join(messages))
