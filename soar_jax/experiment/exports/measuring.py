"""Measures an export on some videos, with the threshold that it has."""

from pathlib import Path
from typing import Any

from soar_jax.data.overlap import Roster
from soar_jax.data.views import EvaluationViewer
from soar_jax.experiment.encoded.base import EncodedSet
from soar_jax.experiment.encoded.pictures import NetworkPictures, TokenPictures
from soar_jax.experiment.evaluate import describe_sets, evaluate
from soar_jax.experiment.exports.opening import Export, is_export
from soar_jax.experiment.recordings import compare_timelines, known_events, read_recordings
from soar_jax.experiment.sets import list_videos, overlaps_of
from soar_jax.inference.model import Model
from soar_jax.inference.stored import StoredModel
from soar_jax.report.gallery import Pictures
from soar_jax.report.page import RunSummary, write_report
from soar_jax.report.summary import summary
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.publishing import publishing
from soar_jax.runtime.storage import write_json
from soar_jax.runtime.terminal import say
from soar_jax.scoring.analysis import analyse_judge
from soar_jax.scoring.events import event_metrics
from soar_jax.sources.folders import PassedOver
from soar_jax.sources.listing import Listing
from soar_jax.video.media import Video

_FOLDER = "evaluation"


def evaluate_folder(path: str | Path, overrides: dict[str, str]) -> dict[str, Any] | None:
    """Measures an export or a run, whichever the folder holds. Returns the content of metrics.json."""
    return (_evaluate_export if is_export(path) else evaluate)(path, overrides)


def _evaluate_export(path: str | Path, overrides: dict[str, str]) -> dict[str, Any]:
    """Writes metrics.json and report.html into the export's folder "evaluation", and returns the metrics."""
    export = Export(path, overrides, ("data.recordings",))
    judge = export.model.judge
    listed = list_videos(export.config)
    recordings = read_recordings(export.config.data.recordings)
    known = listed.pop("test", None) or Listing(known_events(recordings, judge.classes), PassedOver())
    if not known.videos:
        raise SoarError("An export needs videos of its classes for this. Pass --config.data.test=SOURCE.")
    with export.claim():
        sets = export.verified({"test": known} | listed)
        encoded = export.encode(sets)
        outputs = {name: each.outputs(judge.head) for name, each in encoded.items()}
        analysis = analyse_judge(outputs, judge)
        overlaps = overlaps_of({name: Roster.of(videos) for name, videos in sets.items()})
        passed_over = {name: list(videos.passed_over) for name, videos in sets.items()}
        metrics = analysis.metrics | describe_sets(encoded, overlaps, passed_over) | {"notes": _notes(export, encoded)}
        comparisons = compare_timelines(Model(export.model, export.path), recordings)
        if comparisons:
            metrics["events"] = event_metrics(comparisons)
        say(f"\n{summary(metrics)}\n")

        shown = {name: [videos.videos[row] for row in encoded[name].about["rows"]] for name, videos in sets.items()}
        about = RunSummary(export.path.name, judge.classes, export.files.record["settings"], [], comparisons)
        figures, report = (export.path / _FOLDER / name for name in ("metrics.json", "report.html"))
        with publishing(export.path) as draft:
            write_json(draft.file(figures), metrics)
            write_report(draft.file(report), about, metrics, analysis, outputs, _pictures(export.model, shown))
    say(f"Saved {figures}\nSaved {report}")
    return metrics


def _notes(export: Export, encoded: dict[str, EncodedSet]) -> list[str]:
    notes = [
        f"The model was fitted on {len(seen)} video(s) of {name}: {some_of(seen)}. The figures flatter it."
        for name, videos in encoded.items()
        if (seen := export.trained_on(videos))
    ]
    return notes or ["An export has no list of the videos that made it. The figures hold only if these are new to it."]


def _pictures(model: StoredModel, videos: dict[str, list[Video]]) -> Pictures:
    if model.recognizer is None:
        return TokenPictures(videos)
    return NetworkPictures(videos, model.recognizer, None, EvaluationViewer.of(model.settings), model.judge.evidence)
