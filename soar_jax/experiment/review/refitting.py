"""Fits a run's head for a review: as it stands, or with the newest decisions. It measures no other videos."""

import copy
import dataclasses
from typing import NamedTuple

import numpy as np

from soar_jax.experiment.encoded.focus import FocusRun
from soar_jax.experiment.fitting import Fitted, encode_sets, fit_judge, read_sets, reopened, sets_for_threshold
from soar_jax.experiment.preparation import read_inputs
from soar_jax.experiment.training_videos import TrainingVideos
from soar_jax.experiment.updating import record_update
from soar_jax.experiment.workdir import Workdir
from soar_jax.inference.model_files import read_files
from soar_jax.inference.stored import judge_of
from soar_jax.runtime.publishing import publishing
from soar_jax.scoring.judge import Judge
from soar_jax.scoring.metrics import Doubt, doubts
from soar_jax.video.media import Video


class ClassFigures(NamedTuple):
    """How a class fares in cross-validation."""

    videos: int
    recall: float


@dataclasses.dataclass(frozen=True)
class Figures:
    """What cross-validation says of a model."""

    videos: int
    accuracy: float
    rejected: float  # the share of those videos that the threshold calls unknown
    classes: dict[str, ClassFigures]


@dataclasses.dataclass(frozen=True)
class Refit:
    """A model, and what it makes of its own training videos."""

    encoded: FocusRun
    judge: Judge
    videos: list[Video]  # the readable training videos
    scores: np.ndarray  # their cross-validated ones
    doubts: list[Doubt]  # whose rows are numbers in `videos`
    figures: Figures


def cross_validate(folder: Workdir) -> Refit:
    """Describes the model that is in the folder."""
    with reopened(folder.path, {}) as (run, _):
        known = TrainingVideos(run, folder)
        encoded = FocusRun(run, folder)
        names = ["train", *(calibrating := sets_for_threshold(run) or [])]
        encode_sets(encoded, known, read_sets(run, folder, calibrating), names, None)
        fitted = fit_judge(encoded, known, names, None)
        return _described(encoded, known, fitted, judge_of(read_files(folder.path), folder.path))


def update(folder: Workdir, rejection: float) -> Refit:
    """Does what the training command does, but for the report, and sets the threshold as `calibrate` does."""
    with reopened(folder.path, {"calibration.rejection": str(rejection)}) as (earlier, _):
        config = copy.deepcopy(earlier.config)
        config.test.scene_bias = False  # spares loading the scene network
        inputs = read_inputs(config, folder)
        run = dataclasses.replace(inputs.run, config=earlier.config, requested=earlier.requested)
        known = TrainingVideos(run, folder, inputs.sources)
        encoded = FocusRun(run, folder)
        names = ["train", *(sets_for_threshold(run) or [])]
        encode_sets(encoded, known, inputs.tested, names, None)
        fitted = fit_judge(encoded, known, names, None)
        with publishing(folder.path) as draft:
            files = encoded.model_files(fitted.judge)
            record_update(dataclasses.replace(inputs, run=run), folder, draft, files)
            files.write(folder.model, draft)
        return _described(encoded, known, fitted, fitted.judge)


def _described(encoded: FocusRun, known: TrainingVideos, fitted: Fitted, judge: Judge) -> Refit:
    held_out = fitted.encoded["train"]
    labels = fitted.reference.classes
    verdicts = judge(held_out.features)
    is_right = verdicts.ranking[:, 0] == labels
    classes = {
        judge.classes[label]: ClassFigures(int(np.sum(labels == label)), float(is_right[labels == label].mean()))
        for label in np.unique(labels)
    }
    figures = Figures(len(labels), float(is_right.mean()), float(verdicts.unknown.mean()), classes)
    videos = [known.parts()["train"].videos[row] for row in held_out.about["rows"]]
    return Refit(encoded, judge, videos, verdicts.scores, doubts(held_out.features["logits"][:, 0], labels), figures)
