"""The plots of a single run."""

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from soar_jax.report.drawing import COLOURS, add_legend, label_axes, panels, shortened
from soar_jax.scoring.outputs import unit_rows

_MAPPED_VIDEOS = 700  # of each kind
_NAMED_CLASSES = 150
_THRESHOLDS = {
    "calibrated": ("Calibrated threshold", "-"),
    "train_95": ("95th percentile of training scores", "--"),
    "train_max": ("Largest training score", ":"),
}


def histogram(known: np.ndarray, unknown: np.ndarray | None, score: str, thresholds: dict[str, float]) -> Figure:
    """Plots the known and unknown videos' scores, and the thresholds."""
    figure, (axes,) = panels(1, height=3.4)
    figure.set_figwidth(10)
    groups = {"Known": known} | ({} if unknown is None else {"Unknown": unknown})
    scores = np.concatenate(list(groups.values()))
    low = scores.min()
    high = max(scores.max(), scores.min() + 1e-6 * max(abs(scores.min()), 1))
    # Uncertainties crowd near 0, so they need a logarithmic axis.
    logarithmic = low > 0 and high / low > 30
    edges = np.geomspace(low, high, 51) if logarithmic else np.linspace(low, high, 51)
    handles = [
        axes.stairs(np.histogram(values, edges)[0] / len(values), edges, fill=True, alpha=0.6, color=colour)
        for values, colour in zip(groups.values(), COLOURS, strict=False)
    ]
    lines = [axes.axvline(value, color="0.2", linestyle=_THRESHOLDS[name][1]) for name, value in thresholds.items()]
    axes.set_xscale("log" if logarithmic else "linear")
    if logarithmic:
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    label_axes(axes, "", f"{shortened(score)} (higher is more unknown)", "Share of videos", percent="y")
    add_legend(figure, [*handles, *lines], [*groups, *(_THRESHOLDS[name][0] for name in thresholds)])
    return figure


def confusion(counts: np.ndarray, classes: list[str]) -> Figure:
    """Plots the confusion matrix. It is a vector picture, so small names can be zoomed."""
    side = float(np.clip(2.5 + 0.2 * len(classes), 5.5, 10))
    figure = Figure((side + 0.8, side), layout="constrained")
    axes = figure.add_subplot()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    # The square root makes a stray video or two visible.
    image = axes.imshow(shares, cmap="Blues", norm=matplotlib.colors.PowerNorm(0.5, 0, 1), interpolation="none")
    if len(classes) <= _NAMED_CLASSES:
        names = [shortened(name, 24) for name in classes]
        size = min(9, 580 / len(classes))
        axes.set_xticks(range(len(classes)), names, rotation=90, fontsize=size)
        axes.set_yticks(range(len(classes)), names, fontsize=size)
    if len(classes) <= 15:
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if shares[row, column] > 0.35 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
    axes.set(xlabel="Answer", ylabel="True class")
    figure.colorbar(
        image, shrink=min(0.8, 3.5 / side), format=matplotlib.ticker.PercentFormatter(1), label="Of the true class"
    )
    return figure


def planar_map(features: np.ndarray) -> np.ndarray | None:
    """Maps features to [N, 2] by t-SNE. Returns None if there are too few different ones."""
    from sklearn import decomposition, manifold  # slow to import

    if len(np.unique(features := unit_rows(features), axis=0)) < 5:
        return None
    reduced = decomposition.PCA(min(50, *features.shape), random_state=0).fit_transform(features)
    perplexity = min(30, (len(features) - 1) / 3)
    return manifold.TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(reduced)


def feature_map(known: np.ndarray, truths: np.ndarray, unknown: np.ndarray, classes: list[str]) -> Figure | None:
    """Plots a t-SNE map of a seeded sample of the pooled features."""
    rng = np.random.default_rng(0)
    chosen, others = (rng.permutation(len(videos))[:_MAPPED_VIDEOS] for videos in (known, unknown))
    if (points := planar_map(np.concatenate([known[chosen], unknown[others]]))) is None:
        return None
    figure = Figure((10, 6), layout="constrained")
    axes = figure.add_subplot()
    palette = matplotlib.colormaps["tab10" if len(classes) <= 10 else "tab20"]
    ours = points[: len(chosen)]
    truths = truths[chosen]
    axes.scatter(points[len(chosen) :, 0], points[len(chosen) :, 1], marker="x", s=16, linewidths=0.8, color="0.35")
    axes.scatter(ours[:, 0], ours[:, 1], s=18, linewidths=0, color=palette(truths % palette.N))
    box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
    for number in np.unique(truths) if len(classes) <= 25 else ():
        x, y = np.median(ours[truths == number], axis=0)
        axes.annotate(shortened(classes[number]), (x, y), (0, 9), textcoords="offset points", ha="center", bbox=box)
    axes.set(xticks=[], yticks=[], frame_on=False)
    marks = {"Known, coloured by class": Line2D([], [], linestyle="", marker="o", color=COLOURS[0])}
    if len(others):
        marks["Unknown"] = Line2D([], [], linestyle="", marker="x", color="0.35")
    add_legend(figure, list(marks.values()), list(marks))
    return figure


def training(records: list[dict[str, float]]) -> Figure | None:
    """Plots the losses, the accuracies and the learning rate over the steps."""
    if not records:
        return None
    stretches = np.array_split(np.arange(len(records)), min(len(records), 60))

    def means(key: str) -> list[float]:
        values = np.array([record.get(key, np.nan) for record in records])
        return [values[stretch].mean() for stretch in stretches]

    figure, three = panels(3, height=3)
    for axes, (suffix, title) in zip(
        three, {"_loss": "Loss terms", "accuracy": "Accuracy", "_rate": "Learning rate"}.items(), strict=True
    ):
        keys = [key for key in records[0] if key.endswith(suffix)]
        handles = [axes.plot(means("step"), means(key), marker="." * (len(records) < 10))[0] for key in keys]
        label_axes(axes, title, "Step", "", percent="y" * (suffix == "accuracy"))
        if suffix != "_rate":
            axes.legend(handles, [key.removesuffix(suffix).strip("_") or "action" for key in keys])
    return figure
