"""YUV to RGB, for NumPy on the host and JAX on the device alike."""

import functools
from typing import Any, NamedTuple

import numpy as np

# The weights of red and blue in luma, by FFmpeg's AVColorSpace. Like FFmpeg, we read anything else as BT.601.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601 = (0.299, 0.114)


class Colours(NamedTuple):
    """What a picture's YUV values mean."""

    space: int  # FFmpeg's AVColorSpace
    full_range: bool


PLAIN_GBR = Colours(-1, full_range=True)  # the three planes are green, blue and red


class Jitter(NamedTuple):
    """Relative changes of colour. A `hue` of 1 is a quarter of the circle."""

    brightness: float
    contrast: float
    saturation: float
    hue: float

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Returns the colour matrix that also makes these changes. Contrast pivots on middle grey."""
        grey = np.outer([_BT601[0], 1 - sum(_BT601), _BT601[1]], np.ones(3))
        angle = self.hue * np.pi / 2
        turn = np.cos(angle) * (np.eye(3) - 1 / 3) + 1 / 3 + np.sin(angle) * np.cross(np.eye(3), np.full(3, 3**-0.5))
        changed = (
            (1 + self.brightness)
            * (1 + self.contrast)
            * matrix
            @ (grey + (1 + self.saturation) * (np.eye(3) - grey) @ turn)
        )
        changed[3] -= 127.5 * self.contrast
        return changed


@functools.cache
def colour_matrix(colours: Colours) -> np.ndarray:
    """Returns the [4, 3] matrix that takes 8-bit (Y, U, V, 1) to RGB in 0..255."""
    if colours == PLAIN_GBR:
        return np.eye(4, 3, dtype=np.float32)[[1, 2, 0, 3]]
    red, blue = _LUMA_WEIGHTS.get(colours.space, _BT601)
    green = 1 - red - blue
    u = np.array([0, -blue / green, 1]) * 2 * (1 - blue)
    v = np.array([1, -red / green, 0]) * 2 * (1 - red)
    black, luma_gain, chroma_gain = (0, 1, 1) if colours.full_range else (16, 255 / 219, 255 / 224)
    linear = np.stack([np.full(3, luma_gain), u * chroma_gain, v * chroma_gain])
    return np.vstack([linear, -np.array([black, 128, 128]) @ linear]).astype(np.float32)


def to_rgb(y: Any, u: Any, v: Any, matrix: Any) -> Any:
    """Converts three planes of one shape to float RGB [..., 3] in 0..255."""
    return (y[..., None] * matrix[0] + u[..., None] * matrix[1] + v[..., None] * matrix[2] + matrix[3]).clip(0, 255)
