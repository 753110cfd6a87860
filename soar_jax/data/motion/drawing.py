"""Shows which parts of a frame became tokens."""

import numpy as np

from soar_jax.data.motion.motion_map import resize
from soar_jax.data.motion.tokens import Tokens

_DIMMED, _OPACITY = 0.35, 0.55
_TINT = np.array([255, 120, 0])


def draw_tokens(frame: np.ndarray, tokens: Tokens, step: int, strengths: np.ndarray, height: int) -> np.ndarray:
    """Dims an RGB frame but for the tokens of one time step, and tints those by their `strengths` [N], from 0 to 1."""
    width = 2 * round(height * frame.shape[1] / frame.shape[0] / 2)
    frame = resize(frame, (width, height)).astype(np.float32)
    picture = _DIMMED * frame
    shown = tokens.positions[:, 0] == min(step, tokens.positions[:, 0].max())  # a still view has one step
    boxes = (tokens.boxes[shown] * [width, height, width, height]).round().astype(int)
    for (left, top, right, bottom), strength in zip(boxes, strengths[shown], strict=True):
        cell = np.s_[top : bottom - 1, left : right - 1]  # the gap draws a grid
        picture[cell] = frame[cell] + _OPACITY * strength * (_TINT - frame[cell])
    return picture
