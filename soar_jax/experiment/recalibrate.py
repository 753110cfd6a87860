"""`soar calibrate`: gives a run's model a new threshold or score, and shows what that changes."""

from pathlib import Path

import numpy as np
from tabulate import tabulate

from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment.choices import can_be_stored
from soar_jax.experiment.encoded import open_encoders
from soar_jax.experiment.encoded.base import EncodedRun, EncodedSet
from soar_jax.experiment.fitting import (
    encode_sets,
    fit_judge,
    overlaps_with_training,
    read_sets,
    reopened,
    sets_for_threshold,
)
from soar_jax.experiment.training_videos import TrainingVideos
from soar_jax.experiment.workdir import Run, Workdir
from soar_jax.inference.model_files import read_files
from soar_jax.inference.stored import judge_of
from soar_jax.report.summary import with_interval
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.publishing import publishing
from soar_jax.runtime.terminal import say, warn
from soar_jax.scoring.intervals import accuracy_interval
from soar_jax.scoring.judge import Judge
from soar_jax.scoring.metrics import detection_metrics

_NOTICEABLE_LOSS = 0.02  # of AUROC


def recalibrate(workdir: str | Path, overrides: dict[str, str]) -> None:
    """Replaces the run's model by one with a new threshold, and keeps the `overrides` as the run's settings."""
    with reopened(workdir, overrides) as (run, folder):
        known = TrainingVideos(run, folder)
        calibrating = _check(run, known, names_training_videos="data.train" in overrides)
        sets = read_sets(run, folder, calibrating) | _sets_to_show(run, folder, calibrating)
        overlaps = overlaps_with_training(known, sets)
        held_out = [name for name in run.held_out if name == "test"]
        names = list(dict.fromkeys(["train", *calibrating, *held_out, *sets]))
        trained = open_encoders(run, folder)
        previous = _previous_judge(trained)
        encode_sets(trained, known, sets, names, None)
        fitted = fit_judge(trained, known, names, None)

        say(fitted.judge.calibration.describe())
        show_effect({"Before": previous, "After": fitted.judge}, fitted.encoded)
        for sentence in (sentence for overlap in overlaps for sentence in overlap.describe()):
            warn(f"Warning: {sentence}")
        with publishing(folder.path) as draft:
            trained.model_files(fitted.judge).write(folder.model, draft)
            folder.write(run, draft)


def _check(run: Run, known: TrainingVideos, names_training_videos: bool) -> list[str]:
    """Refuses what calibrating cannot do, and names any set that it uses."""
    if (calibrating := sets_for_threshold(run)) is None:
        raise SoarError("This run has no known videos that it did not train on. Pass --config.data.calibration=SOURCE.")
    if not can_be_stored(run.config):
        raise SoarError(
            "A model for `predict` holds no code, so it needs a built-in head, encoders and config.calibration.score. "
            "Nothing was changed. To measure your own score, use `soar evaluate`."
        )
    if names_training_videos and known.parts() and known.added:
        raise SoarError(
            f"Calibrating learns no new videos or classes, but in config.data.train {some_of(known.added)}. Run the "
            "training command for those, or name more known videos with --config.data.calibration=SOURCE."
        )
    return calibrating


def _sets_to_show(run: Run, folder: Workdir, calibrating: list[str]) -> dict[str, VideoSet]:
    """The test and unknown videos. A threshold does not need them, so they may have gone."""
    sets: dict[str, VideoSet] = {}
    for role in (role for role in ("test", "unknown") if role not in calibrating):
        try:
            sets |= read_sets(run, folder, [role])
        except SoarError as error:
            warn(f"The effect on the {role} videos is not shown. {error}")
    return sets


def _previous_judge(trained: EncodedRun) -> Judge | None:
    """That of the present model, if it has the checkpoint's weights. Refuses to put unfinished ones in its place."""
    folder = trained.folder
    try:
        files = read_files(folder.path)
    except SoarError:  # there is no model yet, or it is damaged, and this command is the remedy
        return None
    if files.record["checkpoint"] == trained.digest:
        return judge_of(files, folder.path)
    if trained.step < (last := trained.last_step):
        raise SoarError(
            f"Training stopped at step {trained.step} of {last}, and calibrating would replace the model by those "
            "unfinished weights. Run the training command first."
        )
    return None


def show_effect(judges: dict[str, Judge | None], saved: dict[str, EncodedSet]) -> None:
    """Prints what the judges "Before" and "After" make of some known videos, and of any unknown ones."""
    unknown = [name for name in saved if name.startswith("unknown/")]
    known = "test" if "test" in saved else "calibration"
    columns = {}
    aurocs = {}
    for heading, judge in judges.items():
        if judge is None:
            continue
        verdicts = {name: judge(saved[name].features) for name in (known, *unknown)}
        cells = {"Score": judge.calibration.score, "Threshold": f"{judge.calibration.threshold:.4g}"}
        for name, found in verdicts.items():
            row = f"Called unknown, of {len(found.scores)} {name.removeprefix('unknown/')} videos"
            cells[row] = with_interval(
                found.unknown.mean(), accuracy_interval(found.unknown, saved[name].about["groups"])
            )
        aurocs[heading] = [detection_metrics(verdicts[known].scores, verdicts[n].scores)["auroc"] for n in unknown]
        for name, auroc in zip(unknown, aurocs[heading], strict=True):
            cells[f"AUROC against {name.removeprefix('unknown/')}"] = f"{auroc:.1%}"
        columns[heading] = cells
    rows = [[row, *(cells[row] for cells in columns.values())] for row in columns["After"]]
    say(f"\n{tabulate(rows, ['', *columns], disable_numparse=True)}\n")
    if not unknown:
        say("To see what this does to unknown videos, add --config.data.unknown=SOURCE.")
    elif (previous := judges["Before"]) and np.mean(aurocs["Before"]) - np.mean(aurocs["After"]) > _NOTICEABLE_LOSS:
        warn(
            "Warning: this tells unknown videos from known ones worse than before. To go back, calibrate with "
            f"--config.calibration.score={previous.calibration.score}."
        )
