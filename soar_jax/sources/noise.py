"""Gaussian and Bernoulli noise as videos, drawn at whatever size the network asks for."""

import zlib

import numpy as np

from soar_jax.video.colour import PLAIN_GBR
from soar_jax.video.media import Video
from soar_jax.video.pictures import Picture, Size

KINDS = ("gaussian", "bernoulli")
FRAMES, RATE, SIZE = 100, 25.0, (512, 512)
DEFAULT_COUNT, LARGEST_COUNT = 1000, 1_000_000


def noise_videos(kind: str, training: bool, count: int) -> list[Video]:
    """Those for training and those for testing are different draws."""
    names = (f"{kind}/{'train' if training else 'test'}/{number}" for number in range(count))
    return [Video(name, f"noise:{name}", noise=kind) for name in names]


def noise_picture(video: Video, number: int, size: Size) -> Picture:
    """N(0.5, 0.5²) clipped to [0, 1], or a fair coin, for each frame and channel.

    Like any video's colour, red and blue have one value for 2x2 pixels, and green has one for each.
    """
    rng, (height, width) = np.random.default_rng([zlib.crc32(video.id.encode()), number]), size

    def plane(*shape: int) -> np.ndarray:
        if video.noise == "bernoulli":
            return 255 * rng.integers(2, size=shape, dtype=np.uint8)
        return (128 + 127.5 * rng.standard_normal(shape, np.float32)).clip(0, 255).astype(np.uint8)

    return Picture(plane(height, width), plane(height // 2, width // 2), plane(height // 2, width // 2), PLAIN_GBR)
