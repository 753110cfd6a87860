"""`soar predict`: finds the videos, and prints their answers as a table, JSON lines or CSV."""

import csv
import dataclasses
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from soar_jax.data.folders import read_folder
from soar_jax.errors import SoarError
from soar_jax.prediction.model import Model, Prediction
from soar_jax.storage import spreadsheet_text

Row = dict[str, Any]


def print_answers(
    model: Model, paths: Sequence[str], style: str, timeline: bool, explanations: tuple[Path, str] | None
) -> int:
    """Returns the number of paths that got no answer. `explanations` is a folder and a suffix."""
    faults: list[SoarError] = []

    def report(error: SoarError) -> None:
        faults.append(error)
        tqdm.write(f"Error: {error}", file=sys.stderr)

    files = list(_files(paths, report))
    rows = _segments(model, files, report) if timeline else _predictions(model, files, report, explanations)
    columns = ["path", *(["start", "end"] if timeline else []), "label", "unknown", "score", "threshold"]
    {"json": _print_json, "csv": _print_csv, "table": _print_table}[style](rows, columns)
    if faults:
        print(f"{len(faults)} could not be read.", file=sys.stderr)
    return len(faults)


def _files(paths: Sequence[str], report: Callable[[SoarError], None]) -> Iterator[str]:
    for path in paths:
        try:
            yield from [video.uri for video in read_folder(Path(path))] if Path(path).is_dir() else [path]
        except (SoarError, OSError) as error:
            report(SoarError(error))


def _predictions(
    model: Model, files: list[str], report: Callable[[SoarError], None], explanations: tuple[Path, str] | None
) -> Iterator[Row]:
    results = zip(files, model.predict_all(files), strict=True)
    for file, result in tqdm(results, "Predicting", len(files), leave=False, unit="video", disable=None):
        if not isinstance(result, Prediction):
            report(result)
            continue
        row = {"path": file} | dataclasses.asdict(result)
        if explanations:
            model.explain(file, out := _unused_name(*explanations, Path(file).stem))
            tqdm.write(f"Saved {out}", file=sys.stderr)
            row["explanation"] = str(out)
        yield row


def _segments(model: Model, files: list[str], report: Callable[[SoarError], None]) -> Iterator[Row]:
    for file in files:
        try:
            with tqdm(desc=Path(file).name, bar_format="{desc}: {n:.0f} s done", leave=False, disable=None) as progress:
                for segment in model.timeline(file):
                    progress.update(segment.end - progress.n)
                    yield {"path": file} | dataclasses.asdict(segment)
        except SoarError as error:
            report(error)


def _unused_name(folder: Path, suffix: str, stem: str) -> Path:
    """Never the name of an existing file, which might be the video itself."""
    path, number = folder / f"{stem}.{suffix}", 1
    while path.exists():
        path = folder / f"{stem}-{(number := number + 1)}.{suffix}"
    return path


def _print_json(rows: Iterator[Row], _columns: list[str]) -> None:
    for row in rows:
        tqdm.write(json.dumps(row))


def _print_csv(rows: Iterator[Row], columns: list[str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        with tqdm.external_write_mode():
            writer.writerow([spreadsheet_text(row[key]) if isinstance(row[key], str) else row[key] for key in columns])


def _print_table(rows: Iterator[Row], columns: list[str]) -> None:
    def shown(row: Row) -> list[str]:
        times = [f"{int(row[key] // 60)}:{row[key] % 60:04.1f}" for key in ("start", "end") if key in row]
        answer = f"unknown (nearest: {row['label']})" if row["unknown"] else row["label"]
        cells = [row["path"], *times, answer, f"{row['score']:.4g}", f"{row['threshold']:.4g}"]
        return ["".join(letter if letter.isprintable() else "?" for letter in cell) for cell in cells]

    if body := [shown(row) for row in rows]:
        headings = ["answer" if key == "label" else key for key in columns if key != "unknown"]
        print(tabulate(body, headings, disable_numparse=True))
