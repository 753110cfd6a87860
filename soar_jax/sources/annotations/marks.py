"""What the reader of every format yields, and the options that it is given."""

import math
from pathlib import Path
from typing import NamedTuple


class Mark(NamedTuple):
    """One annotation as its file has it, before its video is found."""

    file: Path
    key: str  # where it stands in the file, such as "line 3" or "track 7"
    names: tuple[str, ...]  # the paths that its video may have, the likeliest first
    label: str
    start: float = 0.0
    end: float = math.inf  # excluded
    in_frames: bool = False  # whether the two count the video's frames from 0, and not seconds
    tier: str = ""
    subset: str = ""

    @property
    def place(self) -> str:
        """Returns what to call it in a message."""
        return f"{self.file}, {self.key}"


class Choices(NamedTuple):
    """The options of a source that settle what its files leave open. Each is empty if it is not given."""

    tier: str = ""
    subset: str = ""
    annotator: str = ""
    fps: str = ""


def listed(option: str) -> list[str]:
    """Splits an option such as `left,right`. The whole comes first, since a name may have a comma of its own."""
    return [option, *(name.strip() for name in option.split(","))] if option else []
