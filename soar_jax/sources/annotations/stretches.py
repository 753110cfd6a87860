"""Stretches of a video: what they are called, and when numbered frames are shown."""

import functools
import math
from collections.abc import Callable

from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.video.clock import USUAL_RATE, Clock
from soar_jax.video.files import File
from soar_jax.video.media import WHOLE

_DIGITS = 6  # of a second: far finer than frames, and free of the noise in a measured frame rate


def stretch_id(file: str, start: float, end: float) -> str:
    """Returns the id of a file's stretch, whose ends are in seconds."""
    return file if (start, end) == WHOLE else f"{file}@{start:.10g}-{end:.10g}"


class FrameTimes:
    """Turns frame numbers into seconds by each video's own clock, and opens each video once."""

    def __init__(self) -> None:
        self._clock: Callable[[str], Clock | None] = functools.cache(_clock)

    def seconds(self, path: str, first: float, stop: float) -> tuple[float, float]:
        """Returns the stretch from frame `first` up to `stop`, or raises ValueError if the video ends before it."""
        clock = self._clock(path)
        if clock is None:
            # Any times will do: the video is counted and reported as unreadable wherever it is used.
            return first / USUAL_RATE, stop / USUAL_RATE
        if first >= clock.frames:
            raise ValueError(
                f"it starts after the end of {path}, which has {clock.frames} frames. "
                "Make sure that the frames were counted in this video, at its own rate."
            )
        start = clock.time_of(int(first))
        end = stop if stop == math.inf else clock.time_of(min(int(stop), clock.frames))
        return round(start, _DIGITS), round(end, _DIGITS)


def _clock(path: str) -> Clock | None:
    try:
        return File(path).open_whole().clock
    except UnreadableVideoError:
        return None
