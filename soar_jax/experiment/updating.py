"""The training command of the method `focus`. Run again after a change to the videos, it updates the model."""

import functools
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from soar_jax.data.overlap import Roster
from soar_jax.experiment.evaluate import evaluate_sets
from soar_jax.experiment.preparation import Inputs, read_inputs
from soar_jax.experiment.training_videos import TrainingVideos
from soar_jax.experiment.workdir import Workdir
from soar_jax.inference.model_files import ModelFiles, read_files
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.publishing import Draft, publishing
from soar_jax.runtime.storage import AnyPath
from soar_jax.runtime.terminal import say


def fit_or_update(config: ConfigDict, folder: Workdir) -> dict[str, Any] | None:
    """Fits a model to all training videos, and measures it. `config` is valid, and its sources are absolute."""
    inputs = read_inputs(config, folder)

    def begin() -> None:
        if folder.has_results():
            _tell_changes(inputs, folder)
        else:
            with publishing(folder.path) as draft:
                folder.write(inputs.run, draft)
                folder.start(inputs.sources, inputs.tested, draft)

    with folder.claim():
        hosts.on_leader(begin)
        say(f"Work directory: {folder.path}")
        videos = len(inputs.parts["train"].videos)
        say(f"Fitting {config.method} to {videos} videos of {len(inputs.run.classes)} classes")
        known = TrainingVideos(inputs.run, folder, inputs.sources)
        deploy = functools.partial(record_update, inputs, folder)
        return evaluate_sets(inputs.run, known, inputs.tested, inputs.network, folder, deploy)


def record_update(inputs: Inputs, folder: Workdir, draft: Draft, files: ModelFiles) -> None:
    """Adds to a new model's publication the run's record, and what `undo` needs.

    The record changes with the model, so an update that is cut short leaves a run that fits together.
    """
    folder.write(inputs.run, draft)
    folder.start(inputs.sources, inputs.tested, draft)
    try:
        earlier = read_files(folder.path)
    except SoarError:  # there is no model yet, or a damaged one
        return
    if _purpose(earlier) != _purpose(files):
        earlier.write(folder.previous, draft)
        for path, copy in _records(folder).items():
            draft.file(copy).write_bytes(path.read_bytes())
        say(f"The model from before this change is kept in {folder.previous}")


def can_undo(folder: Workdir) -> bool:
    """Tells whether there is an update to go back on."""
    copy = _records(folder)[folder.record]
    return copy.exists() and bool(copy.read_bytes())


def undo(folder: Workdir) -> None:
    """Brings back the model and the record from before the last update. The table of decisions stays as it is."""
    with folder.claim():
        if not can_undo(folder):
            raise SoarError(f"{folder.path} has no update to undo.")
        with publishing(folder.path) as draft:
            read_files(folder.previous).write(folder.model, draft)
            for path, copy in _records(folder).items():
                draft.file(path).write_bytes(copy.read_bytes())
                draft.file(copy).write_bytes(b"")  # a publication cannot delete


def _purpose(files: ModelFiles) -> tuple[str, float]:
    """What a model was fitted on, and to reject."""
    return files.record["checkpoint"], files.record["calibration"]["rejection"]


def _records(folder: Workdir) -> dict[AnyPath, AnyPath]:
    """The files that tie a model to its videos, and where those of the previous model are kept."""
    return {path: folder.previous / f"earlier-{path.name}" for path in (folder.record, folder.digests, folder.rosters)}


def _tell_changes(inputs: Inputs, folder: Workdir) -> None:
    """Says how the videos differ from those of the model that is here, and refuses ones that have nothing in common."""
    folder.check_settings(inputs.run.config)
    earlier = folder.read()
    before = folder.read_rosters()
    now = {name: Roster.of(videos) for name, videos in inputs.sources.items()}
    if "train" in before and not np.intersect1d(before["train"].digests, now["train"].digests).any():
        raise SoarError(
            f"{folder.path} holds a model of other videos: config.data.train has none of them. Pass a new --workdir."
        )
    changes = {
        "New classes": sorted(set(inputs.run.classes) - set(earlier.classes)),
        "Classes that have gone": sorted(set(earlier.classes) - set(inputs.run.classes)),
        "Sets that have gone": sorted(set(before) - set(now)),
        "New sets": sorted(set(now) - set(before)),
        "Other weights": [
            key
            for key, digest in inputs.run.inputs.items()
            if key.endswith(".weights") and earlier.inputs.get(key) != digest
        ],
    }
    for name in sorted(set(before) & set(now)):
        changes |= {f"{kind} in {name}": ids for kind, ids in _changed_videos(before[name], now[name]).items()}
    lines = [f"  {kind} ({len(names)}): {some_of(names)}" for kind, names in changes.items() if names]
    say("\n".join(["Updating the model:", *lines]) if lines else "The training videos have not changed.")


def _changed_videos(before: Roster, now: Roster) -> dict[str, list[str]]:
    def by_id(roster: Roster) -> dict[str, tuple[Any, ...]]:
        columns = (column.tolist() for column in (roster.labels, roster.groups, roster.digests))
        return dict(zip(roster.ids.tolist(), zip(*columns, strict=True), strict=True))

    old, new = by_id(before), by_id(now)
    return {
        "New videos": [name for name in new if name not in old],
        "Videos that have gone": [name for name in old if name not in new],
        "Videos with another class, group or content": [name for name in new if old.get(name, new[name]) != new[name]],
    }
