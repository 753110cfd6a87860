"""The figures of the atypical-video paper, for a study whose rows differ in their outliers."""

import collections

import numpy as np
from matplotlib.figure import Figure
from ml_collections import ConfigDict

from soar_jax.data.video_sets import verify
from soar_jax.experiment.choices import method_of
from soar_jax.experiment.encoded import open_encoders
from soar_jax.experiment.sets import sources_of
from soar_jax.experiment.workdir import Workdir
from soar_jax.report.drawing import COLOURS, add_legend, label_axes, panels, shortened, styled
from soar_jax.report.figures import planar_map
from soar_jax.report.summary import HEADINGS
from soar_jax.sources.listing import read_source
from soar_jax.studies.compare import Result
from soar_jax.studies.definitions import CONTROL

_MAPPED_VIDEOS = 150  # of each set
_METRICS = ("auroc", "fpr95", "aupr_1to5")


def exposure_figures(rows: dict[str, list[Result]], configs: dict[str, ConfigDict]) -> dict[str, tuple[str, Figure]]:
    """Plots the figures that the rows allow, each with its heading, by file name."""
    rows = {name: results for name, results in rows.items() if name != CONTROL}
    sources = {name: sources_of(config, "outliers") for name, config in configs.items() if name in rows}
    if len({tuple(found.values()) for found in sources.values()}) < 2:
        return {}
    by_count = collections.defaultdict(list)
    for name, results in rows.items():
        by_count[len(sources[name])].append(results)
    shown = {
        name.partition("/")[2] or row: text
        for row, found in sources.items()
        for name, text in found.items()
        if not text.startswith("noise:")
    }
    figures = {}
    last = list(rows)[-1]
    with styled():
        if max(by_count) > 1 and rows[last][0].metrics["unknown"]:
            figures["diversity"] = "By the number of outlier subsets", _by_test_set(dict(sorted(by_count.items())))
            figures["stability"] = (
                "Their spread over combinations and test sets",
                _spread(dict(sorted(by_count.items()))),
            )
        if feature_map := _feature_map(Workdir(rows[last][0].folder), shown):
            figures["features"] = f"t-SNE of the features of the row {last}", feature_map
    return figures


def _values(combinations: list[list[Result]], test_set: str, metric: str) -> np.ndarray:
    """Each combination's mean over its seeds."""
    return np.mean([[r.metrics["unknown"][test_set][r.score][metric] for r in seeds] for seeds in combinations], axis=1)


def _by_test_set(by_count: dict[int, list[list[Result]]]) -> Figure:
    """The paper's Fig. 4: a dot for each combination, and a line through their means."""
    sets = list(by_count[max(by_count)][0][0].metrics["unknown"])
    (figure, three) = panels(3, height=3.6)
    for axes, metric in zip(three, _METRICS, strict=True):
        handles = []
        for number, name in enumerate(sets):
            values = {count: _values(combinations, name, metric) for count, combinations in by_count.items()}
            handles += axes.plot(list(values), [each.mean() for each in values.values()], marker="o")
            for count, each in values.items():
                place = count + 0.06 * (number - (len(sets) - 1) / 2)
                axes.scatter([place] * len(each), each, s=8, alpha=0.45, color=handles[-1].get_color())
        label_axes(axes, HEADINGS[metric], "Subsets of outliers", "", percent="y")
        axes.set_xticks(list(by_count))
    add_legend(figure, handles, sets)
    return figure


def _spread(by_count: dict[int, list[list[Result]]]) -> Figure:
    """The paper's Fig. 5."""
    sets = list(by_count[max(by_count)][0][0].metrics["unknown"])
    (figure, three) = panels(3, height=3.2)
    for axes, metric in zip(three, _METRICS, strict=True):
        pooled = [np.concatenate([_values(each, name, metric) for name in sets]) for each in by_count.values()]
        axes.boxplot(pooled, positions=list(by_count), whis=(0, 100), showmeans=True)
        label_axes(axes, HEADINGS[metric], "Subsets of outliers", "", percent="y")
    return figure


def _feature_map(folder: Workdir, outliers: dict[str, str]) -> Figure | None:
    """The paper's Fig. 6. It is the only use of the outliers' features, so a sample of them is embedded here."""
    run = folder.read()
    rng = np.random.default_rng(0)
    if not method_of(run.config).trains_network:  # outliers do not move frozen features
        return None
    trained = open_encoders(run, folder)
    data = run.config.data
    sets = {"test": ("Known", "o")} | {
        n: (f"Unknown: {n.partition('/')[2]}", "x") for n in sources_of(run.config, "unknown")
    }
    for number, (name, text) in enumerate(outliers.items()):
        listed = read_source(text, "outliers")
        chosen = [listed[row] for row in np.sort(rng.permutation(len(listed))[:_MAPPED_VIDEOS])]
        sample = verify(name, chosen, data.workers, data.tolerance)
        trained.encode_set(f"outliers/{number}", sample.fingerprint, lambda sample=sample: sample)  # type: ignore[misc]
        sets[f"outliers/{number}"] = f"Outliers: {name}", "^"
    features = [
        rng.permutation(trained.read_set(name).features["view_features"].mean(1, dtype=np.float32))[:_MAPPED_VIDEOS]
        for name in sets
    ]
    if (points := planar_map(np.concatenate(features))) is None:
        return None
    figure = Figure((10, 6.5), layout="constrained")
    axes = figure.add_subplot()
    parts = np.split(points, np.cumsum([len(each) for each in features])[:-1])
    handles = [
        axes.scatter(
            part[:, 0],
            part[:, 1],
            s=16,
            marker=marker,
            linewidths=0.8 * (marker == "x"),
            color=COLOURS[n % len(COLOURS)],
        )
        for n, (part, (_, marker)) in enumerate(zip(parts, sets.values(), strict=True))
    ]
    axes.set(xticks=[], yticks=[], frame_on=False)
    add_legend(figure, handles, [shortened(title) for title, _ in sets.values()])
    return figure
