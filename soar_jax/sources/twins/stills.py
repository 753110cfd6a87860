"""Motionless twins of a video, which show its scene without its action."""

import dataclasses
from collections.abc import Iterator

import av
import numpy as np

from soar_jax.runtime.storage import short_digest
from soar_jax.sources.twins.base import Twin
from soar_jax.video.footage import Footage
from soar_jax.video.pictures import Geometry, Size

LARGEST_SIDE = 256  # the short one
_MEDIAN_FRAMES = 15


@dataclasses.dataclass(frozen=True, slots=True)
class Stilled(Twin):
    """The middle frame of the original for as long as that lasts or, if `emptied`, the median of its frames."""

    emptied: bool

    def open(self) -> Footage:
        footage = self.original.open()
        size = footage.geometry.shrunk(LARGEST_SIDE)
        picture = median_picture(footage, size, _MEDIAN_FRAMES if self.emptied else 1)

        def decode(numbers: list[int]) -> Iterator[av.VideoFrame]:
            return (av.VideoFrame.from_ndarray(picture, "rgb24") for _ in numbers)

        return Footage(footage.clock, Geometry(size), decode)

    def digest(self) -> int:
        return short_digest(repr(("stilled", self.original.digest(), self.emptied)).encode())


def median_picture(footage: Footage, size: Size, count: int = _MEDIAN_FRAMES) -> np.ndarray:
    """Returns the median uint8 RGB [H, W, 3] of frames that are spread over a video, which is its background."""
    numbers = [(2 * k + 1) * footage.frames // (2 * count) for k in range(count)]
    return np.median([frame for _, frame in footage.rgb_bytes(numbers, size)], axis=0).round().astype(np.uint8)
