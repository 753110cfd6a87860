"""All that the commands print. Names come from people's files, so control codes in them are shown, not obeyed."""

import re
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

# The C0 and C1 codes but for tab and newline, and the marks that reverse the direction of text.
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spells out the characters that a terminal would take for commands."""
    return _CONTROL_CODE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: object = "") -> None:
    """Prints a result or a step of the work, above any progress bar."""
    tqdm.write(printable(str(text)), file=sys.stdout)


def warn(text: object) -> None:
    """Prints a fault or a warning on stderr, above any progress bar."""
    tqdm.write(printable(str(text)), file=sys.stderr)


def progress(items: Iterable[Any] | None = None, shown: bool = True, **layout: Any) -> tqdm:
    """Makes a progress bar that appears in a terminal or a notebook, and not in a log file."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(items, disable=not (shown and is_watched), **layout)
