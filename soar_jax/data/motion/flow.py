"""Describes how things move in a clip, from its optical flow, with next to nothing of the scene.

Small blocks of space and time are described as in dense trajectories (Wang and Schmid, 2013): histograms of the flow,
of its boundaries and of the moving edges. Fixed random filters then say which kinds of block occur, wherever and
whenever they do. Nothing is fitted, so a video's features never change.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from soar_jax.data.motion.motion_map import Motion, resize
from soar_jax.runtime.vectors import unit

_FILTERS = 768
PARTS = 3  # small blocks, large ones, and ones that span most of the motion
WIDTH = 4 * _FILTERS  # each filter, its mirror image and their negatives

_FIELD_PIXELS = 48 * 64  # the flow is found at twice this height and width
_CELL = 5  # pixels of the field
_LEAST_CELLS = 6
_BINS = 8
_HISTOGRAMS = 5  # flow, boundaries of its two components, edges, speed
_SLOWEST, _FASTEST = -4.5, 0.5  # log2 of the speed, in sides of the zoom box a second
_FULL_CHANGE = 0.1  # of the clip's largest change
_BLOCK = 3  # cells along each of time, height and width
_SMALL_BLOCK_STEP = 0.25  # seconds
_LARGE_BLOCK_STEPS = 8  # in a clip
_LONG_BLOCK_STEPS = 5  # from where the motion begins to where it ends
_STRONGEST_BLOCKS = 300
_SHARPNESS = 3.0


class _Field(NamedTuple):
    """The motion between two frames inside the zoom box, as float32 arrays [h, w]."""

    u: np.ndarray  # to the right, in sides of the box a second
    v: np.ndarray  # downwards
    grey: np.ndarray
    trust: np.ndarray  # 0 to 1: flow is only believed where the picture changes


def describe_flow(frames: np.ndarray, times: np.ndarray, motion: Motion) -> np.ndarray:
    """Returns a clip's flow features, float32 [PARTS, WIDTH], each part of length 1, or 0 if nothing moves.

    Args:
        frames: Brightened uint8 RGB [T, H, W, 3].
        times: When each frame is shown in its video [T], in seconds. A repeated frame repeats its time.
        motion: `find_motion` of these frames.
    """
    if times[-1] <= times[0]:
        return np.zeros((PARTS, WIDTH), np.float32)
    cells = np.stack([_cell_histograms(field) for field in _fields(frames, times, motion)])
    return _describe_cells(cells, np.unique(times))


def mirrored(features: np.ndarray) -> np.ndarray:
    """Returns the features [..., WIDTH] that the same clips have with left and right exchanged."""
    by_side = features.reshape(*features.shape[:-1], 2, 2, _FILTERS)
    return by_side[..., ::-1, :].reshape(features.shape)


def zoom_box(motion: Motion) -> np.ndarray:
    """Returns the box around nearly all of the motion: left, top, right and bottom, as shares of the frame."""
    # Without a ceiling, the box would close in on whatever has the most contrast.
    energy = (np.minimum(motion.change, 0.3 * motion.change.max()) ** 2).sum(axis=0) + 1e-9
    spans = []
    for profile in (energy.sum(axis=0), energy.sum(axis=1)):
        first, last = np.searchsorted(np.cumsum(profile) / profile.sum(), [0.02, 0.98])
        length = np.clip(1.3 * (last + 1 - first), 0.45 * min(energy.shape), len(profile))
        start = np.clip((first + last + 1 - length) / 2, 0, len(profile) - length)
        spans.append(np.array([start, start + length]) / len(profile))
    return np.stack(spans, axis=1).ravel()


def _fields(frames: np.ndarray, times: np.ndarray, motion: Motion) -> Iterator[_Field]:
    """Yields the flow inside the zoom box, less the camera's, for each pair of frames that are not the same one."""
    frame_size = np.array(frames.shape[2:0:-1])
    box = zoom_box(motion)
    left, top = np.floor(box[:2] * frame_size).astype(int)
    right, bottom = np.ceil(box[2:] * frame_size).clip(max=frame_size).astype(int)
    aspect = np.clip((right - left) / (bottom - top), 1 / 8, 8)
    width, height = round((_FIELD_PIXELS * aspect) ** 0.5), round((_FIELD_PIXELS / aspect) ** 0.5)
    crops = [cv2.cvtColor(frame[top:bottom, left:right], cv2.COLOR_RGB2GRAY) for frame in frames]
    greys = [resize(crop, (2 * width, 2 * height)) for crop in crops]

    # Where the field's pixels lie in the motion map.
    to_map = np.array(motion.change.shape[:0:-1]) / frame_size
    pixel_size = to_map * [(right - left) / width, (bottom - top) / height]
    centres = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1) + 0.5
    places = (to_map * [left, top] + centres * pixel_size - 0.5).astype(np.float32)

    # The estimator has state, so threads cannot share one.
    estimator: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(0)
    full_change = _FULL_CHANGE * motion.change.max() + 1e-6
    for t, seconds in enumerate(np.diff(times)):
        if seconds > 0:
            flow = resize(estimator.calc(greys[t], greys[t + 1], None), (width, height)) / 2
            camera_flow = (cv2.transform(places, motion.camera[t]) - places) / pixel_size
            velocity = ((flow - camera_flow) / (seconds * _FIELD_PIXELS**0.5)).astype(np.float32)
            change = cv2.GaussianBlur(cv2.remap(motion.change[t], places, None, cv2.INTER_LINEAR), (0, 0), 1.5)
            grey = resize(greys[t + 1], (width, height)).astype(np.float32)
            yield _Field(velocity[..., 0], velocity[..., 1], grey, np.minimum(change / full_change, 1))


def _cell_histograms(field: _Field) -> np.ndarray:
    """Returns the histograms [rows, columns, _HISTOGRAMS * _BINS] of the field's overlapping cells."""
    speed = np.hypot(field.u, field.v)
    # Square roots keep a fast limb from drowning the slow body.
    moving = field.trust * np.sqrt(speed)
    votes = [(_direction(field.u, field.v), moving)]
    for component in (field.u, field.v):
        dx, dy = _gradient(component)
        votes.append((_direction(dx, dy), field.trust * np.sqrt(np.hypot(dx, dy))))
    dx, dy = _gradient(field.grey)
    # Doubling the angle makes dark on light the same as light on dark.
    votes.append((2 * _direction(dx, dy), moving * np.sqrt(np.hypot(dx, dy))))
    pace = (np.log2(speed + 1e-6) - _SLOWEST) / (_FASTEST - _SLOWEST)
    votes.append(((_BINS - 1) * pace.clip(0, 1), moving))

    height, width = speed.shape
    by_pixel = np.concatenate([_vote(place, weight) for place, weight in votes], axis=-1)
    by_row = _cell_weights(height) @ by_pixel.reshape(height, -1)
    return _cell_weights(width) @ by_row.reshape(len(by_row), width, -1)


def _gradient(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the central differences of a float32 image [h, w] along x and y."""
    return cv2.Sobel(image, -1, 1, 0, ksize=1), cv2.Sobel(image, -1, 0, 1, ksize=1)


def _direction(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns the angle of each vector, in bins."""
    return np.arctan2(y, x) * (_BINS / (2 * np.pi))


def _vote(place: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Shares each pixel's `weight` [h, w] between the two bins of a circle around its `place`, to [h, w, _BINS]."""
    lower = np.floor(place)
    upper_weight = (weight * (place - lower)).ravel()
    bins = lower.astype(np.intp).ravel()
    pixels = np.arange(place.size)
    votes = np.zeros((place.size, _BINS), np.float32)
    votes[pixels, bins % _BINS] = weight.ravel() - upper_weight
    votes[pixels, (bins + 1) % _BINS] = upper_weight
    return votes.reshape(*place.shape, _BINS)


@functools.cache
def _cell_weights(pixels: int) -> np.ndarray:
    """Returns each cell's Gaussian share [cells, pixels] of the pixels along one axis."""
    cells = max(round(pixels / _CELL), _LEAST_CELLS)
    distance = (np.arange(pixels) + 0.5) * cells / pixels - (np.arange(cells)[:, None] + 0.5)
    weights = np.exp(-2 * distance**2)
    return (weights / weights.sum(axis=0)).astype(np.float32)


def _describe_cells(cells: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Returns the features [PARTS, WIDTH] of the histograms [T - 1, rows, columns, channels] between `times` [T]."""
    steps = max(round((times[-1] - times[0]) / _SMALL_BLOCK_STEP), _BLOCK)
    small = _strongest_blocks(_integrate(cells, times, steps), spacing=1)
    large = _large_blocks(cells, times, _LARGE_BLOCK_STEPS)
    # Without the stillness before and after, these do not depend on how a clip was trimmed.
    motion_so_far = np.cumsum(cells[..., :_BINS].sum(axis=(1, 2, 3)))
    first, last = np.searchsorted(motion_so_far, np.array([0.01, 0.99]) * motion_so_far[-1])
    stop = max(last, first + 2) + 1
    long = _large_blocks(cells[first:stop], times[first : stop + 1], _LONG_BLOCK_STEPS)
    return np.stack([_pool(*blocks, _filters(seed)) for seed, blocks in enumerate([small, large, long])])


def _large_blocks(cells: np.ndarray, times: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the strongest blocks of twice the height and width, with the time divided into `steps`."""
    merged = sliding_window_view(_integrate(cells, times, steps), (2, 2), axis=(1, 2)).sum(axis=(-2, -1))
    return _strongest_blocks(merged, spacing=2)


def _integrate(cells: np.ndarray, times: np.ndarray, steps: int) -> np.ndarray:
    """Sums the histograms [T - 1, ...] between `times` [T] over equally long steps, to [steps, ...]."""
    edges = np.linspace(times[0], times[-1], steps + 1)[:, None]
    overlaps = np.minimum(edges[1:], times[1:]) - np.maximum(edges[:-1], times[:-1])
    return np.tensordot(overlaps.clip(min=0).astype(np.float32), cells, axes=1)


def _strongest_blocks(cells: np.ndarray, spacing: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the descriptors [N, D] and amounts of motion [N] of the blocks of `cells` that move most."""
    side = (_BLOCK - 1) * spacing + 1
    windows = sliding_window_view(cells, (_BLOCK, side, side), axis=(0, 1, 2))[..., ::spacing, ::spacing]
    amounts = windows[:, :, :, :_BINS].sum(axis=(3, 4, 5, 6))
    strongest = np.unravel_index(np.argsort(-amounts.ravel(), kind="stable")[:_STRONGEST_BLOCKS], amounts.shape)
    blocks = np.sqrt(windows[strongest].clip(min=0)).reshape(len(strongest[0]), -1)
    # Flow, both boundaries together, edges and speed each weigh the same.
    bounds = np.array([0, 1, 3, 4, _HISTOGRAMS]) * _BINS * _BLOCK**3
    groups = [unit(blocks[:, start:stop]) for start, stop in itertools.pairwise(bounds)]
    centred = [group - group.mean(axis=1, keepdims=True) for group in groups]
    return unit(np.concatenate(centred, axis=1)), amounts[strongest]


def _pool(descriptors: np.ndarray, amounts: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Returns each filter's soft maximum [WIDTH] over the descriptors [N, D], weighted by their `amounts` [N]."""
    if not amounts.any():
        return np.zeros(WIDTH, np.float32)
    responses = np.exp(_SHARPNESS * descriptors @ filters.T)
    shares = amounts / amounts.sum()
    pooled = np.log(np.concatenate([shares @ responses, shares @ (1 / responses)]))
    return unit(pooled - pooled.mean())


@functools.cache
def _filters(seed: int) -> np.ndarray:
    """Returns random filters followed by their mirror images, [2 * _FILTERS, D]."""
    shape = (_FILTERS, _HISTOGRAMS * _BINS, _BLOCK, _BLOCK, _BLOCK)
    # Unlike a Generator's, the numbers of a RandomState are the same in every version of NumPy.
    filters = np.random.RandomState(seed).standard_normal(shape).astype(np.float32)
    bins = np.arange(_BINS)
    x_negated, y_negated = (_BINS // 2 - bins) % _BINS, -bins % _BINS
    # A mirror negates u and d/dx, so du/dx keeps its sign and du/dy does not.
    orders = [x_negated, y_negated, x_negated, y_negated, bins]
    channels = np.concatenate([i * _BINS + order for i, order in enumerate(orders)])
    return np.concatenate([filters, filters[:, channels, :, :, ::-1]]).reshape(2 * _FILTERS, -1)
