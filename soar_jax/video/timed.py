"""Frames one at a time, each with its time. A file and a live stream look alike in this form."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from soar_jax.video.clock import Clock
from soar_jax.video.footage import Footage
from soar_jax.video.pictures import Geometry, to_picture


class TimedFrame(NamedTuple):
    """A decoded frame, and when it is shown."""

    time: float  # in seconds
    rate: float  # the usual number of frames a second around it
    frame: av.VideoFrame
    geometry: Geometry

    @property
    def end(self) -> float:
        """Returns when the next frame is due."""
        return self.time + 1 / self.rate

    def shrunk(self, short_side: int, scaler: VideoReformatter) -> "TimedFrame":
        """Returns it upright, in square pixels and 4:2:0, with a short side of at most `short_side`."""
        size = self.geometry.shrunk(short_side)
        y, u, v, colours = to_picture(self.frame, self.geometry, size, scaler)
        frame = av.VideoFrame.from_ndarray(np.concatenate([y, u, v], axis=None).reshape(-1, size[1]), "yuv420p")
        frame.colorspace = colours.space
        frame.color_range = ColorRange.JPEG if colours.full_range else ColorRange.MPEG
        return self._replace(frame=frame, geometry=Geometry(size))


def timed_frames(footage: Footage) -> Iterator[TimedFrame]:
    """Yields every frame of an opened video."""
    for number, frame in enumerate(footage.decode(list(range(footage.frames)))):
        yield TimedFrame(footage.clock.time_of(number), footage.rate, frame, footage.geometry)


def as_footage(frames: Sequence[TimedFrame]) -> Footage:
    """Opens consecutive frames of one geometry as a video."""
    clock = Clock.from_times(np.array([frame.time for frame in frames]), frames[0].rate)
    return Footage(clock, frames[0].geometry, lambda numbers: (frames[number].frame for number in numbers))
