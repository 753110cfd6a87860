"""Gives an export a new threshold, such as one that suits another camera."""

import dataclasses
from pathlib import Path

import numpy as np

from soar_jax.data.overlap import Roster
from soar_jax.experiment.encoded.base import EncodedSet
from soar_jax.experiment.exports.opening import Export
from soar_jax.experiment.recalibrate import show_effect
from soar_jax.experiment.sets import list_videos, overlaps_of
from soar_jax.inference.export import CARD
from soar_jax.inference.stored import to_files
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.publishing import publishing
from soar_jax.runtime.storage import markdown_text
from soar_jax.runtime.terminal import say, warn
from soar_jax.scoring.judge import Judge, kept_scores
from soar_jax.scoring.threshold import calibrate, conformal_threshold


def calibrate_export(path: str | Path, overrides: dict[str, str]) -> None:
    """Sets the threshold on config.data.calibration, or else for a new rate on the scores that the model has kept."""
    export = Export(path, overrides, ("data.calibration", "calibration.rejection"))
    before = export.model.judge
    has_rate = "calibration.rejection" in overrides
    if not (export.config.data.calibration or (has_rate and before.known_scores is not None)):
        raise SoarError("An export needs videos of its classes for this. Pass --config.data.calibration=SOURCE.")
    rejection = export.config.calibration.rejection if has_rate else before.calibration.rejection
    with export.claim():
        sets = export.verified(list_videos(export.config))
        encoded = export.encode(sets)
        if "calibration" in sets:
            after = _on_videos(export, encoded["calibration"], rejection)
        else:
            after = _on_kept_scores(before, rejection)
        say(after.calibration.describe())
        if {"test", "calibration"} & set(sets):
            show_effect({"Before": before, "After": after}, encoded)
        for overlap in overlaps_of({name: Roster.of(videos) for name, videos in sets.items()}):
            warn("\n".join(f"Warning: {sentence}" for sentence in overlap.describe()))
        _save(export, after)


def _on_videos(export: Export, videos: EncodedSet, rejection: float) -> Judge:
    if seen := export.trained_on(videos):
        raise SoarError(
            f"The model was fitted on {some_of(seen)}. Remove them from config.data.calibration, or the threshold "
            "would reject too many new videos."
        )
    judge = export.model.judge
    outputs = videos.outputs(judge.head)
    crops = min(export.model.settings["test.crops"], outputs.logits.shape[1])
    calibration = calibrate(outputs, "calibration", judge.calibration.score, judge.scorer, rejection, crops)
    if export.model.recognizer is None:  # `focus` measured its margin on twins of the training videos
        calibration = calibration._replace(window_threshold=calibration.threshold + _window_margin(judge))
    return dataclasses.replace(judge, calibration=calibration, known_scores=kept_scores(judge.scorer(outputs)))


def _on_kept_scores(judge: Judge, rejection: float) -> Judge:
    threshold = conformal_threshold(np.asarray(judge.known_scores), rejection)
    calibration = judge.calibration._replace(
        threshold=threshold, window_threshold=threshold + _window_margin(judge), rejection=rejection
    )
    return dataclasses.replace(judge, calibration=calibration)


def _window_margin(judge: Judge) -> float:
    return judge.calibration.window_threshold - judge.calibration.threshold


def _save(export: Export, judge: Judge) -> None:
    files = to_files(dataclasses.replace(export.model, judge=judge), export.files.record["checkpoint"])
    with publishing(export.path) as draft:
        files.write(export.path, draft)
        if (card := export.path / CARD).exists():
            old, new = (markdown_text(each.calibration.describe()).encode() for each in (export.model.judge, judge))
            draft.file(card).write_bytes(card.read_bytes().replace(old, new))
