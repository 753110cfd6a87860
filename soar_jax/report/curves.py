"""ROC, openness and scene-bias curves, overlaid for several scores or several runs."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from soar_jax.report.drawing import add_legend, label_axes, panels

_SCENARIOS = {"known_in_unfamiliar": ("Known", "unfamiliar"), "unknown_in_familiar": ("Unknown", "familiar")}


class Trace(NamedTuple):
    """One score of one run on one unknown set."""

    curves: dict[str, list[float]]
    scene_bias: dict[str, Any] | None


def detection_figure(lines: dict[str, list[Trace]]) -> Figure:
    """Plots the ROC and openness curves. A line is the mean of its traces, and the first is drawn boldest."""
    figure, (roc, openness) = panels(2, height=4.2)
    handles = []
    for number, traces in enumerate(lines.values()):
        curves = [trace.curves for trace in traces]
        handles += _plot(roc, [[0, *c["fpr"]] for c in curves], [[0, *c["tpr"]] for c in curves], number)
        _plot(openness, [c["openness"] for c in curves], [c["f1"] for c in curves], number)
    roc.plot([0, 1], [0, 1], color="0.8", linestyle=":", zorder=0)
    label_axes(roc, "ROC", "Known videos rejected", "Unknown videos caught", percent="xy")
    label_axes(openness, "As unknown classes are added", "Openness", "Macro F1", percent="xy")
    add_legend(figure, handles, list(lines))
    return figure


def scene_figure(lines: dict[str, list[Trace]]) -> Figure | None:
    """Plots the paper's Fig. 2, if every trace has a scene analysis."""
    if not all(trace.scene_bias for traces in lines.values() for trace in traces):
        return None
    figure, both = panels(2, height=3.8)
    for axes, (scenario, (kind, scenes)) in zip(both, _SCENARIOS.items(), strict=True):
        handles = []
        for number, traces in enumerate(lines.values()):
            trends = [trace.scene_bias[scenario] for trace in traces if trace.scene_bias]
            points = [_merged(trend["distances"], trend["aurocs"]) for trend in trends]
            handles += _plot(axes, [x for x, _ in points], [y for _, y in points], number)
        x = f"Scene distance from {kind.lower()} videos to the training set"
        label_axes(axes, f"{kind} actions in {scenes} scenes", x, "AUROC", percent="y")
        axes.locator_params(axis="x", nbins=6)
        # At least 10 points high, or a trifle would look like a steep bias.
        low, high = axes.get_ylim()
        top = min(max(high, (low + high) / 2 + 0.05), 1.005)
        axes.set_ylim(min(low, top - 0.1), top)
    add_legend(figure, handles, list(lines))
    return figure


def _merged(distances: list[float], aurocs: list[float]) -> tuple[list[float], list[float]]:
    """One point for the subsets at one distance, as true scenes give."""
    x, places = np.unique(distances, return_inverse=True)
    return x.tolist(), (np.bincount(places, aurocs) / np.bincount(places)).tolist()


def _plot(axes: Axes, xs: list[list[float]], ys: list[list[float]], number: int) -> list[Any]:
    # Runs with different scene networks have different distances, so each is read at those of the first.
    x, y = xs[0], np.array([y if x == xs[0] else np.interp(xs[0], x, y) for x, y in zip(xs, ys, strict=True)])
    look: Any = {"linewidth": 2.4, "zorder": 3} if number == 0 else {"linewidth": 1.2}
    line = axes.plot(x, y.mean(0), marker="o" if len(x) <= 20 else "", markersize=3.5, **look)
    if len(y) > 1:
        axes.fill_between(x, y.min(0), y.max(0), color=line[0].get_color(), alpha=0.12, linewidth=0)
    return line
