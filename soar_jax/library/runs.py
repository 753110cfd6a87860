"""Trains and measures. Unlike the commands, these change no setting of the process, and raise their errors."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from soar_jax.config import config_name, load_config, overridden
from soar_jax.experiment.exports.measuring import evaluate_folder
from soar_jax.experiment.finetuning import inheriting
from soar_jax.experiment.train import train_and_evaluate
from soar_jax.inference.model import Model, load
from soar_jax.library.videos import Videos, as_source
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import as_path, is_remote

_GIVEN = "given"  # the folder of a work directory that keeps lists of videos


def train(
    videos: Videos | None = None,
    workdir: str | os.PathLike[str] | None = None,
    *,
    test: Videos | None = None,
    unknown: Videos | None = None,
    outliers: Videos | None = None,
    config: str = "custom:small",
    settings: Mapping[str, Any] | None = None,
    fps: float = 25.0,
) -> Model:
    """Does what `soar train` does, and returns the model. Calling it again with changed videos updates that.

    Each set of videos is a source, such as a folder of class folders or a table, or a list of `(video, label)` or
    `(video, label, group)`. Those of `unknown` and `outliers` need no labels. A video is a path, a file's bytes, or
    uint8 RGB frames [N, H, W, 3] at `fps`.

    `workdir` gets the model and its report, and is by default runs/ and the config's name. `settings` change the
    `config` by dotted key, as in `{"calibration.rejection": 0.1}`. Raises `SoarError` for a fault in the input.
    """
    folder = as_path(workdir or f"runs/{config_name(config)}")
    chosen = overridden(load_config(config), overrides := _spelt(settings))
    sets = {"train": videos, "test": test, "unknown": unknown, "outliers": outliers}
    if is_remote(folder) and not all(isinstance(each, str | os.PathLike | None) for each in sets.values()):
        raise SoarError(f"{folder} is in a bucket, and cannot keep a list of videos. Pass a source, such as a table.")
    sources = _sources(sets, Path(folder, _GIVEN), fps)
    train_and_evaluate(inheriting(overridden(chosen, sources), overrides | sources), str(folder))
    return load(folder)


def evaluate(
    model: Model | str | os.PathLike[str],
    test: Videos | None = None,
    *,
    unknown: Videos | None = None,
    recordings: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    fps: float = 25.0,
) -> dict[str, Any]:
    """Does what `soar evaluate` does, and returns the content of metrics.json, in which shares run from 0 to 1.

    `model` is a work directory or an export. A `Model` stands for its folder, as that is now. Videos and `settings` are
    given as to `train`, and `recordings` is a table of events. A set that is left out is the one that training had.
    """
    path = str(model.path) if isinstance(model, Model) else os.fspath(model)
    with tempfile.TemporaryDirectory() as scratch:
        sources = _sources({"test": test, "unknown": unknown, "recordings": recordings}, Path(scratch), fps)
        metrics = evaluate_folder(path, _spelt(settings) | sources)
    assert metrics is not None
    return metrics


def _spelt(settings: Mapping[str, Any] | None) -> dict[str, str]:
    return {key: str(value) for key, value in (settings or {}).items()}


def _sources(sets: dict[str, Videos | None], folder: Path, fps: float) -> dict[str, str]:
    return {f"data.{role}": as_source(videos, role, folder, fps) for role, videos in sets.items() if videos is not None}
