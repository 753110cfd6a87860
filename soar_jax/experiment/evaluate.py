"""Restores a run's newest checkpoint, sets its threshold, measures it, and writes metrics.json and report.html."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from soar_jax.config import flatten
from soar_jax.data.overlap import Overlap
from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment.choices import can_be_stored, method_of, scores_of
from soar_jax.experiment.encoded import open_encoders
from soar_jax.experiment.encoded.base import EncodedRun, EncodedSet
from soar_jax.experiment.fitting import (
    Fitted,
    encode_sets,
    fit_judge,
    overlaps_with_training,
    read_sets,
    reopened,
    sets_for_threshold,
)
from soar_jax.experiment.recordings import compare_timelines, overlap_notes, read_recordings
from soar_jax.experiment.scenes import SceneNetwork, scene_network
from soar_jax.experiment.training_videos import TrainingVideos, TrainingVideosError
from soar_jax.experiment.workdir import METRICS_FORMAT, Run, Workdir
from soar_jax.inference.model import Model
from soar_jax.inference.model_files import ModelFiles, has_model, read_files
from soar_jax.inference.stored import from_files
from soar_jax.report.page import RunSummary, write_report
from soar_jax.report.summary import summary
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import Draft, publishing
from soar_jax.runtime.storage import fingerprint, save_arrays, write_json
from soar_jax.runtime.terminal import say
from soar_jax.scoring.analysis import Analysis, Subset, analyse
from soar_jax.scoring.events import Comparison, event_metrics
from soar_jax.scoring.judge import Judge
from soar_jax.scoring.metrics import doubts
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.threshold import Calibration
from soar_jax.sources.listing import named_sources
from soar_jax.sources.presets import PRESETS
from soar_jax.training.logs import read_log
from soar_jax.video.media import Video


def evaluate(workdir: str | Path, overrides: dict[str, str] | None = None) -> dict[str, Any] | None:
    """Writes and returns metrics.json. `overrides` are spelt as on a command line, such as {"test.clips": "1"}."""
    with reopened(workdir, overrides or {}) as (run, folder):
        if method_of(run.config).trains_network and not (run.config.data.test or "test" in run.held_out):
            raise SoarError("This run names no test videos. Pass --config.data.test=SOURCE.")
        sets = read_sets(run, folder, ("test", "shifted", "unknown", "calibration"))
        scenes = scene_network(run.config, folder, training=False)
        return evaluate_sets(run, TrainingVideos(run, folder), sets, scenes, folder)


def evaluate_sets(
    run: Run,
    known: TrainingVideos,
    sets: dict[str, VideoSet],
    scenes: SceneNetwork | None,
    folder: Workdir,
    deploy: Callable[[Draft, ModelFiles], None] | None = None,
) -> dict[str, Any] | None:
    """Measures the newest checkpoint. With `deploy`, or if a finished run has none, it also saves the model.

    `deploy` can add files that must change together with the model.
    """
    if "test" in run.held_out and "test" not in sets:
        sets = {"test": known.parts()["test"]} | sets
    is_measured = "test" in sets or not method_of(run.config).trains_network
    if not is_measured:
        say("Nothing to evaluate: config.data.test is not set.")
        sets = {name: videos for name, videos in sets.items() if name == "calibration"}
        scenes = None
        if folder.has_results():
            say(f"Any report in {folder.path} is from an earlier evaluation.")
    if (calibrating := sets_for_threshold(run)) is None:
        say("No model is saved for `predict`, as there are no videos to set its threshold. See `soar calibrate`.")
        return None
    names = list(dict.fromkeys(["train", *sets, *calibrating]))
    overlaps = overlaps_with_training(known, sets)
    recordings = read_recordings(run.config.data.recordings)
    scenes = scenes if run.config.test.scene_bias else None
    trained = open_encoders(run, folder)
    encode_sets(trained, known, sets, names, scenes)

    def conclude() -> dict[str, Any] | None:
        fitted = fit_judge(trained, known, names, scenes)
        if deploy or (trained.step >= trained.last_step and not has_model(folder.path)):
            _deploy(trained, fitted.judge, deploy)
        if not is_measured:
            say(fitted.judge.calibration.describe())
            return None
        shown = dict(sets)
        if "test" not in sets:
            with contextlib.suppress(TrainingVideosError):  # then the report has no pictures of them
                shown["test"] = known.parts()["train"]
        comparisons = []
        if recordings:
            model = Model(from_files(trained.model_files(fitted.judge), folder.path), folder.path)
            comparisons = compare_timelines(model, recordings)
            fitted.notes.extend(overlap_notes(recordings, known.rosters()["train"]))
        return _measure(trained, fitted, shown, overlaps, comparisons)

    return hosts.on_leader(conclude)


def describe_sets(
    encoded: dict[str, EncodedSet], overlaps: list[Overlap], passed_over: dict[str, list[str]]
) -> dict[str, Any]:
    """Returns the entries of metrics.json that say which videos were measured."""
    about = {name: each.about for name, each in encoded.items()}
    return {
        "format": METRICS_FORMAT,
        "videos": {name: len(each["ids"]) for name, each in about.items()},
        "unreadable": {name: dict(each["unreadable"].tolist()) for name, each in about.items()},
        "passed_over": {name: sentences for name, sentences in passed_over.items() if sentences},
        "overlap": [overlap._asdict() for overlap in overlaps],
        "listings": {name: fingerprint(each["ids"].tolist(), each["labels"].tolist()) for name, each in about.items()},
    }


def _suspects(train: Outputs, labels: np.ndarray, classes: list[str]) -> list[dict[str, str]]:
    """The training videos that a model without them takes for another class, the clearest cases first."""
    return [
        {"id": str(train.ids[row]), "label": classes[labels[row]], "answer": classes[rival]}
        for row, rival, margin in doubts(train.logits[:, 0], labels)
        if margin > 0
    ]


def _deploy(trained: EncodedRun, judge: Judge, add: Callable[[Draft, ModelFiles], None] | None) -> None:
    if not can_be_stored(trained.run.config):
        say("No model is saved for `predict`, which needs a built-in head, encoders and config.calibration.score.")
        return
    with publishing(trained.folder.path) as draft:
        files = trained.model_files(judge)
        if add:
            add(draft, files)
        files.write(trained.folder.model, draft)


def _measure(
    trained: EncodedRun,
    fitted: Fitted,
    sets: dict[str, VideoSet],
    overlaps: list[Overlap],
    recordings: list[Comparison],
) -> dict[str, Any]:
    run = trained.run
    config = trained.run.config
    encoded, outputs, reference, judge, notes = fitted
    subsets = _without_overlap(config.data.unknown, outputs)
    default = method_of(config).score
    analysis = analyse(outputs, reference, run.classes, scores_of(config), default, subsets, judge.calibration)
    passed_over = run.passed_over | {
        name: list(videos.passed_over) for name, videos in sets.items() if name != "test" or config.data.test
    }
    views = outputs["test"].logits.shape[1]
    crops = min(config.test.crops, views)
    metrics = analysis.metrics | describe_sets(encoded, overlaps, passed_over)
    metrics["videos"] |= {f"unknown/{name}": len(outputs[part.parent].ids[part.rows]) for name, part in subsets.items()}
    metrics["step"] = trained.step
    metrics["views"] = {"clips": views // crops, "crops": crops}
    metrics["notes"] = notes + _notes(trained, judge)
    if not method_of(config).trains_network:  # only then are the training videos' answers held-out ones
        metrics["suspects"] = _suspects(outputs["train"], reference.classes, run.classes)
    if judge.head:
        metrics |= judge.head.describe()
    if recordings:
        metrics["events"] = event_metrics(recordings)
    say(f"\n{summary(metrics)}\n")
    shown = {name: [videos.videos[row] for row in encoded[name].about["rows"]] for name, videos in sets.items()}
    _publish(trained, metrics, analysis, outputs, shown, recordings)
    return metrics


def _publish(
    trained: EncodedRun,
    metrics: dict[str, Any],
    analysis: Analysis,
    outputs: dict[str, Outputs],
    shown: dict[str, list[Video]],
    recordings: list[Comparison],
) -> None:
    folder = trained.folder
    config = trained.run.config
    pictures = trained.pictures(shown)
    about = RunSummary(folder.path.name, trained.run.classes, flatten(config), read_log(folder.log), recordings)
    with publishing(folder.path) as draft:
        for name, scores in analysis.scores.items():
            table = {"ids": outputs[name].ids} | {f"score/{score}": values for score, values in scores.items()}
            save_arrays(draft.file(folder.scores / f"{name}.npz"), table)
        write_json(draft.file(folder.curves), analysis.curves)
        write_json(draft.file(folder.metrics), metrics)
        write_report(draft.file(folder.report), about, metrics, analysis, outputs, pictures)
    say(f"Saved {folder.metrics}\nSaved {folder.report}")


def _notes(trained: EncodedRun, judge: Judge) -> list[str]:
    """Says where the figures are not those of the finished model that `predict` uses."""
    folder = trained.folder
    last = trained.last_step
    notes = []
    if trained.step < last:
        notes.append(f"Training is not finished: these are the figures of step {trained.step} of {last}.")
    if has_model(folder.path):
        record = read_files(folder.path).record
        ours = judge.calibration
        theirs = Calibration(**record["calibration"])
        if record["checkpoint"] != trained.digest:
            notes.append("`predict` uses a model with other weights than these.")
        elif theirs.score != ours.score or not math.isclose(theirs.threshold, ours.threshold, rel_tol=1e-3):
            notes.append(
                f"`predict` does not use this threshold, but {theirs.threshold:.4g} on {theirs.score}. To adopt this "
                "one, run `soar calibrate` with the same settings."
            )
    return notes


def _without_overlap(unknown: str, outputs: dict[str, Outputs]) -> dict[str, Subset]:
    """HMDB51 is also reported without the 8 classes that UCF101 has too."""
    sources = named_sources(unknown)
    subsets = {}
    for name, source in sources.items():
        kept = ~np.isin(outputs[f"unknown/{name}"].labels, PRESETS["hmdb51_overlap"])
        if "hmdb51" in f"{name} {source}".lower() and kept.any() and not kept.all():
            subsets[f"{name}_without_overlap"] = Subset(f"unknown/{name}", kept)
    return {name: subset for name, subset in subsets.items() if name not in sources}
