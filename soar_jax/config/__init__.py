"""Configs: making, overriding, checking and comparing them."""

from __future__ import annotations

import difflib
import runpy
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soar_jax.config.settings import SETTINGS
from soar_jax.runtime.errors import SoarError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

PLACES365 = "http://places2.csail.mit.edu/models_places365/resnet50_places365.pth.tar"
_KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text", tuple: "a list of numbers"}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def default_config() -> ConfigDict:
    """Returns the default settings, locked, so that assigning to a misspelt key fails."""
    from ml_collections import ConfigDict  # here, so that the options and the training step load without it

    config = ConfigDict()
    for key, (default, _) in SETTINGS.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict()
        (config[section] if section else config)[name] = default
    return config.lock()


def load_config(name: str) -> ConfigDict:
    """Runs `FILE.py[:VARIANT]`, or one of the bundled configs by its bare name."""
    file, variant = _split_variant(name)
    package = Path(__file__).parents[1]
    bundled = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    path = Path(file) if file.endswith(".py") else bundled / f"{file}.py"
    if not path.is_file():
        names = ", ".join(sorted(config.stem for config in bundled.glob("*.py")))
        raise SoarError(f"There is no config {file}. Pass a .py file, or one of {names}.")
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        return get_config(variant) if variant else get_config()
    except SoarError:
        raise
    except Exception as error:  # the file is the user's own code
        raise SoarError(f"The config {name} failed to load: {type(error).__name__}: {error}") from error


def config_name(config: str) -> str:
    """Turns `FILE.py:VARIANT` into the name of a work directory."""
    file, variant = _split_variant(config)
    return Path(file).stem + (f"-{variant}" if variant else "")


def flatten(config: ConfigDict) -> dict[str, Any]:
    """Returns the settings by dotted key."""
    return {key: config[key] for key in SETTINGS}


def from_flat(settings: Mapping[str, Any]) -> ConfigDict:
    """Undoes `flatten`, also after a trip through JSON. Settings that are absent keep their defaults."""
    config = default_config()
    config.update_from_flattened_dict({key: type(_default(key))(value) for key, value in settings.items()})
    return config


def overridden(config: ConfigDict, overrides: Mapping[str, str]) -> ConfigDict:
    """Sets several settings from their spellings on a command line, and returns the config."""
    for key, text in overrides.items():
        override(config, key, text)
    return config


def override(config: ConfigDict, key: str, text: str) -> None:
    """Sets one setting from its spelling on a command line."""
    kind = type(_default(key))
    try:
        if kind is bool:
            value: Any = _BOOLEANS[text.lower()]
        elif kind is tuple:
            value = tuple(float(item) for item in text.strip("()[], ").split(",") if item)
        else:
            value = kind(text)
    except (KeyError, ValueError):
        raise SoarError(f"config.{key} must be {_KINDS[kind]}, not {text!r}.") from None
    config.update_from_flattened_dict({key: value})


def check_values(config: ConfigDict) -> None:
    """Raises an error that lists every setting whose value is not allowed."""
    faults = [
        f"config.{key} must be {rule.wording}, not {config[key]!r}."
        for key, (_, rule) in SETTINGS.items()
        if config[key] is None or not rule.holds(config[key])
    ]
    if faults:
        raise SoarError("\n".join(faults))


def differences(old: ConfigDict, new: ConfigDict, ignored: Collection[str]) -> list[str]:
    """Describes each setting that differs between two configs."""
    return [
        f"config.{key} was {old[key]!r} and is now {new[key]!r}"
        for key in SETTINGS
        if key not in ignored and old[key] != new[key]
    ]


def _split_variant(name: str) -> tuple[str, str]:
    file, colon, variant = name.rpartition(":")
    return (file, variant) if colon and not variant.endswith(".py") else (name, "")


def _default(key: str) -> Any:
    if key not in SETTINGS:
        guess = difflib.get_close_matches(key, SETTINGS, n=1)
        hint = f"Did you mean config.{guess[0]}?" if guess else "docs/configuration.md lists them all."
        raise SoarError(f"There is no setting config.{key}. {hint}")
    return SETTINGS[key][0]
