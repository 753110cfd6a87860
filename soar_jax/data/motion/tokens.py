"""Chooses the few tubelets of a clip that the video transformer sees."""

from typing import NamedTuple

import numpy as np

from soar_jax.data.motion.motion_map import Motion, resize

PATCH = 16
STEPS = 8
TOKENS_PER_STEP = 12
_CHANGE_CEILING = 0.3  # of the clip's largest change
_ACTOR_TOKENS = 24
_SHORT_SIDE_TOKENS = (6, 14)
_WIDEST_SPAN = 16  # tokens: the side of the pictures that the encoder was trained on


class Tokens(NamedTuple):
    """The tubelets that the encoder sees, in order of time."""

    pixels: np.ndarray  # uint8 [N, 2 * PATCH * PATCH * 3]
    positions: np.ndarray  # int32 [N, 3]: time step, row and column
    weights: np.ndarray  # float32 [N], with a sum of 1
    boxes: np.ndarray  # float32 [N, 4]: left, top, right and bottom, as shares of the frame


def choose_tokens(frames: np.ndarray, motion: Motion) -> Tokens:
    """Cuts the tubelets that move most from brightened uint8 RGB frames [2 * STEPS, H, W, 3], zoomed to the actor."""
    steps = _change_by_step(motion.change)
    rows, columns = _token_grid(steps)
    moving = np.stack([resize(step, (columns, rows)) for step in steps]).reshape(STEPS, -1)
    # The clip's mean keeps an actor in sight while they pause.
    priority = moving + 0.5 * moving.mean(axis=0)
    cells = np.sort(np.argsort(-priority, axis=1, kind="stable")[:, :TOKENS_PER_STEP], axis=1).ravel()
    step = np.repeat(np.arange(STEPS), TOKENS_PER_STEP)
    row, column = np.divmod(cells, columns)

    scaled = np.stack([resize(frame, (columns * PATCH, rows * PATCH)) for frame in frames])
    tubelets = scaled.reshape(STEPS, 2, rows, PATCH, columns, PATCH, 3)
    pixels = tubelets[step, :, row, :, column].reshape(len(cells), -1)
    positions = np.stack([step, row - row.min(), column - column.min()], axis=1)
    weights = moving[step, cells] + 1e-6
    boxes = np.stack([column, row, column + 1, row + 1], axis=1) / [columns, rows, columns, rows]
    return Tokens(pixels, positions.astype(np.int32), weights / weights.sum(), boxes.astype(np.float32))


def still_tokens(frames: np.ndarray) -> Tokens:
    """Covers the whole picture at one time step, for a clip [T, H, W, 3] in which nothing moves."""
    is_wide = frames.shape[2] >= frames.shape[1]
    rows, columns = (STEPS, TOKENS_PER_STEP) if is_wide else (TOKENS_PER_STEP, STEPS)
    picture = resize(frames[len(frames) // 2], (columns * PATCH, rows * PATCH))
    row, column = np.divmod(np.arange(rows * columns), columns)
    patches = picture.reshape(rows, PATCH, columns, PATCH, 3)[row, :, column].reshape(len(row), -1)
    positions = np.stack([0 * row, row, column], axis=1)
    boxes = np.stack([column, row, column + 1, row + 1], axis=1) / [columns, rows, columns, rows]
    weights = np.full(len(row), 1 / len(row), np.float32)
    return Tokens(np.tile(patches, 2), positions.astype(np.int32), weights, boxes.astype(np.float32))


def _change_by_step(change: np.ndarray) -> np.ndarray:
    """Sums `change` [2 * STEPS - 1, h, w] within and around each pair of frames, to [STEPS, h, w]."""
    # Without a ceiling, a white shirt would take all the tokens from a dark one.
    capped = np.minimum(change, _CHANGE_CEILING * change.max())
    padded = np.pad(capped, [(1, 1), (0, 0), (0, 0)], mode="edge")
    return 0.5 * padded[:-2:2] + padded[1::2] + 0.5 * padded[2::2]


def _token_grid(steps: np.ndarray) -> tuple[int, int]:
    """Returns the rows and columns of tokens in a frame at which the actor in `steps` [STEPS, h, w] has a set size."""
    height, width = steps.shape[1:]
    energy = steps**2 + 1e-9
    by_row, by_column = energy.sum(axis=2), energy.sum(axis=1)
    # The size at one moment, so that a small person who crosses the frame is still enlarged.
    actor_area = np.average(_extent(by_row) * _extent(by_column), weights=np.sqrt(by_row.sum(axis=1)))
    path_length = max(_extent(by_row.sum(axis=0)), _extent(by_column.sum(axis=0)))
    side = max(np.sqrt(actor_area / _ACTOR_TOKENS), path_length / _WIDEST_SPAN)
    fewest, most = _SHORT_SIDE_TOKENS
    side = np.clip(side, min(height, width) / most, min(height, width) / fewest)
    return round(height / side), round(width / side)


def _extent(profile: np.ndarray) -> np.ndarray:
    """Returns the length [...] of the even spread that has the variance of `profile` [..., length]."""
    shares = profile / profile.sum(axis=-1, keepdims=True)
    places = np.arange(profile.shape[-1])
    variance = shares @ places**2 - (shares @ places) ** 2
    return np.sqrt(12 * np.maximum(variance, 0) + 1)
