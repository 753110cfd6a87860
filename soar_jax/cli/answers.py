"""`soar predict`: finds the videos, and prints their answers as a table, JSON lines or CSV."""

import csv
import dataclasses
import io
import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from soar_jax.inference.answers import LONG_SECONDS, Prediction, Segment, describe_answer
from soar_jax.inference.model import Model
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.storage import spreadsheet_text
from soar_jax.runtime.terminal import printable, say, warn
from soar_jax.sources.listing import read_videos
from soar_jax.video.files import File
from soar_jax.video.media import WHOLE, Video

Row = dict[str, Any]
_HEADINGS = {"label": "answer", "stranger": "known videos that look stranger"}


@dataclasses.dataclass(frozen=True)
class Wishes:
    """What `predict` is to print and draw."""

    style: str  # "table", "json", "csv" or "vtt"
    timeline: bool
    drawings: tuple[Path, str] | None  # a folder and a suffix, for explanations or annotated timelines


def print_answers(model: Model, paths: Sequence[str], wishes: Wishes) -> int:
    """Prints the answers for all videos of some sources. Returns the number of paths that got none."""
    faults: list[SoarError] = []

    def report(error: SoarError) -> None:
        faults.append(error)
        warn(f"Error: {error}")

    videos = list(_videos(paths, report))
    if wishes.style == "vtt" and videos:
        _print_subtitles(model, videos, wishes.drawings)
        return len(faults)
    rows = (_segments if wishes.timeline else _predictions)(model, videos, report, wishes.drawings)
    has_times = wishes.timeline or any(map(_stretch, videos))
    columns = ["path", *(["start", "end"] if has_times else []), "label", "unknown", "score", "threshold", "idle"]
    columns += [] if wishes.timeline else ["stranger"]
    {"json": _print_json, "csv": _print_csv}.get(wishes.style, _print_table)(rows, columns)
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
    long_videos = []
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
        if isinstance(video.media, File) and _seconds(video) > LONG_SECONDS:
            long_videos.append(video.location)
        yield row
    if long_videos:
        warn(
            f"One answer stands for over {LONG_SECONDS} s of {some_of(long_videos, limit=3)}. "
            "To learn what happens when, add --timeline."
        )


def _seconds(video: Video) -> float:
    footage = video.media.open()  # its index is still in memory
    return footage.frames / footage.rate


def _segments(
    model: Model, videos: list[Video], report: Callable[[SoarError], None], drawings: tuple[Path, str] | None
) -> Iterator[Row]:
    for video in videos:
        try:
            for segment in _timeline(model, video, drawings):
                yield {"path": video.media.name} | dataclasses.asdict(segment)
        except SoarError as error:
            report(error)


def _timeline(model: Model, video: Video, drawings: tuple[Path, str] | None) -> Iterator[Segment]:
    name = Path(video.media.name)
    segments = []
    with tqdm(desc=printable(name.name), bar_format="{desc}: {n:.0f} s done", leave=False, disable=None) as progress:
        for segment in model.timeline(video):
            progress.update(segment.end - progress.n)
            segments.append(segment)
            yield segment
    if drawings:
        from soar_jax.inference.events.captions import write_annotated  # Matplotlib is slow to import

        write_annotated(video.media.open(), segments, out := _unused_name(*drawings, name.stem))
        warn(f"Saved {out}")


def _print_subtitles(model: Model, videos: list[Video], drawings: tuple[Path, str] | None) -> None:
    from soar_jax.inference.events.captions import webvtt

    if len(videos) > 1:
        raise SoarError(f"--vtt prints the subtitles of one video, but there are {len(videos)}. Name one.")
    text = webvtt(list(_timeline(model, videos[0], drawings)))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the format knows no other
    say(text)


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
        times = [minutes(row.get(key)) for key in ("start", "end") if key in columns]
        answer = describe_answer(row["label"], row["unknown"], row["idle"])
        cells = [row["path"], *times, answer, f"{row['score']:.4g}", f"{row['threshold']:.4g}"]
        if "stranger" in columns:
            cells.append("" if row["stranger"] is None else f"{row['stranger']:.0%}")
        return ["".join(letter if letter.isprintable() else "?" for letter in cell) for cell in cells]

    if body := [shown(row) for row in rows]:
        headings = [_HEADINGS.get(key, key) for key in columns if key not in ("unknown", "idle")]
        say(tabulate(body, headings, disable_numparse=True))


def minutes(seconds: float | None) -> str:
    """Formats a time as in 1:05.3."""
    if seconds is None:
        return ""
    minutes, rest = divmod(round(seconds, 1), 60)
    return f"{int(minutes)}:{rest:04.1f}"
