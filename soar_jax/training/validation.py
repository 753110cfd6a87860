"""Finds settings that are each allowed, but cannot work together."""

from ml_collections import ConfigDict

from soar_jax.config import check_values, microbatch_size
from soar_jax.errors import SoarError
from soar_jax.evaluation.scores import SCORES
from soar_jax.extension import extended
from soar_jax.models.resnet import BACKBONES
from soar_jax.training.methods import method_of, uses_scenes


def validate(config: ConfigDict) -> None:
    """Raises an error unless the config can be trained and evaluated."""
    check_values(config)
    data, train, method = config.data, config.train, method_of(config)
    stem, pool, late_pool = BACKBONES[config.model.backbone].time_strides
    fewest_frames = (method.fewest_map_frames * late_pool - 1) * stem * pool + 1
    conflicts = {
        "config.data.train must be a source, such as a folder of class folders.": not data.train,
        "config.data.unknown and config.data.shifted are compared with known videos. Set config.data.test too.": (
            (data.unknown or data.shifted) and not data.test
        ),
        f"config.train.batch_size ({train.batch_size}) must be a multiple of config.train.microbatch_size "
        f"({train.microbatch_size}).": train.batch_size % microbatch_size(config),
        "config.train.microbatch_size must be even, because outliers fill half of it.": (
            data.outliers and train.microbatch_size % 2
        ),
        f"config.clip.frames must be at least {fewest_frames} for {config.method} on {config.model.backbone}.": (
            config.clip.frames < fewest_frames
        ),
        "config.model.frozen_stages would freeze random weights. Set it to 0, or set config.model.weights.": (
            config.model.frozen_stages and not config.model.weights
        ),
        f"config.scenes.source = {config.scenes.source} needs config.scenes.weights.": (
            uses_scenes(config) and config.scenes.source != "given" and not config.scenes.weights
        ),
        f"The method {config.method} names the score {method.score!r}, which does not exist.": (
            method.score not in extended(SCORES, "SCORES", config)
        ),
    }
    if messages := [message for message, applies in conflicts.items() if applies]:
        raise SoarError("\n".join(messages))
