"""The frames that have arrived and wait for the model."""

import collections
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from soar_jax.video.timed import TimedFrame

_LONGEST = 8.0  # seconds of video
_MOST_PIXELS = 350e6  # some 500 MB
_LIVE_PACE = 0.8  # the least time that a second of live video takes to arrive


class _Waiting(NamedTuple):
    frame: TimedFrame | None  # None marks a break
    arrived: float
    was_held_up: bool


class Backlog:
    """Hands frames from one thread to another, in bounded memory.

    When it is full, a source that comes at a camera's pace loses the waiting frames. A faster one is a recording,
    which can wait and loses nothing.
    """

    def __init__(self) -> None:
        self._waiting = collections.deque[_Waiting]()
        self._changed = threading.Condition()
        self._is_closed = False

    def put(self, frame: TimedFrame | None) -> float:
        """Adds a frame, or None for a break. Returns the seconds of video that were dropped to make room."""
        with self._changed:
            dropped = 0.0
            was_held_up = False
            if frame and self._is_full(frame):
                if self._is_live(frame):
                    dropped = self._seconds_before(frame)
                    self._waiting.clear()
                    self._waiting.append(_Waiting(None, time.monotonic(), False))
                else:
                    was_held_up = True
                    self._changed.wait_for(lambda: self._is_closed or not self._is_full(frame))
            if not self._is_closed:
                self._waiting.append(_Waiting(frame, time.monotonic(), was_held_up))
                self._changed.notify_all()
            return dropped

    def close(self) -> None:
        """Takes no more frames. Those that wait are still given out."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def __iter__(self) -> Iterator[TimedFrame | None]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if not self._waiting:
                    return
                frame = self._waiting.popleft().frame
                self._changed.notify_all()
            yield frame

    def _seconds_before(self, frame: TimedFrame) -> float:
        """How much video waits. A pause or an outage holds none."""
        oldest = next((each.frame for each in self._waiting if each.frame), frame)
        return min(frame.time - oldest.time, len(self._waiting) / frame.rate)

    def _is_full(self, frame: TimedFrame) -> bool:
        pixels = len(self._waiting) * frame.frame.width * frame.frame.height
        return self._seconds_before(frame) > _LONGEST or pixels > _MOST_PIXELS

    def _is_live(self, frame: TimedFrame) -> bool:
        took = time.monotonic() - self._waiting[0].arrived
        return took > _LIVE_PACE * self._seconds_before(frame) and not any(each.was_held_up for each in self._waiting)
