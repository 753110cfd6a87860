"""An opened video, whatever it was opened from."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.video.clock import USUAL_RATE, Clock
from soar_jax.video.colour import colour_matrix, to_rgb
from soar_jax.video.containers import reporting_damage
from soar_jax.video.images import decode_image
from soar_jax.video.pictures import Geometry, Picture, Size, geometry_of, to_picture


@dataclasses.dataclass(frozen=True)
class Footage:
    """An opened video: its clock, its shape, and the way to its frames."""

    clock: Clock
    geometry: Geometry
    decode: Callable[[list[int]], Iterator[av.VideoFrame]]  # takes distinct, ascending frame numbers
    truncated: bool = False
    has_own_size: ClassVar[bool] = True  # noise has none: it is drawn at any size, and resampling would smooth it

    @property
    def frames(self) -> int:
        """Returns the number of frames."""
        return self.clock.frames

    @property
    def rate(self) -> float:
        """Returns the mean number of frames a second."""
        return self.clock.rate

    def part(self, first: int, stop: int) -> "Footage":
        """Returns the frames from `first` up to `stop` as a video of their own."""

        def decode(numbers: list[int]) -> Iterator[av.VideoFrame]:
            return self.decode([first + number for number in numbers])

        return Footage(self.clock.part(first, stop), self.geometry, decode, self.truncated and stop == self.frames)

    def at_steady_rate(self) -> "Footage":
        """Returns the video without its pauses, and with frames repeated or dropped so that each lasts one tick."""

        def decode(ticks: list[int]) -> Iterator[av.VideoFrame]:
            return self.decode_repeating(self.clock.frames_at(np.array(ticks)))

        if self.clock.times is None:
            return self
        return Footage(Clock(self.frames, self.rate), self.geometry, decode, self.truncated)

    def decode_repeating(self, numbers: np.ndarray) -> Iterator[av.VideoFrame]:
        """Yields the frames with some ascending `numbers`, which may repeat."""
        distinct, repeats = np.unique(numbers, return_counts=True)
        for frame, count in zip(self.decode(distinct.tolist()), repeats, strict=True):
            yield from [frame] * count

    def read(self, numbers: Sequence[int]) -> np.ndarray:
        """Returns frames as upright uint8 RGB [N, H, W, 3] at the stored size. Numbers may repeat, in any order."""
        frames = np.empty((len(numbers), *self.geometry.size, 3), np.uint8)
        for number, frame in self.rgb(numbers):
            frames[np.equal(numbers, number)] = frame.round()
        return frames

    def pictures(self, numbers: Iterable[int], size: Size | None = None) -> Iterator[tuple[int, Picture]]:
        """Yields each distinct frame of `numbers` with its number, in ascending order. `to_picture` explains `size`."""
        wanted = sorted(set(numbers))
        scaler = VideoReformatter()
        for number, frame in zip(wanted, self.decode(wanted), strict=True):
            yield number, to_picture(frame, self.geometry, size, scaler)

    def rgb(self, numbers: Iterable[int], size: Size | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Yields what `pictures` does, as float RGB [H, W, 3]."""
        for number, (y, u, v, colours) in self.pictures(numbers, size):
            u, v = (plane.repeat(len(y) // len(u), 0).repeat(y.shape[1] // u.shape[1], 1) for plane in (u, v))
            yield number, to_rgb(y, u, v, colour_matrix(colours))

    def rgb_bytes(self, numbers: Iterable[int], size: Size) -> Iterator[tuple[int, np.ndarray]]:
        """Yields the same as uint8, which is several times as fast."""
        for number, (y, u, v, colours) in self.pictures(numbers, size):
            u, v = (cv2.resize(np.ascontiguousarray(x), size[::-1], interpolation=cv2.INTER_NEAREST) for x in (u, v))
            yield number, cv2.transform(np.dstack([y, u, v]), colour_matrix(colours).T.copy())


def array_footage(frames: np.ndarray, rate: float) -> Footage:
    """Opens uint8 RGB frames [N, H, W, 3] as a video."""
    if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[-1] != 3 or not frames.size:
        raise SoarError(f"Frames must be uint8 RGB of the shape [N, H, W, 3], not {frames.dtype} of {frames.shape}.")
    if not 0 < rate < math.inf:
        raise SoarError(f"The frame rate must be above 0, not {rate}.")

    def decode(numbers: list[int]) -> Iterator[av.VideoFrame]:
        return (av.VideoFrame.from_ndarray(np.ascontiguousarray(frames[number]), "rgb24") for number in numbers)

    return Footage(Clock(len(frames), rate), Geometry(frames.shape[1:3]), decode)


def image_footage(name: str, count: int, read: Callable[[int], bytes]) -> Footage:
    """Opens a video that is stored as one image per frame. `read` gives an image's bytes by its number."""

    def decode(numbers: list[int]) -> Iterator[av.VideoFrame]:
        with reporting_damage(name):
            for number in numbers:
                yield decode_image(name, read(number))

    if count == 0:
        raise UnreadableVideoError(name, "it has no frames")
    return Footage(Clock(count, USUAL_RATE), geometry_of(next(decode([0]))), decode)
