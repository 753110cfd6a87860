"""Reads text files as editors and spreadsheets save them."""

import codecs
import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import charset_normalizer

from soar_jax.runtime.errors import SoarError

LARGEST_FILE = 2**30  # some ten million rows
_HEADER_WITHIN = 100  # lines
_FORMAT_WITHIN = 2**15  # bytes
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_END = "\0"  # a last line that no text file has, and that an unclosed quote swallows


def read_text(path: Path) -> str:
    """Reads a text file in any usual encoding, with plain line ends."""
    if path.stat().st_size > LARGEST_FILE:
        raise SoarError(f"{path} is over the limit of 1 GiB for a list of videos.")
    guesses = charset_normalizer.from_bytes(path.read_bytes(), threshold=9, cp_isolation=["utf_8", "utf_16", "cp1252"])
    # The best guess for valid UTF-8 can be Windows-1252, if a few Chinese names stand among much markup.
    in_utf8 = (guess for guess in guesses if guess.encoding == "utf_8" and b"\0" not in guess.raw)
    guess = next(in_utf8, guesses.best())
    if guess is None or "\0" in (text := str(guess)):
        raise SoarError(f"{path} is not a text file. Save it as CSV or plain text, in UTF-8.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_start(path: Path) -> str:
    """Reads enough of a file, and well enough, to tell its format."""
    with path.open("rb") as file:
        start = file.read(_FORMAT_WITHIN)
    encoding = "utf-16" if start.startswith(_UTF16_MARKS) else "utf-8-sig"
    return start.decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")


def is_text(path: Path) -> bool:
    """Tells a list from a video by the start of the file."""
    with path.open("rb") as file:
        start = file.read(4096)
    return bool(start) and (b"\0" not in start or start.startswith(_UTF16_MARKS))


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields the lines that are not blank, stripped, with their numbers."""
    return ((number, line) for number, raw in enumerate(_lines(text), 1) if (line := raw.strip()))


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields a file's lines that are not blank, stripped, with their numbers."""
    return numbered_lines(read_text(path))


def column_name(cell: str) -> str:
    """Reduces the spellings of a column's name to one."""
    return "_".join(cell.strip("# \t").lower().replace("_", " ").split())


def find_header(text: str, markers: Collection[str]) -> tuple[int, str, list[str]] | None:
    """Finds the first row that has one of the columns `markers`: its last line, its separator and its column names."""
    lines = list(itertools.islice(_lines(text[:100_000]), _HEADER_WITHIN))
    for first in range(len(lines)):
        for separator in ",;\t|":
            reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True)  # a name may span lines
            names = [column_name(cell) for cell in next(reader)]
            if any(name in markers for name in names):
                return first + reader.line_num, separator, names
    return None


def table_rows(path: Path, text: str, header: tuple[int, str, list[str]]) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows below the header that are not empty, stripped and as wide as it, with their first lines."""
    header_line, separator, names = header
    lines = itertools.chain(itertools.islice(_lines(text), header_line, None), [_END])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    next_line = header_line + 1
    try:
        for row in reader:
            number = next_line
            next_line = header_line + reader.line_num + 1
            if row == [_END]:
                return
            if row and row[-1].endswith(_END):
                raise SoarError(f"{path}, line {number} has an unclosed quote. Close or remove it.")
            cells = list(map(str.strip, row))
            if not any(cells) or _repeats_header(cells, names):
                continue
            if any(cells[len(names) :]):
                raise SoarError(
                    f"{path}, line {number} has more cells than the header. Quote text that contains {separator!r}."
                )
            yield number, cells + [""] * (len(names) - len(cells))
    except csv.Error as error:
        raise SoarError(f"{path}, line {next_line}: {error}. Look for an unclosed quote.") from error


def _repeats_header(cells: list[str], names: list[str]) -> bool:
    """The first test is only a quick way past the other, for tables of millions of rows."""
    return cells[-1][:1].lower() == names[-1][:1] and list(map(column_name, cells)) == names


def _lines(text: str) -> Iterator[str]:
    """One at a time: a list of millions of lines would double the memory."""
    return (match[0] for match in re.finditer(r".*\n|.+", text))
