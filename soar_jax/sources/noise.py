"""Gaussian and Bernoulli noise as videos, drawn at whatever size the network asks for."""

import dataclasses
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from soar_jax.runtime.storage import short_digest
from soar_jax.video.clock import Clock
from soar_jax.video.colour import PLAIN_GBR
from soar_jax.video.footage import Footage
from soar_jax.video.media import Media, Video
from soar_jax.video.pictures import Geometry, Picture, Size

KINDS = ("gaussian", "bernoulli")
DEFAULT_COUNT, LARGEST_COUNT = 1000, 1_000_000
_CLOCK = Clock(frames=100, rate=25.0)
_SIZE = (512, 512)


@dataclasses.dataclass(frozen=True, slots=True)
class Noise(Media):
    """N(0.5, 0.5²) clipped to [0, 1], or a fair coin, for each frame and channel."""

    kind: str
    draw: str  # the name that seeds it

    @property
    def name(self) -> str:
        return f"noise:{self.draw}"

    def open(self) -> Footage:
        return _NoiseFootage(_CLOCK, Geometry(_SIZE), lambda _: iter(()), noise=self)

    def digest(self) -> int:
        return short_digest(self.name.encode())

    def picture(self, number: int, size: Size) -> Picture:
        """Draws a frame. Like any video's colour, red and blue have one value for 2x2 pixels."""
        rng = np.random.default_rng([zlib.crc32(self.draw.encode()), number])
        half = (size[0] // 2, size[1] // 2)

        def plane(shape: Size) -> np.ndarray:
            if self.kind == "bernoulli":
                return 255 * rng.integers(2, size=shape, dtype=np.uint8)
            return (128 + 127.5 * rng.standard_normal(shape, np.float32)).clip(0, 255).astype(np.uint8)

        return Picture(plane(size), plane(half), plane(half), PLAIN_GBR)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _NoiseFootage(Footage):
    noise: Noise
    has_own_size = False

    def pictures(self, numbers: Iterable[int], size: Size | None = None) -> Iterator[tuple[int, Picture]]:
        return ((number, self.noise.picture(number, size or _SIZE)) for number in sorted(set(numbers)))


def noise_videos(kind: str, training: bool, count: int) -> list[Video]:
    """Lists videos of noise. Those for training and those for testing are different draws."""
    names = (f"{kind}/{'train' if training else 'test'}/{number}" for number in range(count))
    return [Video(name, Noise(kind, name)) for name in names]
