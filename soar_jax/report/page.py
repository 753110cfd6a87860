"""Assembles report.html."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from soar_jax.report import figures, gallery
from soar_jax.report.curves import Trace, detection_figure, scene_figure
from soar_jax.report.drawing import figure_uri, styled
from soar_jax.report.html import render
from soar_jax.report.summary import cautions, headings_of
from soar_jax.report.timelines import MOST_RECORDINGS, timelines
from soar_jax.runtime.storage import AnyPath
from soar_jax.scoring.analysis import Analysis
from soar_jax.scoring.events import Comparison
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.threshold import Calibration

_CONFUSIONS_LISTED = 8
_SUSPECTS_LISTED = 20
_PATH_KEYS = (
    "data.",
    "extension",
    "finetune.baseline",
    "model.weights",
    "anchor.weights",
    "focus.weights",
    "scenes.weights",
)  # not for a page that is sent on


class RunSummary(NamedTuple):
    """What a report says of its run, besides the results."""

    title: str
    classes: list[str]
    settings: dict[str, Any]  # by dotted key
    log: list[dict[str, float]]  # of each training step
    recordings: list[Comparison]


def write_report(
    path: AnyPath,
    run: RunSummary,
    metrics: dict[str, Any],
    analysis: Analysis,
    outputs: dict[str, Outputs],
    pictures: gallery.Pictures,
) -> None:
    """Draws every plot, and writes the page."""
    unknown = [name for name in outputs if name.startswith("unknown/")]
    known_features = outputs["test"].features
    unknown_features = np.concatenate([known_features[:0], *(outputs[name].features for name in unknown)])
    counts = np.zeros((len(run.classes),) * 2, int)
    np.add.at(counts, (analysis.truths, analysis.answers["test"]), 1)
    with styled():
        render(
            "report.html",
            path,
            title=run.title,
            classes=run.classes,
            metrics=metrics,
            headings=headings_of(metrics),
            cautions=cautions(metrics),
            deciding=analysis.deciding,
            calibration=Calibration(**metrics["calibration"]).describe() if "calibration" in metrics else "",
            sets={name: _set_figures(name, analysis) for name in metrics["unknown"]},
            rejected={
                score: {kind: np.mean(analysis.scores["test"][score] > value) for kind, value in thresholds.items()}
                for score, thresholds in metrics["thresholds"].items()
            },
            confusion=_uri(figures.confusion(counts, run.classes)),
            confusions=_commonest_confusions(counts, run.classes),
            feature_map=_uri(figures.feature_map(known_features, analysis.truths, unknown_features, run.classes)),
            training=_uri(figures.training(run.log)),
            timelines=_uri(timelines(run.recordings)),
            most_suspects=_SUSPECTS_LISTED,
            most_recordings=MOST_RECORDINGS,
            mistakes=gallery.mistakes(analysis, outputs, run.classes, pictures),
            strip=gallery.strip(analysis.truths, outputs, pictures),
            strip_note=pictures.explanation,
            settings={key: value for key, value in run.settings.items() if not key.startswith(_PATH_KEYS)},
        )


def _uri(figure: Figure | None) -> str | None:
    return None if figure is None else figure_uri(figure)


def _set_figures(name: str, analysis: Analysis) -> dict[str, str | None]:
    default = analysis.metrics["score"]
    bias = analysis.metrics["scene_bias"].get(name, {})
    lines = {score: [Trace(curves, bias.get(score))] for score, curves in analysis.curves[name].items()}
    parent, rows = analysis.unknown_sets[name]
    known = analysis.scores["test"][analysis.deciding]
    unknown = analysis.scores[parent][analysis.deciding][rows]
    thresholds = analysis.metrics["thresholds"][analysis.deciding]
    return {
        "detection": _uri(detection_figure(lines)),
        "histogram": _uri(figures.histogram(known, unknown, analysis.deciding, thresholds)),
        "scenes": _uri(scene_figure({default: lines[default]})),
    }


def _commonest_confusions(counts: np.ndarray, classes: list[str]) -> list[tuple[str, str, int, int]]:
    wrong = [(row, column) for row, column in np.argwhere(counts).tolist() if row != column]
    wrong.sort(key=lambda cell: -counts[cell])
    return [
        (classes[row], classes[column], counts[row, column], counts[row].sum())
        for row, column in wrong[:_CONFUSIONS_LISTED]
    ]
