"""`soar predict`: finds the videos, and prints their answers as a table, JSON lines or CSV."""

import csv
import dataclasses
import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from soar_jax.inference.model import Model, Prediction, describe_answer
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import spreadsheet_text
from soar_jax.runtime.terminal import printable, say, warn
from soar_jax.sources.listing import read_videos
from soar_jax.video.media import WHOLE, Video

Row = dict[str, Any]
_HEADINGS = {"label": "answer", "stranger": "known videos that look stranger"}


def print_answers(
    model: Model, paths: Sequence[str], style: str, timeline: bool, explanations: tuple[Path, str] | None
) -> int:
    """Returns the number of paths that got no answer. `explanations` is a folder and a suffix."""
    faults: list[SoarError] = []

    def report(error: SoarError) -> None:
        faults.append(error)
        warn(f"Error: {error}")

    videos = list(_videos(paths, report))
    rows = _segments(model, videos, report) if timeline else _predictions(model, videos, report, explanations)
    has_times = timeline or any(map(_stretch, videos))
    columns = ["path", *(["start", "end"] if has_times else []), "label", "unknown", "score", "threshold", "idle"]
    columns += [] if timeline else ["stranger"]
    {"json": _print_json, "csv": _print_csv, "table": _print_table}[style](rows, columns)
    if faults:
        warn(f"{len(faults)} could not be read.")
    return len(faults)


def _videos(paths: Sequence[str], report: Callable[[SoarError], None]) -> Iterator[Video]:
    for path in paths:
        try:
            yield from read_videos(path)
        except (SoarError, OSError) as error:
            report(SoarError(error))


def _stretch(video: Video) -> Row:
    """The times of a video that is only a part of its file. One that runs to the file's end has none."""
    start, end = video.media.stretch
    return {} if (start, end) == WHOLE else {"start": start, "end": end if end < math.inf else None}


def _predictions(
    model: Model, videos: list[Video], report: Callable[[SoarError], None], explanations: tuple[Path, str] | None
) -> Iterator[Row]:
    results = zip(videos, model.predict_all(videos), strict=True)
    for video, result in tqdm(results, "Predicting", len(videos), leave=False, unit="video", disable=None):
        if not isinstance(result, Prediction):
            report(result)
            continue
        row = {"path": video.media.name} | _stretch(video) | dataclasses.asdict(result)
        if explanations:
            explanation = model.explain(video, out := _unused_name(*explanations, Path(video.media.name).stem))
            warn(
                f"Saved {out}" + (f". It is most like {', '.join(explanation.nearest)}" if explanation.nearest else "")
            )
            row |= {"explanation": str(out), "nearest": explanation.nearest}
        yield row


def _segments(model: Model, videos: list[Video], report: Callable[[SoarError], None]) -> Iterator[Row]:
    for video in videos:
        title = printable(Path(video.media.name).name)
        try:
            with tqdm(desc=title, bar_format="{desc}: {n:.0f} s done", leave=False, disable=None) as progress:
                for segment in model.timeline(video):
                    progress.update(segment.end - progress.n)
                    yield {"path": video.media.name} | dataclasses.asdict(segment)
        except SoarError as error:
            report(error)


def _unused_name(folder: Path, suffix: str, stem: str) -> Path:
    """Never the name of an existing file, which might be the video itself."""
    path = folder / f"{stem}.{suffix}"
    number = 1
    while path.exists():
        path = folder / f"{stem}-{(number := number + 1)}.{suffix}"
    return path


def _print_json(rows: Iterator[Row], _columns: list[str]) -> None:
    for row in rows:
        say(json.dumps(row))


def _print_csv(rows: Iterator[Row], columns: list[str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        cells = [_csv_cell(row.get(key)) for key in columns]
        with tqdm.external_write_mode():
            writer.writerow(cells)


def _csv_cell(value: Any) -> Any:
    """A file or a pipe gets names exactly, so that a program can open them."""
    if not isinstance(value, str):
        return value
    return spreadsheet_text(printable(value) if sys.stdout.isatty() else value)


def _print_table(rows: Iterator[Row], columns: list[str]) -> None:
    def shown(row: Row) -> list[str]:
        times = [_minutes(row.get(key)) for key in ("start", "end") if key in columns]
        answer = describe_answer(row["label"], row["unknown"], row["idle"])
        cells = [row["path"], *times, answer, f"{row['score']:.4g}", f"{row['threshold']:.4g}"]
        if "stranger" in columns:
            cells.append("" if row["stranger"] is None else f"{row['stranger']:.0%}")
        return ["".join(letter if letter.isprintable() else "?" for letter in cell) for cell in cells]

    if body := [shown(row) for row in rows]:
        headings = [_HEADINGS.get(key, key) for key in columns if key not in ("unknown", "idle")]
        say(tabulate(body, headings, disable_numparse=True))


def _minutes(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, rest = divmod(round(seconds, 1), 60)
    return f"{int(minutes)}:{rest:04.1f}"
