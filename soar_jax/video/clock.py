"""A video's own time line. Restarts and pauses of a recorder's clock are mended here, and nowhere else.

Times that are reported, or given as the ends of a stretch, are those that a player shows: a restarted clock runs on,
and a pause lasts as long as it did. Frames are chosen with the pauses closed, as nothing was recorded in them.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

USUAL_RATE = 25.0  # for frames that have no clock; it is FFmpeg's assumption
_SHORTEST_PAUSE, _USUAL_GAPS_IN_A_PAUSE = 1.0, 5  # a pause is longer than both, the first in seconds
_STEADY_WITHIN = 0.25  # of a frame: containers round times, and cameras jitter
_ROUNDING = 1e-3  # of a frame, so that a frame rate's last digits choose no other frames
_STAMP_ERROR = 1e-3  # Matroska rounds times to milliseconds


@dataclasses.dataclass(frozen=True, eq=False)
class Clock:
    """When each frame is shown. A tick is 1 / `rate` of recorded time, so a video has as many ticks as frames."""

    frames: int
    rate: float  # the mean number of frames a second, without the pauses
    origin: float = 0.0  # the first frame's time; above 0 in a part of a video
    times: np.ndarray | None = None  # [frames]: seconds from the first frame, or None at a steady rate
    ticks: np.ndarray | None = None  # [frames]: the same in ticks and without pauses, or None if those are even

    @classmethod
    def from_times(cls, times: np.ndarray, lone_rate: float = USUAL_RATE) -> "Clock":
        """Makes the clock of frames that are shown at ascending `times`. A single frame gets the `lone_rate`."""
        origin = float(times[0])
        count = len(times)
        if times[-1] == origin:
            return cls(count, lone_rate, origin)
        gaps = np.diff(times)
        usual_gap = np.quantile(gaps[gaps > 0], 0.5, method="lower")
        pauses = is_pause(gaps, usual_gap)
        paused = np.r_[0, np.cumsum(np.where(pauses, gaps - usual_gap, 0))]
        recorded = times - origin - paused
        rate = float((count - 1) / recorded[-1])
        is_even = np.abs(recorded * rate - np.arange(count)).max() < _STEADY_WITHIN
        if is_even and not pauses.any():
            return cls(count, rate, origin)
        return cls(count, rate, origin, times - origin, None if is_even else recorded * rate)

    def frames_at(self, ticks: np.ndarray) -> np.ndarray:
        """Returns the numbers of the frames that are on show at some ticks. Past its end, a video loops."""
        ticks = (ticks + _ROUNDING) % self.frames
        if self.ticks is None:
            return ticks.astype(int)
        return np.searchsorted(self.ticks, ticks + _STEADY_WITHIN, "right") - 1

    def recorded_at(self, frames: np.ndarray) -> np.ndarray:
        """Returns how many seconds were recorded before some frames, without the pauses."""
        return (frames if self.ticks is None else self.ticks[frames]) / self.rate

    def time_of(self, frame: int) -> float:
        """Returns when a frame starts, in seconds. The frame after the last starts when the video ends."""
        if self.times is None:
            return self.origin + frame / self.rate
        last = self.frames - 1
        return self.origin + float(self.times[min(frame, last)]) + (frame > last) / self.rate

    def first_frame_from(self, seconds: float) -> int:
        """Returns the first frame that starts at that time or later, or the number of frames if none does."""
        elapsed = seconds - self.origin - _STAMP_ERROR
        if self.times is None:
            return int(np.clip(np.ceil(elapsed * self.rate), 0, self.frames))
        return int(np.searchsorted(self.times, elapsed))

    def part(self, first: int, stop: int) -> "Clock":
        """Returns the clock of the frames from `first` up to `stop`."""
        if self.times is None:
            return Clock(stop - first, self.rate, self.time_of(first))
        return Clock.from_times(self.origin + self.times[first:stop], self.rate)


def is_pause(gaps: Any, usual_gap: float) -> Any:
    """Tells whether the seconds between two frames, or each of an array of them, mean that nothing was recorded."""
    return gaps > max(_SHORTEST_PAUSE, _USUAL_GAPS_IN_A_PAUSE * usual_gap)


def continuous_stamps(shown_at: Sequence[int], decoded_at: Sequence[int | None]) -> np.ndarray:
    """Sorts packets' time stamps into the order of showing, and lets them run on wherever the clock restarts.

    Both arguments are in the file's order. Showing times go back and forth, but decoding times fall only at a restart.
    """
    decoded = np.array(decoded_at, float)  # a missing one becomes NaN, which is never less
    restarts = np.flatnonzero(np.diff(decoded) < 0) + 1
    runs = [np.sort(run) for run in np.split(np.array(shown_at, np.int64), restarts)]
    gaps = np.concatenate([np.diff(run) for run in runs])
    usual_gap = int(np.median(gaps)) if len(gaps) else 0
    for number in range(1, len(runs)):
        runs[number] += runs[number - 1][-1] + usual_gap - runs[number][0]
    return np.concatenate(runs)
