"""Measures, five times a second and cheaply, whether anything moves."""

import math
from typing import NamedTuple

import numpy as np
from av.video.reformatter import VideoReformatter

from soar_jax.data.motion.motion_map import IDLE_BELOW, map_size, step_activity
from soar_jax.video.pictures import to_picture
from soar_jax.video.timed import TimedFrame

_STEP = 0.2  # seconds, as between the frames that tell whether a clip is still
TOLERANCE = 0.004  # seconds: containers round times, and that must change no decision


class Step(NamedTuple):
    """The time between two frames that were compared."""

    start: float
    end: float
    activity: float

    @property
    def moves(self) -> bool:
        """Tells whether more changed than grain, light and the camera explain."""
        return self.activity >= IDLE_BELOW


class MotionGate:
    """Follows one unbroken run of frames."""

    def __init__(self, first: TimedFrame) -> None:
        height, width = map_size(*first.geometry.with_short_side(1000))
        self._size = height + height % 2, width + width % 2
        self._scaler = VideoReformatter()
        self._origin = first.time
        self._time = first.time
        self._grey = self._grey_of(first)

    def push(self, frame: TimedFrame) -> Step | None:
        """Takes the next frame, and returns a step if that frame ends one."""
        if self._step_number(frame.time) == self._step_number(self._time):
            return None
        grey = self._grey_of(frame)
        step = Step(self._time, frame.time, step_activity(self._grey, grey))
        self._time = frame.time
        self._grey = grey
        return step

    def _step_number(self, time: float) -> int:
        return math.floor((time - self._origin + TOLERANCE) / _STEP)

    def _grey_of(self, frame: TimedFrame) -> np.ndarray:
        return to_picture(frame.frame, frame.geometry, self._size, self._scaler).y
