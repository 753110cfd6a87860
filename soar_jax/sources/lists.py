"""Files that list videos: tables with a header, and MMAction2's lists."""

import functools
import math
import operator
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from soar_jax.runtime.errors import SoarError
from soar_jax.sources.annotations.stretches import FrameTimes, stretch_id
from soar_jax.sources.folders import is_video_file
from soar_jax.sources.text import find_header, numbered_lines, read_text, table_rows
from soar_jax.video.files import File
from soar_jax.video.media import Video

PATH_COLUMNS = ("path", "file", "filename", "file_name", "filepath", "file_path", "video_path", "video")
_COLUMNS = {
    "path": PATH_COLUMNS,
    "label": ("label", "class", "action", "category"),
    "start": ("start", "start_time", "time_start"),
    "end": ("end", "end_time", "time_end"),
    "group": ("group",),
}
# Matched against a column's letters alone, so "Start frame", "frame_start" and "startFrame" are all found.
_FRAME_COLUMNS = {
    bound: re.compile(rf"({words})frame(s|no|num|number|id|idx|index)?|frame({words})")
    for bound, words in {"start": "start|starting|begin|first|from", "end": "end|ending|stop|last|to"}.items()
}
_FRAME = re.compile(r"(\d{1,12})(?:[.,]0)?")  # pandas writes 30.0 in a column that has gaps
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d\d?)?)(?: ?s)?")
_THOUSANDS = re.compile(r"\d{1,3}([., \xa0])\d{3}(?!\1)[.,]\d+")  # unambiguous, because decimals follow
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2},\d{3}")
_ROOTS_TRIED_ON = 200  # rows


class _Entry(NamedTuple):
    """A row as it is written, before its file is found and its class named."""

    id: str
    file: str
    label: str | None
    group: str | None = None
    start: float = 0.0
    end: float = math.inf
    frames_on_line: int = 0  # the row's line if `start` and `end` count frames, and 0 if they are seconds


def read_list(path: Path, root: Path | None, names: Sequence[str] | None) -> list[Video]:
    """Reads a table or a list. Relative paths start at `root`, or beside it. `names` names any numbered labels."""
    text = read_text(path)
    if header := find_header(text, PATH_COLUMNS):
        videos = _distinct(path, _table_entries(path, text, header))
    elif path.suffix.lower() in (".csv", ".tsv"):
        raise SoarError(f"{path} has no header. Give it a first line that names the columns, such as: path,label")
    else:
        videos = _distinct(path, _mmaction_entries(path, text))
    del text
    if not videos:
        raise SoarError(f"{path} lists no videos.")

    renamed = _named_labels(path, videos, names) if names else {} if header else _folder_labels(videos)
    spellings = functools.cache(_spellings)
    folder = root or _find_root(path, videos[:: len(videos) // _ROOTS_TRIED_ON + 1], spellings)
    prefix = f"{folder}/"
    times = FrameTimes()
    found = []
    while videos:  # each entry goes as its record comes, or millions of rows would be held twice
        entry = videos.pop()
        file = _as_on_disk(entry.file if entry.file.startswith("/") else prefix + entry.file, spellings)
        if entry.frames_on_line:
            entry = _in_seconds(path, entry, file, times)
        found.append(
            Video(entry.id, File(file, entry.start, entry.end), renamed.get(entry.label, entry.label), entry.group)
        )
    return found[::-1]


def _in_seconds(path: Path, entry: _Entry, file: str, times: FrameTimes) -> _Entry:
    try:
        start, end = times.seconds(file, entry.start, entry.end)
    except ValueError as error:
        raise SoarError(f"{path}, line {entry.frames_on_line}: {error}") from None
    return _Entry(stretch_id(entry.file, start, end), entry.file, entry.label, entry.group, start, end)


def _columns(path: Path, line: int, names: list[str]) -> tuple[dict[str, int], bool]:
    """Each field's column, or -1, and whether the start and the end count frames. Seconds come first."""
    columns = {}
    for field, spellings in _COLUMNS.items():
        spelling = next((spelling for spelling in spellings if spelling in names), spellings[0])
        if names.count(spelling) > 1:
            raise SoarError(f"{path}, line {line} has two columns called {spelling!r}. Remove one.")
        columns[field] = names.index(spelling) if spelling in names else -1
    has_seconds = max(columns["start"], columns["end"]) >= 0
    for bound, pattern in _FRAME_COLUMNS.items():
        matches = [column for column, name in enumerate(names) if pattern.fullmatch(re.sub("[^a-z]", "", name))]
        if matches and columns[bound] < 0:
            if has_seconds:
                raise SoarError(f"{path}, line {line} mixes seconds and frames. Give the start and the end alike.")
            if len(matches) > 1:
                raise SoarError(f"{path}, line {line} has two columns for the {bound} frame. Remove one.")
            columns[bound] = matches[0]
    # Ignoring "start (s)" would train on whole files without a word.
    for name in names:
        if (word := re.match(r"(start|end)(?![a-z])", name)) and columns[word[1]] < 0:
            raise SoarError(
                f"{path}, line {line}: call the column {name!r} {word[1]!r}, and give it in seconds, "
                f"or '{word[1]}_frame' if it counts frames."
            )
    return columns, not has_seconds and max(columns["start"], columns["end"]) >= 0


def _table_entries(path: Path, text: str, header: tuple[int, str, list[str]]) -> Iterator[tuple[int, _Entry]]:
    line, separator, names = header
    columns, in_frames = _columns(path, line, names)
    pick = operator.itemgetter(*columns.values())
    for number, cells in table_rows(path, text, header):
        file, label, start, end, group = pick([*cells, ""])  # a column that is absent reads as the empty last cell
        if not file:
            raise SoarError(f"{path}, line {number} has no path. Mend or remove the row.")
        if "\n" in "".join(cells):
            _refuse_swallowed_rows(path, number, cells, separator, columns["path"])
            label, group = (" ".join(name.split()) for name in (label, group))  # a spreadsheet wrapped the name
        try:
            first, last = _frames(start, end) if in_frames else parse_stretch(start, end)
        except ValueError as error:
            raise SoarError(f"{path}, line {number}: {error}") from None
        file = _portable(file)
        entry = _Entry(stretch_id(file, first, last), file, sys.intern(label) or None, group or None, first, last)
        if in_frames and (start or end):
            entry = entry._replace(id=stretch_id(file, first, last - 1), frames_on_line=number)
        yield number, entry


def _refuse_swallowed_rows(path: Path, number: int, cells: list[str], separator: str, path_column: int) -> None:
    """A cell may have several lines, but lines that list videos were rows until a stray quote joined them."""
    for cell in cells:
        for line in cell.split("\n")[1:]:
            parts = line.split(separator)
            if len(parts) > max(path_column, 1) and is_video_file(parts[path_column].strip()):
                raise SoarError(f"{path}, line {number} has an unclosed quote, which hides the rows below. Remove it.")


def _frames(start: str, end: str) -> tuple[float, float]:
    """The first frame, and the one after the last."""
    first = _frame(start) if start else 0.0
    stop = _frame(end) + 1 if end else math.inf
    if first >= stop:
        raise ValueError(f"the end frame, {end}, must not come before the start frame, {start}.")
    return first, stop


def _frame(text: str) -> int:
    if not (match := _FRAME.fullmatch(text)):
        raise ValueError(f"{text!r} is not a frame number. Write a whole number from 0, without separators.")
    return int(match[1])


def parse_stretch(start: str, end: str) -> tuple[float, float]:
    """Reads two cells as times in seconds, or raises ValueError. An empty one stands for that end of the file."""
    first = _seconds(start) if start else 0.0
    last = _seconds(end) if end else math.inf
    if first >= last:
        raise ValueError(f"the end, {end}, must come after the start, {start or 0}.")
    return first, last


def _seconds(text: str) -> float:
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    if _AMBIGUOUS.fullmatch(text):
        raise ValueError(f"the comma in {text} could mark decimals or thousands. Write it with a point or nothing.")
    if grouped := _THOUSANDS.fullmatch(text):
        text = text.replace(grouped[1], "")
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(f"{text!r} is not a time. Write seconds, as in 90.5, or [hours:]minutes:seconds.")
    return 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3].replace(",", "."))


def _mmaction_entries(path: Path, text: str) -> Iterator[tuple[int, _Entry]]:
    """Lines of `FILE [LABEL]` or `FOLDER FRAMES LABEL`. Without a label, the class is the file's folder."""
    for number, line in numbered_lines(text):
        *front, last = line.rsplit(None, 1)
        if is_video_file(line.strip('"')):
            file = line
            label = None
        elif front and last.isdecimal() and is_video_file(front[0].strip('"')):
            file = front[0]
            label = last
        elif (frames := re.fullmatch(r"(.+?)\s+\d+\s+(\d+)", line)) and not is_video_file(frames[1]):
            file, label = frames.group(1, 2)
        else:
            raise SoarError(
                f"{path}, line {number}: expected a video and one class number, or a folder, its frame count and one "
                f"class number, but found {line[:200]!r}. For class names, use a CSV file with the header path,label."
            )
        file = _portable(file.strip('"'))
        yield number, _Entry(file, file, sys.intern(_parent(file) if label is None else str(int(label))) or None)


def _as_on_disk(path: str, spellings: Callable[[str], dict[str, str]]) -> str:
    """Finds a name whose accents are composed in the list and decomposed on the disk, as macOS does, or the reverse."""
    if path.isascii() or os.path.lexists(path):
        return path
    folder, _, name = path.rpartition("/")
    folder = _as_on_disk(folder, spellings)
    return f"{folder}/{spellings(folder).get(unicodedata.normalize('NFC', name), name)}"


def _spellings(folder: str) -> dict[str, str]:
    """The names in a folder, by their composed forms."""
    names = [entry.name for entry in os.scandir(f"{folder}/")] if Path(f"{folder}/").is_dir() else []
    return {unicodedata.normalize("NFC", name): name for name in names}


def _parent(file: str) -> str:
    return file.rpartition("/")[0].rpartition("/")[2]


def _portable(file: str) -> str:
    return file.replace("\\", "/").removeprefix("./").rstrip("/") or "/"


def _distinct(path: Path, entries: Iterable[tuple[int, _Entry]]) -> list[_Entry]:
    videos = []
    lines = dict[str, int]()
    for number, video in entries:
        if (earlier := lines.setdefault(video.id, number)) != number:
            raise SoarError(f"{path} lists {video.id} on line {earlier} and again on line {number}. Remove one.")
        videos.append(video)
    return videos


def _named_labels(path: Path, videos: list[_Entry], names: Sequence[str]) -> dict[str | None, str]:
    by_number: dict[str | None, str] = {str(number): name for number, name in enumerate(names)}
    for video in videos:
        if video.label and video.label not in by_number:
            advice = "Subtract 1 from each label." if video.label == str(len(names)) else "Mend the label or the names."
            raise SoarError(
                f"{path}: {video.id} has the label {video.label}, but the {len(names)} class names are numbered from 0 "
                f"to {len(names) - 1}. {advice}"
            )
    return by_number


def _folder_labels(videos: list[_Entry]) -> dict[str | None, str]:
    """Names for numbered classes, if each has a folder of its own. Numbers alone could differ between two lists."""
    pairs = {(video.label, _parent(video.id)) for video in videos}
    labels = {label for label, _ in pairs}
    folders = {folder for _, folder in pairs}
    paired = "" not in folders and len(pairs) == len(labels) == len(folders)
    return {label: folder for label, folder in pairs if label} if paired else {}


def _find_root(path: Path, sample: list[_Entry], spellings: Callable[[str], dict[str, str]]) -> Path:
    """The list's folder, or the one beside it in which MMAction2's scripts put the videos."""
    suffixed = [path.parent / f"{kind}_{part}" for kind in ("videos", "rawframes") for part in ("train", "val")]
    roots = (path.parent, path.parent / "videos", path.parent / "rawframes", *suffixed)

    def videos_found(root: Path) -> int:
        return sum(Path(_as_on_disk(str(root / video.file), spellings)).exists() for video in sample)

    return max(filter(Path.is_dir, roots), key=videos_found)
