"""Assembles report.html."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from soar_jax.config import flatten
from soar_jax.experiment.trained_run import Embedder
from soar_jax.experiment.workdir import Run, Workdir
from soar_jax.report import figures, gallery
from soar_jax.report.curves import Trace, detection_figure, scene_figure
from soar_jax.report.drawing import figure_uri, styled
from soar_jax.report.html import render
from soar_jax.report.summary import cautions, headings_of
from soar_jax.runtime.storage import AnyPath
from soar_jax.scoring.analysis import Analysis
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.threshold import Calibration
from soar_jax.training.logs import read_log
from soar_jax.video.media import Video

_MISTAKES_SHOWN, _CONFUSIONS_LISTED = 6, 8
_PATH_KEYS = (
    "data.",
    "extension",
    "finetune.baseline",
    "model.weights",
    "anchor.weights",
    "scenes.weights",
)  # not for a page that is sent on


class Mistake(NamedTuple):
    video: Video
    answer: str
    score: float
    picture: str | None


def write_report(
    path: AnyPath,
    folder: Workdir,
    run: Run,
    metrics: dict[str, Any],
    analysis: Analysis,
    outputs: dict[str, Outputs],
    videos: dict[str, list[Video]],
    embedder: Embedder,
) -> None:
    """`videos` are those of `outputs`, row by row."""
    unknown = [name for name in videos if name.startswith("unknown/")]
    shown = [videos["test"][row] for row in _examples(analysis.truths)] + [videos[name][0] for name in unknown[:1]]
    known_features = outputs["test"].features
    unknown_features = np.concatenate([known_features[:0], *(outputs[name].features for name in unknown)])
    counts = np.zeros((len(run.classes),) * 2, int)
    np.add.at(counts, (analysis.truths, analysis.answers["test"]), 1)
    with styled():
        render(
            "report.html",
            path,
            title=folder.path.name,
            config=run.config,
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
            training=_uri(figures.training(read_log(folder.log))),
            mistakes=_mistakes(analysis, videos, run.classes),
            strip=gallery.strip(shown, embedder.recognizer, embedder.decoder, run.config),
            settings={key: value for key, value in flatten(run.config).items() if not key.startswith(_PATH_KEYS)},
        )


def _uri(figure: Figure | None) -> str | None:
    return None if figure is None else figure_uri(figure)


def _set_figures(name: str, analysis: Analysis) -> dict[str, str | None]:
    default, bias = analysis.metrics["score"], analysis.metrics["scene_bias"].get(name, {})
    lines = {score: [Trace(curves, bias.get(score))] for score, curves in analysis.curves[name].items()}
    parent, rows = analysis.unknown_sets[name]
    known, unknown = analysis.scores["test"][analysis.deciding], analysis.scores[parent][analysis.deciding][rows]
    thresholds = analysis.metrics["thresholds"][analysis.deciding]
    return {
        "detection": _uri(detection_figure(lines)),
        "histogram": _uri(figures.histogram(known, unknown, analysis.deciding, thresholds)),
        "scenes": _uri(scene_figure({default: lines[default]})),
    }


def _examples(truths: np.ndarray) -> list[int]:
    """The first video of up to three classes, spread over the list."""
    firsts = np.unique(truths, return_index=True)[1]
    return firsts[np.unique(np.linspace(0, len(firsts) - 1, 3).astype(int))].tolist()


def _commonest_confusions(counts: np.ndarray, classes: list[str]) -> list[tuple[str, str, int, int]]:
    wrong = [(row, column) for row, column in np.argwhere(counts).tolist() if row != column]
    wrong.sort(key=lambda cell: -counts[cell])
    return [
        (classes[row], classes[column], counts[row, column], counts[row].sum())
        for row, column in wrong[:_CONFUSIONS_LISTED]
    ]


def _mistakes(analysis: Analysis, videos: dict[str, list[Video]], classes: list[str]) -> dict[str, list[Mistake]]:
    deciding = analysis.deciding
    threshold, known = analysis.threshold, analysis.scores["test"][deciding]

    def worst(name: str, wrong: np.ndarray, sign: int) -> list[Mistake]:
        scores = analysis.scores[name][deciding]
        rows = np.flatnonzero(wrong)[np.argsort(sign * scores[wrong], kind="stable")][:_MISTAKES_SHOWN]
        chosen = [(videos[name][row], classes[analysis.answers[name][row]], scores[row]) for row in rows]
        return [Mistake(video, answer, score, gallery.thumbnail(video)) for video, answer, score in chosen]

    found = {
        f"Videos of {name.removeprefix('unknown/')} taken for known": worst(
            name, analysis.scores[name][deciding] <= threshold, 1
        )
        for name in videos
        if name.startswith("unknown/")
    }
    found["Known videos given the wrong class"] = worst("test", analysis.answers["test"] != analysis.truths, 1)
    found["Known videos taken for unknown"] = worst("test", known > threshold, -1)
    return {title: mistakes for title, mistakes in found.items() if mistakes}
