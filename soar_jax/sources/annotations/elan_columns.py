"""Works out which columns of ELAN's text export hold what, from its header or else from its rows.

The times are the begin, the end and perhaps the duration, each in the same one to four units.
"""

import itertools
import re
from typing import NamedTuple

TIMECODE = "timecode"  # hh:mm:ss:ff, which is too coarse to use
# In the order of ELAN's columns, and as its headers call them.
_UNITS = {
    "hh:mm:ss.ms": re.compile(r"(?:\d{1,3}:)?\d\d?:\d\d(?:[.,]\d+)?"),
    "ss.msec": re.compile(r"\d{1,9}(?:[.,]\d+)?"),
    "msec": re.compile(r"\d{1,12}"),
    TIMECODE: re.compile(r"\d+:\d\d:\d\d[:;]\d\d"),
}
_TIME_HEADING = re.compile(r"(.+) - (hh:mm:ss\.ms|ss\.msec|msec|(?:hh:mm:ss:ff|pal|ntsc).*)")
_NOT_TIERS = ("", "file", "file path", "tier", "participant")
_AGREE_WITHIN = 0.0015  # seconds


class Columns(NamedTuple):
    """Where a row has its times and its annotations."""

    unit: str
    begin: int
    end: int
    values: dict[int, str]  # the columns of annotations, with their tiers if a header names those
    tier: int | None = None  # the column that names each row's tier
    end_is_duration: bool = False


def seconds(cell: str, unit: str) -> float | None:
    """Reads a time, or returns None if the cell is not one in that unit."""
    if not _UNITS[unit].fullmatch(cell):
        return None
    if unit == "msec":
        return int(cell) / 1000
    parts = re.split("[:;]", cell.replace(",", "."))[:3]
    return round(sum(float(part) * 60**power for power, part in enumerate(reversed(parts))), 6)


def columns_of_header(cells: list[str]) -> Columns | None:
    """Reads a header in any of ELAN's languages, or returns None if the row is not one."""
    names = [" ".join(cell.lower().split()) for cell in cells]
    times = {column: match for column, name in enumerate(names) if (match := _TIME_HEADING.fullmatch(name))}
    if not times:
        return None
    unit = next((unit for unit in _UNITS if any(match[2] == unit for match in times.values())), TIMECODE)
    in_unit = [column for column, match in times.items() if unit in (match[2], TIMECODE)]
    if len(in_unit) < 2:
        return None
    english = {times[column][1]: column for column in in_unit}  # a spreadsheet may have moved them
    begin = english.get("begin time", in_unit[0])
    end = english.get("end time", english.get("duration", in_unit[1]))
    values = {
        column: cells[column] for column, name in enumerate(names) if column not in times and name not in _NOT_TIERS
    }
    tier = names.index("tier") if "tier" in names else None
    return Columns(unit, begin, end, values, tier, end == english.get("duration"))


def columns_of_rows(rows: list[list[str]]) -> Columns | None:
    """Finds the layout that fits most rows: the tier and the participant if they are there, times, and the annotation.

    Of layouts that fit equally, the one with the most times wins. Whole numbers alone are milliseconds.
    """
    choices = [units for count in range(1, 5) for units in itertools.combinations(_UNITS, count)]

    def merit(layout: tuple[int, tuple[str, ...], int]) -> tuple[int, int, int, bool]:
        first, units, times = layout
        fitting = sum(_fits(row[first:], units, times) for row in rows)
        return fitting, len(units) * times, first, units[0] == "msec"

    best = max(itertools.product((0, 1, 2), choices, (2, 3)), key=merit)
    if merit(best)[0] == 0:
        return None
    first, units, times = best
    return Columns(units[0], first, first + len(units), {first + times * len(units): ""}, 0 if first else None)


def _fits(cells: list[str], units: tuple[str, ...], times: int) -> bool:
    """Whether a row starts with that many times, on which all units agree, and goes on to an annotation."""
    if len(cells) <= times * len(units):
        return False
    readings = []
    for first, unit in enumerate(units):
        reading = [seconds(cell, unit) for cell in cells[first :: len(units)][:times]]
        if None in reading:
            return False
        if unit != TIMECODE:
            readings.append([time or 0.0 for time in reading])
    if not readings:
        return True
    begin, end, *duration = readings[0]
    errors = [time - other for reading in readings for time, other in zip(reading, readings[0], strict=True)]
    errors += [end - begin - time for time in duration]
    return begin <= end and max(map(abs, errors)) < _AGREE_WITHIN
