"""ELAN's tab-delimited export, of one file or several: a row for each annotation, or a column for each tier."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from soar_jax.runtime.errors import SoarError
from soar_jax.sources.annotations.elan_columns import TIMECODE, Columns, columns_of_header, columns_of_rows, seconds
from soar_jax.sources.annotations.locating import paths_in
from soar_jax.sources.annotations.marks import Mark
from soar_jax.sources.folders import is_video_file
from soar_jax.sources.lists import PATH_COLUMNS
from soar_jax.sources.text import find_header

_MEDIA_LINE = re.compile(r'"?#(.+) -- offset: (-?\d+)')
_EAF_LINE = re.compile(r'"?#?([^\t",;]+)\.eaf"?[\t,;]*')
_ROWS_TRIED = 20
_LONGEST_LINE = 100_000  # characters


def is_elan_text(start: str) -> bool:
    """Tells the export from a table or a list, by the start of its text."""
    return _layout(start) is not None


def read_elan_text(path: Path, text: str) -> Iterator[Mark]:
    """Yields the annotations. Their video is the one that the export names, or is named like the .eaf or the export."""
    layout = _layout(text)
    if layout is None:
        raise SoarError(f"{path} is not a file of annotations. Narrow the pattern, so that it leaves the file out.")
    separator, columns, first_line = layout
    if columns.unit == TIMECODE:
        raise SoarError(f"{path} has its times only as hh:mm:ss:ff. Export it from ELAN with ss.msec too.")
    names: tuple[str, ...] = (path.stem,)
    linked: tuple[str, ...] = ()
    after_rows = False
    for number, line in enumerate(text.split("\n"), 1):
        place = f"{path}, line {number}"
        if _is_note(line) and after_rows:  # the next file's part begins
            names = (path.stem,)
            linked = ()
            after_rows = False
        if media := _MEDIA_LINE.match(line):
            linked = linked or _linked_video(place, *media.groups())
        elif title := _EAF_LINE.fullmatch(line):
            names = paths_in(title[1]) or names
        elif number >= first_line and any(cells := _cells(line, separator)):
            if header := columns_of_header(cells):
                columns = header
                continue
            after_rows = True
            file = next((cell for cell in reversed(cells) if cell.endswith(".eaf") or is_video_file(cell)), "")
            video = linked or paths_in(file.removesuffix(".eaf")) or names
            yield from _row_marks(Mark(path, f"line {number}", video, ""), cells, columns)


def _layout(text: str) -> tuple[str, Columns, int] | None:
    """The separator, the columns and the line at which they begin, or None for any other kind of text."""
    lines = enumerate(text[:_LONGEST_LINE].split("\n"), 1)
    filled = ((number, line) for number, line in lines if line.strip('\t,;" ') and not _is_note(line))
    sample = dict(itertools.islice(filled, _ROWS_TRIED))
    has_header = find_header(text, PATH_COLUMNS) is not None  # unless it is an annotation that reads "video"
    for separator in "\t;,":
        rows = {number: _cells(line, separator) for number, line in sample.items()}
        for number, cells in rows.items():
            if columns := columns_of_header(cells):
                return separator, columns, number
        table = list(rows.values())
        if any(map(_lists_a_video, table)) or (has_header and not columns_of_rows(table[:1])):
            continue
        if columns := columns_of_rows(table):
            return separator, columns, 1
    return None


def _lists_a_video(cells: list[str]) -> bool:
    """Whether a row names a video file, or is MMAction2's `FOLDER FRAMES LABEL` for a numbered folder."""
    return any(map(is_video_file, cells)) or (len(cells) == 3 and all(map(str.isdecimal, cells)))


def _is_note(line: str) -> bool:
    """Whether a line only names a medium or an .eaf file."""
    return bool(_MEDIA_LINE.match(line) or _EAF_LINE.fullmatch(line))


def _cells(line: str, separator: str) -> list[str]:
    """Each line is read alone, because ELAN leaves the quotes in an annotation as they are."""
    row = next(csv.reader([line[:_LONGEST_LINE]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def _linked_video(place: str, address: str, offset: str) -> tuple[str, ...]:
    if not is_video_file(address):
        return ()
    if offset.strip("0"):
        raise SoarError(
            f"{place}: the video has an offset of {offset} ms, and the export does not say whether its times include "
            "that. Use the .eaf file instead."
        )
    return paths_in(address)


def _row_marks(row: Mark, cells: list[str], columns: Columns) -> Iterator[Mark]:
    by_column = dict(enumerate(cells))
    begin, end = (seconds(by_column.get(column, ""), columns.unit) for column in (columns.begin, columns.end))
    if begin is None or end is None:
        raise SoarError(
            f"{row.place} needs times as {columns.unit} in columns {columns.begin + 1} and {columns.end + 1}, as a "
            "row of ELAN's export. Mend or remove it. If this is a table of your own, give it a column 'path'."
        )
    if columns.end_is_duration:
        end = round(begin + end, 6)
    if end < begin:
        raise SoarError(f"{row.place} ends before it begins. Export it from ELAN with both the begin and the end time.")
    for column, heading in columns.values.items():
        label = by_column.get(column, "")
        tier = heading if columns.tier is None else by_column.get(columns.tier, "")
        if label or not heading:  # under a tier's heading, an empty cell is no annotation
            yield row._replace(label=label, start=begin, end=end, tier=tier)
