"""The form in which a clip travels from the host to the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

Clip = TypeVar("Clip")


class RawClip(NamedTuple):
    """One view, at 1.5 bytes a pixel. Batches add leading axes."""

    luma: Any  # uint8 [T, S, S]
    chroma: Any  # uint8 [T, 2, S/2, S/2]
    colour: Any  # float32 [4, 3]: YUV to RGB
    span: Any  # float32 [2, 2]: where the crop starts and ends along rows and columns; a mirrored one runs backwards
    valid: Any  # float32 [2]: the rows and columns of the canvas that hold picture


def canvas_side(largest_crop: int) -> int:
    """Returns a side with room for the crop, the neighbours that interpolation reads, and an even start."""
    return 2 * (largest_crop // 2) + 6


def stack(clips: Sequence[Clip], size: int = 0) -> Clip:
    """Makes a batch of clips of any kind, filled up to `size` with copies of the last."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *clips, *[clips[-1]] * (size - len(clips)))
