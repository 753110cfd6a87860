"""`soar compare`: runs side by side, with the mean and spread over their seeds."""

import collections
import csv
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from soar_jax.config import flatten
from soar_jax.data.overlap import overlap_sentences
from soar_jax.experiment.workdir import METRICS_FORMAT, Workdir
from soar_jax.report.curves import Trace, detection_figure, scene_figure
from soar_jax.report.drawing import figure_uri, styled
from soar_jax.report.html import render
from soar_jax.report.summary import HEADINGS
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import claimed, publishing
from soar_jax.runtime.storage import check_format, markdown_text, safe_name, spreadsheet_text
from soar_jax.runtime.terminal import say
from soar_jax.scoring.intervals import mean_interval
from soar_jax.studies.definitions import CONTROL

_NOTE = "Mean ± standard deviation over the runs. In percent, but for CKA and KL. Unknown is the positive class."
_HEADINGS = HEADINGS | {"open_f1": "Open F1, papers' threshold"}
_NOT_THE_EXPERIMENT = (
    "seed",
    "extension",
    "data.test",
    "data.unknown",
    "data.shifted",
    "data.workers",
    "finetune.baseline",
    "data.tolerance",
)


class Result(NamedTuple):
    """One run, read with one of its scores."""

    folder: Path
    metrics: dict[str, Any]
    curves: dict[str, Any]
    score: str
    seed: int


Column = tuple[Callable[[Result], float | None], int]  # how to get a value, and its decimals
Table = dict[str, Column]


def read_result(workdir: str | Path, score: str | None = None) -> Result:
    """Reads a run's metrics and curves, to be shown with `score` or else with its own."""
    folder = Workdir(workdir)
    try:
        metrics = json.loads(folder.metrics.read_text())
        curves = json.loads(folder.curves.read_text())
        check_format(folder.metrics, metrics["format"], METRICS_FORMAT)
    except (OSError, ValueError, KeyError) as error:
        raise SoarError(f"{folder.path} has no results. Get them with: soar evaluate --workdir=FOLDER") from error
    if score and score not in metrics["thresholds"]:
        raise SoarError(f"{folder.path} has no score {score!r}. It has {', '.join(metrics['thresholds'])}.")
    return Result(folder.path, metrics, curves, score or metrics["score"], folder.read().config.seed)


def group_runs(paths: Sequence[str], score: str | None) -> dict[str, list[Result]]:
    """Finds the runs in or below `paths`. Those that differ only in their seed make one row, named by its settings."""
    folders: list[Path] = []
    for path in map(Path, paths):
        found = [
            record.parent.resolve() for depth in range(4) for record in sorted(path.glob("*/" * depth + "run.json"))
        ]
        if not found:
            raise SoarError(f"There is no run in {path}. Name work directories, or folders of them.")
        folders += [folder for folder in found if folder not in folders]
    results = [read_result(folder, score) for folder in folders]
    settings = [
        {
            key: value
            for key, value in flatten(Workdir(result.folder).read().config).items()
            if key not in _NOT_THE_EXPERIMENT
        }
        | {f"test.{key}": value for key, value in result.metrics["views"].items()}
        for result in results
    ]
    varying = [key for key in settings[0] if key != "method" and len({each[key] for each in settings}) > 1]
    rows = collections.defaultdict(list)
    for result, each in zip(results, settings, strict=True):
        rows[" ".join([each["method"], *(f"{key}={each[key]}" for key in varying)])].append(result)
    return dict(rows)


def compare(
    rows: dict[str, list[Result]],
    folder: Path,
    title: str = "Comparison",
    figures: dict[str, tuple[str, Figure]] | None = None,
) -> None:
    """Prints the tables, and writes comparison.{md,tex,csv,html} and a PDF of each plot into `folder`.

    `figures` are further plots with their headings, by file name.
    """
    results = [result for group in rows.values() for result in group]
    sets = [name for name in results[0].metrics["unknown"] if all(name in r.metrics["unknown"] for r in results)]
    _check_same_videos(results)
    tables = _tables(results, sets)
    values = {
        (heading, row, column): [value for result in group if (value := get(result)) is not None]
        for heading, table in tables.items()
        for row, group in rows.items()
        for column, (get, _) in table.items()
    }
    cells = {
        heading: (
            ["", "Runs", *table],
            [
                [row, str(len(group)), *(_cell(values[heading, row, column], table[column][1]) for column in table)]
                for row, group in rows.items()
            ],
        )
        for heading, table in tables.items()
    }

    cells |= _gains(rows, tables)

    def laid_out(style: str, head: str, escape: Callable[[str], str] = str) -> str:
        parts = [
            head.format(escape(heading))
            + tabulate(
                [list(map(escape, row)) for row in body], list(map(escape, columns)), style, disable_numparse=True
            )
            for heading, (columns, body) in cells.items()
        ]
        return "\n\n".join(parts) + "\n"

    cautions = list(dict.fromkeys(sentence for result in results for sentence in _cautions(result)))
    footnote = "\n\n".join([_NOTE, *(f"Warning: {sentence}" for sentence in cautions)])
    markdown = laid_out("github", "### {}\n\n", markdown_text)
    markdown += "\n" + "\n".join(map(markdown_text, footnote.split("\n"))) + "\n"
    latex = laid_out("latex_booktabs", "% {}\n", lambda text: " ".join(text.split()))
    latex = latex.replace("±", r"$\pm$").replace("|", r"\textbar{}")
    refusal = f"Another process is writing to {folder}. Wait for it, or pass a new --out."
    with claimed(folder, refusal), publishing(folder) as draft:
        draft.file(folder / "comparison.md").write_text(markdown, encoding="utf-8", errors="backslashreplace")
        draft.file(folder / "comparison.tex").write_text(latex, encoding="utf-8", errors="backslashreplace")
        _write_csv(draft.file(folder / "comparison.csv"), values)
        plots = _plots(rows, sets, figures or {}, lambda name: draft.file(folder / name))
        page = draft.file(folder / "comparison.html")
        render("comparison.html", page, title=title, note=_NOTE, cautions=cautions, tables=cells, plots=plots)
    say("\n".join([laid_out("simple", "{}\n"), footnote, f"Saved {folder / 'comparison'}.html, .md, .tex and .csv"]))


def _cautions(result: Result) -> list[str]:
    if "overlap" not in result.metrics:
        return ["Some runs were not checked for videos that they also trained on. `soar evaluate` does that."]
    return overlap_sentences(result.metrics) + result.metrics["notes"]


def _check_same_videos(results: list[Result]) -> None:
    first: dict[str, Result] = {}
    for result in results:
        for name, listing in result.metrics["listings"].items():
            if (
                name not in ("train", "calibration")
                and first.setdefault(name, result).metrics["listings"][name] != listing
            ):
                raise SoarError(
                    f"{first[name].folder} and {result.folder} were measured on different videos as {name}, so they "
                    "cannot be compared. Evaluate both on the same."
                )


def _tables(results: list[Result], sets: list[str]) -> dict[str, Table]:
    def column(*path: str, scale: float = 100, decimals: int = 1) -> Column:
        """The path into metrics.json; "*" stands for the result's score. Slopes are given by their size."""

        def get(result: Result) -> float | None:
            value: Any = result.metrics
            for key in path:
                value = None if value is None else value.get(result.score if key == "*" else key)
            return None if value is None else scale * abs(value)

        return get, decimals

    known = {"Top-1": column("accuracy"), "Top-5": column("top5"), "Calibration error": column("calibration_error")}
    known |= {"Shifted top-1": column("shifted", "accuracy"), "Shifted top-5": column("shifted", "top5")}
    tables = {"Known videos": known | {"CKA": column("cka", "test", scale=1, decimals=2)}}
    if len(sets) > 1 and all(list(result.metrics["unknown"]) == sets for result in results):
        tables["Mean of the unknown sets"] = {heading: column("mean", "*", key) for key, heading in _HEADINGS.items()}
    for name in sets:
        tables[f"Against {name}"] = {heading: column("unknown", name, "*", key) for key, heading in _HEADINGS.items()}
        tables[f"Against {name}"]["Sym. KL"] = column("separation", name, "*", scale=1, decimals=2)
        bias = tables[f"Scene bias against {name}"] = {
            "Conflict AUROC": column("scene_bias", name, "*", "conflict_auroc")
        }
        for short, scenario in (("KAUS", "known_in_unfamiliar"), ("UAFS", "unknown_in_familiar")):
            bias[f"{short} variance"] = column("scene_bias", name, "*", scenario, "variance", scale=1e4)
            bias[f"{short} slope"] = column("scene_bias", name, "*", scenario, "slope")
        bias["CKA"] = column("cka", f"unknown/{name}", scale=1, decimals=2)
    filled = {
        heading: {
            name: entry for name, entry in table.items() if any(entry[0](result) is not None for result in results)
        }
        for heading, table in tables.items()
    }
    return {heading: table for heading, table in filled.items() if table}


def _gains(rows: dict[str, list[Result]], tables: dict[str, Table]) -> dict[str, tuple[list[str], list[list[str]]]]:
    """Compares each row with the control, or else with the first, seed by seed. They must have the same seeds."""
    reference = CONTROL if CONTROL in rows else next(iter(rows))
    by_seed = {row: sorted(group, key=lambda result: result.seed) for row, group in rows.items()}
    seeds = {tuple(result.seed for result in group) for group in by_seed.values()}
    if len(rows) < 2 or len(seeds) > 1 or not 1 < len(rows[reference]) == len(set(*seeds)):
        return {}
    columns = {"Top-1": tables["Known videos"]["Top-1"][0]}
    columns |= {f"AUROC: {heading}": table["AUROC"][0] for heading, table in tables.items() if "AUROC" in table}
    body = []
    for row in (row for row in rows if row != reference):
        pairs = list(zip(by_seed[row], by_seed[reference], strict=True))
        body.append([row])
        for get in columns.values():
            ours, theirs = np.array([[get(result) for result in pair] for pair in pairs], float).T
            low, high = mean_interval(gains := ours - theirs)
            body[-1].append(f"{gains.mean():+.1f} ({low:+.1f} to {high:+.1f}), {np.sum(gains > 0)} of {len(gains)}")
    return {f"Gain over {reference}, with its 95% interval and the seeds that gain": (["", *columns], body)}


def _cell(values: list[float], decimals: int) -> str:
    if not values:
        return "n/a"
    return f"{np.mean(values):.{decimals}f}" + (f" ± {np.std(values, ddof=1):.{decimals}f}" if len(values) > 1 else "")


def _write_csv(path: Path, values: dict[tuple[str, str, str], list[float]]) -> None:
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(["table", "row", "metric", "mean", "std", "runs"])
        for (heading, row, column), found in values.items():
            if found:
                spread = f"{np.std(found, ddof=1):.4f}" if len(found) > 1 else ""
                writer.writerow([heading, spreadsheet_text(row), column, f"{np.mean(found):.4f}", spread, len(found)])


def _plots(
    rows: dict[str, list[Result]], sets: list[str], further: dict[str, tuple[str, Figure]], place: Callable[[str], Path]
) -> dict[str, str]:
    """Saves each as a PDF, and returns them as data addresses by heading."""
    figures: dict[str, tuple[str, Figure | None]] = dict(further)
    with styled():
        for name in sets:
            lines = {
                row: [Trace(r.curves[name][r.score], r.metrics["scene_bias"].get(name, {}).get(r.score)) for r in group]
                for row, group in rows.items()
            }
            figures[f"roc_{name}"] = f"Against {name}", detection_figure(lines)
            figures[f"scene_bias_{name}"] = f"Scene bias against {name}", scene_figure(lines)
        for file, (_, figure) in figures.items():
            if figure:
                figure.savefig(place(f"{safe_name(file)}.pdf"))
        return {heading: figure_uri(figure) for heading, figure in figures.values() if figure}
