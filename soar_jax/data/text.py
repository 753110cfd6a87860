"""Reads text files as editors and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import charset_normalizer

from soar_jax.errors import SoarError

LARGEST_FILE = 2**30  # some ten million rows
_HEADER_WITHIN = 100  # lines


def read_text(path: Path) -> str:
    if path.stat().st_size > LARGEST_FILE:
        raise SoarError(f"{path} is over the limit of 1 GiB for a list of videos.")
    guess = charset_normalizer.from_bytes(
        path.read_bytes(), threshold=9, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if guess is None or "\0" in (text := str(guess)):
        raise SoarError(f"{path} is not a text file. Save it as CSV or plain text, in UTF-8.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    return ((number, line) for number, raw in enumerate(_lines(text), 1) if (line := raw.strip()))


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    return numbered_lines(read_text(path))


def column_name(cell: str) -> str:
    return "_".join(cell.strip("# \t").lower().replace("_", " ").split())


def find_header(text: str, markers: Collection[str]) -> tuple[int, str, list[str]] | None:
    """The line number, separator and column names of the first line that has one of the columns `markers`."""
    for number, line in enumerate(text[:100_000].split("\n")[:_HEADER_WITHIN], 1):
        for separator in ",;\t|":
            names = [column_name(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            if any(name in markers for name in names):
                return number, separator, names
    return None


def table_rows(path: Path, text: str, header: tuple[int, str, list[str]]) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header that are not empty, stripped and as wide as it, with their line numbers."""
    header_line, separator, names = header
    reader = csv.reader(itertools.islice(_lines(text), header_line, None), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells, number = list(map(str.strip, row)), header_line + reader.line_num
            if not any(cells) or (cells[-1][:1].lower() == names[-1][:1] and list(map(column_name, cells)) == names):
                continue
            if any(cells[len(names) :]):
                raise SoarError(
                    f"{path}, line {number} has more cells than the header. Quote text that contains {separator!r}."
                )
            yield number, cells + [""] * (len(names) - len(cells))
    except csv.Error as error:
        raise SoarError(
            f"{path}, line {header_line + reader.line_num}: {error}. Look for an unclosed quote."
        ) from error


def _lines(text: str) -> Iterator[str]:
    """One at a time: a list of millions of lines would double the memory."""
    return (match[0] for match in re.finditer(r".*\n|.+", text))
