"""The record that every source yields, and what its media must be able to do."""

import abc
import math
from collections.abc import Hashable
from typing import NamedTuple

from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.video.footage import Footage

WHOLE = (0.0, math.inf)  # the stretch of a video that is not cut


class Origin(NamedTuple):
    """Which stretch of which content a video shows. It survives copying, renaming and packing."""

    digest: int
    start: float = 0.0
    end: float = math.inf


class Media(abc.ABC):
    """Where a video's frames come from: a file, a record of a data set, noise, or two other videos."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """Returns what to call it in a message."""

    @abc.abstractmethod
    def open(self) -> Footage:
        """Opens it for decoding, or raises `UnreadableVideoError`."""

    @abc.abstractmethod
    def digest(self) -> int:
        """Returns a number, never 0, that changes with its content."""

    @property
    def stretch(self) -> tuple[float, float]:
        """Returns where in that content it starts and ends, in seconds."""
        return WHOLE

    @property
    def recording(self) -> Hashable:
        """Returns a value that all stretches of one file have in common."""
        return self

    def version(self) -> int:
        """Returns a number that is quick to get and changes with every write, or 0 if there is none."""
        return 0

    def origin(self, digest: int) -> Origin:
        """Returns what it shows, given its digest."""
        return Origin(digest, *self.stretch)

    def open_whole(self) -> Footage:
        """Opens it, and refuses it if it is cut short."""
        if (footage := self.open()).truncated:
            raise UnreadableVideoError(self.name, "it is cut short")
        return footage

    def examine(self, every_frame: bool) -> int:
        """Makes sure that it is sound, and returns its digest. Opening decodes one frame, and reads all packets."""
        footage = self.open_whole()
        for number, frame in enumerate(footage.decode(list(range(footage.frames))) if every_frame else ()):
            if frame.is_corrupt:
                raise UnreadableVideoError(self.name, f"it is damaged at frame {number}")
        return self.digest()


class Video(NamedTuple):
    """One example of a data set."""

    id: str  # unique within its source, and the same wherever the source is mounted
    media: Media
    label: str | None = None  # the class's name
    group: str | None = None  # videos of one group were cut from one recording
    scene: str | None = None  # where the source knows it

    @property
    def location(self) -> str:
        """Returns what to call it in a message. The id of a stretch has its times."""
        return self.media.name if self.media.stretch == WHOLE else self.id

    @property
    def recording_id(self) -> str:
        """Returns its id without the times of a stretch."""
        return self.id if self.media.stretch == WHOLE else self.id.rpartition("@")[0]
