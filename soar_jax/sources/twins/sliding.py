"""A video as a window sees it that falls partly beside it."""

import dataclasses
from collections.abc import Iterator

import av
import numpy as np

from soar_jax.runtime.storage import short_digest
from soar_jax.sources.twins.base import Twin
from soar_jax.video.footage import Footage


@dataclasses.dataclass(frozen=True, slots=True)
class Slid(Twin):
    """Shows the original early or late. Where that leaves no frames, the first or the last one stands still."""

    share: float  # of a window, from -1 to 1
    window_seconds: float

    def open(self) -> Footage:
        footage = self.original.open()
        shift = round(self.share * min(footage.frames, self.window_seconds * footage.rate))

        def decode(numbers: list[int]) -> Iterator[av.VideoFrame]:
            return footage.decode_repeating(np.clip(np.array(numbers) + shift, 0, footage.frames - 1))

        return dataclasses.replace(footage, decode=decode)

    def digest(self) -> int:
        return short_digest(repr(("slid", self.original.digest(), self.share, self.window_seconds)).encode())
