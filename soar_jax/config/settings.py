"""Every setting, with its default and its allowed values. docs/configuration.md explains them."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

Settings: TypeAlias = Any  # a ConfigDict, or a dict: anything that gives a setting by its dotted key


class Rule(NamedTuple):
    """The values that a setting may have, in words and as a test."""

    wording: str
    holds: Callable[[Any], bool]


def _one_of(*choices: Any) -> Rule:
    return Rule("one of " + ", ".join(map(str, choices)), lambda value: value in choices)


def _between(low: float, high: float) -> Rule:
    return Rule(f"from {low} to {high}", lambda value: low <= value <= high)


def _is_pattern(text: str) -> bool:
    try:
        re.compile(text)
    except re.error:
        return False
    return True


_ANY = Rule("set", lambda _: True)
_NAMED_ELSEWHERE = _ANY  # the choices are listed beside their code, and `check_config` looks there
_POSITIVE = Rule("above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE = Rule("0 or more", lambda value: 0 <= value < math.inf)

_VJEPA2 = "hf:facebook/vjepa2-vitl-fpc64-256@b3c1679b7c34d3255ef3547f27c7b226aefab26f"

# The defaults are the SOAR paper's, with its released code filling the gaps.
SETTINGS: dict[str, tuple[Any, Rule]] = {
    "method": ("soar", _NAMED_ELSEWHERE),
    "extension": ("", _ANY),
    "seed": (0, _between(0, 2**31 - 1)),
    "data.train": ("", _ANY),
    "data.test": ("", _ANY),
    "data.shifted": ("", _ANY),
    "data.unknown": ("", _ANY),
    "data.outliers": ("", _ANY),
    "data.calibration": ("", _ANY),
    "data.recordings": ("", _ANY),
    "data.group_pattern": (r"(.+_g\d+)_c\d+\.", Rule("a regular expression", _is_pattern)),
    "data.tolerance": (0.05, _between(0, 1)),
    "data.workers": (0, _between(0, 1024)),
    "clip.frames": (32, _between(1, 1024)),
    "clip.interval": (2, _between(1, 1024)),
    "clip.seconds": (0.0, _between(0, 600)),
    "clip.sampler": ("dense", _one_of("dense", "centred")),
    "clip.whole_frame": (False, _ANY),
    "clip.short_side": (256, _between(16, 2160)),
    "clip.size": (224, _between(16, 2160)),
    "clip.test_size": (0, Rule("0, or from 16 to 2160", lambda value: value == 0 or 16 <= value <= 2160)),
    "clip.crop": ("corners", _one_of("corners", "resized")),
    "clip.crop_scales": ((1.0, 0.8), Rule("numbers in (0, 1]", lambda v: len(v) > 0 and all(0 < x <= 1 for x in v))),
    "clip.flip": (True, _ANY),
    "clip.jitter": (0.0, _between(0, 0.9)),
    "model.backbone": ("i3d_r50", _NAMED_ELSEWHERE),
    "model.weights": ("", _ANY),
    "model.frozen_stages": (0, _between(0, 4)),
    "model.dropout": (0.5, _between(0, 0.99)),
    "model.evidence": ("exp", _NAMED_ELSEWHERE),
    "model.precision": ("auto", _one_of("auto", "float32", "bfloat16")),
    "model.remat": (False, _ANY),
    "anchor.weights": ("hf:facebook/dinov2-small", Rule("set", bool)),
    "focus.weights": (_VJEPA2, Rule("set", bool)),
    "adrecon.enabled": (True, _ANY),
    "adrecon.background": (True, _ANY),
    "adrecon.uncertainty_weighting": (True, _ANY),
    "adrecon.weight": (1.0, _NOT_NEGATIVE),
    "adrecon.reversal": (1.0, _NOT_NEGATIVE),
    "adrecon.balanced": (False, _ANY),
    "adascls.enabled": (True, _ANY),
    "adascls.guide": (True, _ANY),
    "adascls.weight": (1.0, _NOT_NEGATIVE),
    "adascls.guide_weight": (0.1, _NOT_NEGATIVE),
    "adascls.reversal": (1.0, _NOT_NEGATIVE),
    "adascls.divide_by_scenes": (False, _ANY),
    "adascls.balanced": (False, _ANY),
    "adascls.standardise": (False, _ANY),
    "adascls.rate": (1.0, _POSITIVE),
    "exposure.weight": (0.5, _NOT_NEGATIVE),
    "exposure.mix": ((), Rule("numbers above 0", lambda values: all(0 < value < math.inf for value in values))),
    "finetune.epochs": (0, _NOT_NEGATIVE),
    "finetune.optimizer": ("sgd", _NAMED_ELSEWHERE),
    "finetune.learning_rate": (0.001, _POSITIVE),
    "finetune.baseline": ("", _ANY),
    "scenes.source": ("places365", _one_of("places365", "clusters", "given")),
    "scenes.weights": ("", _ANY),
    "scenes.frames": (8, _between(1, 32)),
    "scenes.clusters": (24, _between(2, 10_000)),
    "train.epochs": (50, _POSITIVE),
    "train.batch_size": (64, _between(1, 65_536)),
    "train.microbatch_size": (16, _between(1, 65_536)),
    "train.balanced": (False, _ANY),
    "train.optimizer": ("sgd", _NAMED_ELSEWHERE),
    "train.learning_rate": (0.001, _POSITIVE),
    "train.schedule": ("step", _one_of("step", "cosine")),
    "train.decay_epochs": (20, _POSITIVE),
    "train.warmup_epochs": (0.0, _NOT_NEGATIVE),
    "train.weight_decay": (0.0001, _NOT_NEGATIVE),
    "train.clip_norm": (40.0, _POSITIVE),
    "train.checkpoint_minutes": (10.0, _POSITIVE),
    "train.profile": (False, _ANY),
    "calibration.holdout": (0.0, _between(0, 0.4)),
    "calibration.rejection": (0.05, Rule("above 0 and at most 0.5", lambda value: 0 < value <= 0.5)),
    "calibration.score": ("", _NAMED_ELSEWHERE),
    "test.clips": (10, _between(1, 100)),
    "test.crops": (3, _one_of(1, 3)),
    "test.scene_bias": (True, _ANY),
}


def microbatch_size(settings: Settings) -> int:
    """Returns the known clips in one microbatch. With outlier exposure, as many outliers fill its other half."""
    halves = 2 if settings["data.outliers"] else 1
    return min(max(settings["train.microbatch_size"] // halves, 1), settings["train.batch_size"])


def is_finetuning(settings: Settings) -> bool:
    """Tells whether the outliers come in only after a baseline has been trained without them."""
    return bool(settings["data.outliers"] and settings["finetune.epochs"] and settings["method"] != "focus")


def epochs(settings: Settings) -> int:
    """Returns the epochs of this run, be it a training or a fine-tuning."""
    return settings["finetune.epochs" if is_finetuning(settings) else "train.epochs"]
