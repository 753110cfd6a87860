"""Cuts frames, as they come, into the windows that a model must look at. It never looks ahead.

A stretch of motion that is about as long as a clip becomes one window, which falls on it as a trimmed clip would. A
longer one is covered by windows that overlap by half.
"""

import collections
import dataclasses
import enum
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from av.video.reformatter import VideoReformatter

from soar_jax.data.viewing import WindowViewer
from soar_jax.inference.events.gate import TOLERANCE, MotionGate, Step
from soar_jax.video.clock import is_pause
from soar_jax.video.footage import Footage
from soar_jax.video.timed import TimedFrame, as_footage

# In seconds.
_QUIET = 0.8  # without motion, a stretch is over
LEAD = 0.3  # is shown before and after a stretch, as trimmed clips have some
_GLIMPSE = 1.2  # into a stretch, a stream gets a first answer
_STILL_WINDOW = 1.0
_BETWEEN_STILL_WINDOWS = 30.0

_LONGEST_WHOLE = 1.5  # windows: a stretch up to this long is judged in one piece
_FEWEST_MOVING_STEPS = 2  # one jump alone is a cut or a key frame


class Attention(enum.Enum):
    """What a model has to see."""

    MOTION = enum.auto()
    STILLS_TOO = enum.auto()  # it has a motionless class
    EVERYTHING = enum.auto()  # it cannot tell that nothing happens


class Kind(enum.Enum):
    """What a mark stands for."""

    GLIMPSE = enum.auto()  # the beginning of a stretch, for a first answer
    WINDOW = enum.auto()
    STOP = enum.auto()  # the end of a stretch


class Mark(NamedTuple):
    """A window's place, or the end of a stretch."""

    kind: Kind
    time: float  # where the stretch ends, or where the window's answer begins if it differs from the one before
    at: float  # how much of the video had been seen


class Cut(NamedTuple):
    """A mark, and its frames if it is a window or a glimpse."""

    mark: Mark
    footage: Footage | None = None


@dataclasses.dataclass
class _Stretch:
    start: float
    end: float  # of the last motion so far
    moving_steps: int = 0
    is_glimpsed: bool = False
    covered: float | None = None  # the end of its last sliding window


def cut_windows(frames: Iterable[TimedFrame | None], viewer: WindowViewer, attention: Attention) -> Iterator[Cut]:
    """Yields windows and stops in order. None among the frames, or a pause in their times, ends any stretch."""
    cutter = None
    for frame in frames:
        if cutter and (frame is None or is_pause(frame.time - cutter.last.time, 1 / frame.rate)):
            yield from cutter.finish()
            cutter = None
        if cutter and frame:
            yield from cutter.push(frame)
        elif frame:
            cutter = _Cutter(frame, viewer, attention)
    if cutter:
        yield from cutter.finish()


class _Cutter:
    """Cuts one unbroken run of frames, and keeps only those that a window may still need."""

    def __init__(self, first: TimedFrame, viewer: WindowViewer, attention: Attention) -> None:
        self._attention = attention
        self._short_side = viewer.short_side
        self._window = max(viewer.window_seconds(first.rate), 2 / first.rate)
        self._gate = MotionGate(first)
        self._scaler = VideoReformatter()
        self._frames = collections.deque([first])
        self._steps = collections.deque[Step]()
        self._stretch = _Stretch(first.time, first.time) if attention is Attention.EVERYTHING else None
        self._still_since = first.time
        self._still_seen_at: float | None = None

    @property
    def last(self) -> TimedFrame:
        return self._frames[-1]

    def push(self, frame: TimedFrame) -> Iterator[Cut]:
        step = self._gate.push(frame)
        # Most idle frames are never looked at, so shrinking them would be wasted.
        self._frames.append(frame.shrunk(self._short_side, self._scaler) if self._stretch else frame)
        if step is None:
            return
        self._steps.append(step)
        if step.moves or self._attention is Attention.EVERYTHING:
            self._stretch = self._stretch or _Stretch(step.start, step.end)
            self._stretch.end = step.end
            self._stretch.moving_steps += 1
        if self._stretch and step.end - self._stretch.end > _QUIET - TOLERANCE:
            yield from self._close(self._stretch)
        elif self._stretch and self._is_action(self._stretch):
            yield from self._follow(self._stretch)
        elif not self._stretch and self._attention is Attention.STILLS_TOO:
            yield from self._look_at_stillness()
        self._forget()

    def finish(self) -> Iterator[Cut]:
        if stretch := self._stretch:
            if not self._steps or stretch.end == self._steps[-1].end:
                stretch.end = self.last.end
            yield from self._close(stretch)
        yield from self._end_stillness(self.last.end)

    def _is_action(self, stretch: _Stretch) -> bool:
        return stretch.moving_steps >= _FEWEST_MOVING_STEPS or self._attention is Attention.EVERYTHING

    def _follow(self, stretch: _Stretch) -> Iterator[Cut]:
        yield from self._end_stillness(stretch.start)
        has_glimpse = self.last.time - stretch.start > _GLIMPSE - TOLERANCE
        if has_glimpse and not stretch.is_glimpsed and stretch.covered is None:
            stretch.is_glimpsed = True
            yield self._cut(Kind.GLIMPSE, stretch.start, stretch.start - LEAD, self.last.end)
        if self._is_long(stretch):
            while (end := self._next_window_end(stretch)) < stretch.end + TOLERANCE:
                yield self._slide(stretch, end)

    def _close(self, stretch: _Stretch) -> Iterator[Cut]:
        self._stretch = None
        if not self._is_action(stretch):
            return
        yield from self._end_stillness(stretch.start)
        if stretch.covered is None:
            yield self._cut(Kind.WINDOW, stretch.start, stretch.start - LEAD, stretch.end + LEAD)
        elif stretch.end - stretch.covered > self._window / 4 + TOLERANCE:
            yield self._slide(stretch, stretch.end)
        yield Cut(Mark(Kind.STOP, stretch.end, self.last.end))
        self._still_since = stretch.end

    def _is_long(self, stretch: _Stretch) -> bool:
        return stretch.end - stretch.start > _LONGEST_WHOLE * self._window + TOLERANCE

    def _next_window_end(self, stretch: _Stretch) -> float:
        return stretch.start + self._window if stretch.covered is None else stretch.covered + self._window / 2

    def _slide(self, stretch: _Stretch, end: float) -> Cut:
        start = end - self._window
        if stretch.covered is None:
            boundary = stretch.start
        else:  # an answer changes somewhere between the middles of two windows
            boundary = self._quietest(stretch.covered - self._window / 2, end - self._window / 2)
        stretch.covered = end
        return self._cut(Kind.WINDOW, boundary, start, end)

    def _quietest(self, earliest: float, latest: float) -> float:
        """The time in that range at which least moves, since one action tends to stop before the next starts."""
        middle = (earliest + latest) / 2
        steps = [step for step in self._steps if earliest + TOLERANCE < step.end < latest + TOLERANCE]
        quietest = min(steps, key=lambda step: (step.activity, round(abs(step.end - middle), 2)), default=None)
        return quietest.end if quietest else middle

    def _look_at_stillness(self) -> Iterator[Cut]:
        now = self.last.time
        seen = self._still_seen_at
        due = self._still_since + _STILL_WINDOW if seen is None else seen + _BETWEEN_STILL_WINDOWS
        if now > due - TOLERANCE:
            self._still_seen_at = now
            yield self._cut(Kind.WINDOW, self._still_since if seen is None else now, now - _STILL_WINDOW, self.last.end)

    def _end_stillness(self, end: float) -> Iterator[Cut]:
        if self._still_seen_at is not None:
            self._still_seen_at = None
            yield Cut(Mark(Kind.STOP, end, self.last.end))

    def _cut(self, kind: Kind, time: float, start: float, end: float) -> Cut:
        inside = [frame for frame in self._frames if start - TOLERANCE < frame.time < end - TOLERANCE] or [self.last]
        frames = [frame.shrunk(self._short_side, self._scaler) for frame in inside]
        return Cut(Mark(kind, time, self.last.end), as_footage(frames))

    def _forget(self) -> None:
        if self._stretch is None:
            needed = self.last.time - (_STILL_WINDOW if self._attention is Attention.STILLS_TOO else LEAD)
        elif self._stretch.covered is None:
            needed = self._stretch.start - LEAD
        else:
            needed = self._stretch.covered - self._window
        while self._frames[0].time < needed - TOLERANCE:
            self._frames.popleft()
        while self._steps[0].end < needed - TOLERANCE:
            self._steps.popleft()
