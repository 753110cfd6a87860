"""Every setting, with its default and its allowed values. docs/configuration.md explains them."""

import difflib
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from soar_jax.errors import SoarError

PLACES365 = "http://places2.csail.mit.edu/models_places365/resnet50_places365.pth.tar"


class Rule(NamedTuple):
    wording: str
    holds: Callable[[Any], bool]


def _one_of(*choices: Any) -> Rule:
    return Rule("one of " + ", ".join(map(str, choices)), lambda value: value in choices)


def _between(low: float, high: float) -> Rule:
    return Rule(f"from {low} to {high}", lambda value: low <= value <= high)


_ANY = Rule("set", lambda _: True)
_POSITIVE = Rule("above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE = Rule("0 or more", lambda value: 0 <= value < math.inf)

# The defaults are the SOAR paper's, with its released code filling the gaps.
_SETTINGS: dict[str, tuple[Any, Rule]] = {
    "method": ("soar", _ANY),
    "extension": ("", _ANY),
    "seed": (0, _between(0, 2**31 - 1)),
    "data.train": ("", _ANY),
    "data.test": ("", _ANY),
    "data.shifted": ("", _ANY),
    "data.unknown": ("", _ANY),
    "data.outliers": ("", _ANY),
    "data.tolerance": (0.05, _between(0, 1)),
    "data.workers": (0, _between(0, 1024)),
    "clip.frames": (32, _between(1, 1024)),
    "clip.interval": (2, _between(1, 1024)),
    "clip.sampler": ("dense", _one_of("dense", "centred")),
    "clip.short_side": (256, _between(16, 2160)),
    "clip.size": (224, _between(16, 2160)),
    "clip.crop_scales": ((1.0, 0.8), Rule("numbers in (0, 1]", lambda v: len(v) > 0 and all(0 < x <= 1 for x in v))),
    "clip.flip": (True, _ANY),
    "model.backbone": ("i3d_r50", _one_of("i3d_r50", "resnet18", "tiny")),
    "model.weights": ("", _ANY),
    "model.frozen_stages": (0, _between(0, 4)),
    "model.dropout": (0.5, _between(0, 0.99)),
    "model.evidence": ("exp", _one_of("exp", "relu", "softplus")),
    "model.precision": ("auto", _one_of("auto", "float32", "bfloat16")),
    "adrecon.enabled": (True, _ANY),
    "adrecon.background": (True, _ANY),
    "adrecon.uncertainty_weighting": (True, _ANY),
    "adrecon.weight": (1.0, _NOT_NEGATIVE),
    "adrecon.reversal": (1.0, _NOT_NEGATIVE),
    "adascls.enabled": (True, _ANY),
    "adascls.guide": (True, _ANY),
    "adascls.weight": (1.0, _NOT_NEGATIVE),
    "adascls.guide_weight": (0.1, _NOT_NEGATIVE),
    "adascls.reversal": (1.0, _NOT_NEGATIVE),
    "adascls.divide_by_scenes": (False, _ANY),
    "exposure.weight": (0.5, _NOT_NEGATIVE),
    "scenes.source": ("places365", _one_of("places365", "clusters", "given")),
    "scenes.weights": ("", _ANY),
    "scenes.frames": (8, _between(1, 32)),
    "scenes.clusters": (24, _between(2, 10_000)),
    "train.epochs": (50, _POSITIVE),
    "train.batch_size": (64, _between(1, 65_536)),
    "train.microbatch_size": (16, _between(1, 65_536)),
    "train.optimizer": ("sgd", _one_of("sgd", "adamw")),
    "train.learning_rate": (0.001, _POSITIVE),
    "train.schedule": ("step", _one_of("step", "cosine")),
    "train.decay_epochs": (20, _POSITIVE),
    "train.warmup_epochs": (0.0, _NOT_NEGATIVE),
    "train.weight_decay": (0.0001, _NOT_NEGATIVE),
    "train.clip_norm": (40.0, _POSITIVE),
    "test.clips": (10, _between(1, 100)),
    "test.crops": (3, _one_of(1, 3)),
    "test.scene_bias": (True, _ANY),
}
_KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text", tuple: "a list of numbers"}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def default_config() -> ConfigDict:
    """A locked config: assigning to a misspelt key fails."""
    config = ConfigDict()
    for key, (default, _) in _SETTINGS.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict()
        (config[section] if section else config)[name] = default
    return config.lock()


def flatten(config: ConfigDict) -> dict[str, Any]:
    """The settings by dotted key."""
    return {key: config[key] for key in _SETTINGS}


def from_flat(settings: Mapping[str, Any]) -> ConfigDict:
    """The inverse of `flatten`, also after a trip through JSON. Settings that are absent keep their defaults."""
    config = default_config()
    config.update_from_flattened_dict({key: type(_default(key))(value) for key, value in settings.items()})
    return config


def override(config: ConfigDict, key: str, text: str) -> None:
    """Sets one setting from its spelling on a command line."""
    kind = type(_default(key))
    try:
        if kind is bool:
            value: Any = _BOOLEANS[text.lower()]
        elif kind is tuple:
            value = tuple(float(item) for item in text.strip("()[], ").split(","))
        else:
            value = kind(text)
    except (KeyError, ValueError):
        raise SoarError(f"config.{key} must be {_KINDS[kind]}, not {text!r}.") from None
    config.update_from_flattened_dict({key: value})


def check_values(config: ConfigDict) -> None:
    """Raises an error that lists every setting whose value is not allowed."""
    faults = [
        f"config.{key} must be {rule.wording}, not {config[key]!r}."
        for key, (_, rule) in _SETTINGS.items()
        if config[key] is None or not rule.holds(config[key])
    ]
    if faults:
        raise SoarError("\n".join(faults))


def microbatch_size(config: ConfigDict) -> int:
    """The known clips in one microbatch. With outlier exposure, as many outliers fill its other half."""
    return min(max(config.train.microbatch_size // (2 if config.data.outliers else 1), 1), config.train.batch_size)


def differences(old: ConfigDict, new: ConfigDict, ignored: Collection[str]) -> list[str]:
    return [
        f"config.{key} was {old[key]!r} and is now {new[key]!r}"
        for key in _SETTINGS
        if key not in ignored and old[key] != new[key]
    ]


def _default(key: str) -> Any:
    if key not in _SETTINGS:
        guess = difflib.get_close_matches(key, _SETTINGS, n=1)
        hint = f"Did you mean config.{guess[0]}?" if guess else "docs/configuration.md lists them all."
        raise SoarError(f"There is no setting config.{key}. {hint}")
    return _SETTINGS[key][0]
