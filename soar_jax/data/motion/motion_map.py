"""Finds what moves in a clip, apart from camera, light, grain and captions, and whether anything does at all."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np

IDLE_BELOW = 5.0  # grey levels of `activity`

_LEAST_SIDE = 32
_MAP_PIXELS = 120 * 160
_LEAST_RANGE = 48  # of 255: stretching a narrower range would show only noise
_LEAST_BRIGHTNESS = 0.35
_TRACK_SPACING = 10
_LEAST_TRACKS = 12
_ALIGNMENT_ERROR = 0.3  # pixels of the map
_NOISE_MARGIN = 2.0  # times a frame's median difference
_CAPTION_BAND = 0.18  # of the height, at the top and at the bottom
_CAPTION_HEIGHT = 0.12
_IDLE_MARGIN = 0.12  # of the height, at the top and at the bottom
_LOCAL_WINDOW = (15, 15)
_VISIBLE_CHANGE = 2.0  # grey levels


class Motion(NamedTuple):
    """What changes from each frame of a clip to the next, at about 120 x 160 pixels."""

    change: np.ndarray  # float32 [T - 1, h, w]: grey levels that camera, light and noise do not explain
    camera: np.ndarray  # float32 [T - 1, 2, 3]: where the background's pixel (x, y, 1) is in the next frame


def brighten(frames: np.ndarray) -> np.ndarray:
    """Stretches uint8 frames [T, H, W, ...] to the full range, and lifts the shadows of a dark clip."""
    sample = frames[1::2, ::4, ::4]
    black, white = np.percentile(sample, [0.5, 99.9])
    # A little room under black keeps the gamma's steepest part off the noise.
    black = black - 2
    levels = ((np.arange(256) - black) / max(white - black, _LEAST_RANGE)).clip(0, 1)
    brightness = levels[sample].mean()
    if brightness < _LEAST_BRIGHTNESS:
        levels = levels ** (np.log(_LEAST_BRIGHTNESS) / np.log(brightness))
    table = (255 * levels).round().astype(np.uint8)
    return np.stack([cv2.LUT(frame, table) for frame in frames])


def find_motion(frames: np.ndarray) -> Motion:
    """Measures the motion in brightened uint8 RGB frames [T, H, W, 3]."""
    greys = _small_greys(frames)
    cameras = [_camera_motion(grey, following) for grey, following in itertools.pairwise(greys)]
    changes = _unexplained_changes(greys, cameras, _difference, border=2)
    return Motion(_without_captions(changes), np.stack(cameras))


def activity(frames: np.ndarray, motion: Motion) -> float:
    """Returns how strongly something moves in brightened uint8 RGB frames [T, H, W, 3], in grey levels.

    It is stricter than the motion map: it counts only fine detail, which no change of light can move.
    """
    # One jump alone is a cut or a key frame.
    return float(np.sort(_detail_peaks(_small_greys(frames), motion.camera))[-2])


def step_activity(grey: np.ndarray, following: np.ndarray) -> float:
    """Does the same for two uint8 grey pictures of `map_size`, not brightened. It is quick if they barely differ."""
    grey, following = brighten(np.stack([grey, following]))
    margin = round(_IDLE_MARGIN * len(grey))
    change = cv2.GaussianBlur(cv2.absdiff(grey, following)[margin:-margin], (0, 0), 2.0)
    if change.max() - np.median(change[::4, ::4]) < IDLE_BELOW:
        return 0.0
    return float(_detail_peaks([grey, following], [_camera_motion(grey, following)])[0])


def map_size(height: float, width: float) -> tuple[int, int]:
    """Returns the height and width of the motion map of a picture."""
    scale = (_MAP_PIXELS / (height * width)) ** 0.5
    return max(round(height * scale), _LEAST_SIDE), max(round(width * scale), _LEAST_SIDE)


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resizes an image [H, W] or [H, W, C] to `size`, a width and a height, without aliasing."""
    shrinks = size[0] < image.shape[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _small_greys(frames: np.ndarray) -> list[np.ndarray]:
    """Returns RGB frames [T, H, W, 3] as uint8 grey pictures [h, w] of the motion map's size."""
    size = map_size(*frames.shape[1:3])[::-1]
    return [resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), size) for frame in frames]


def _detail_peaks(greys: list[np.ndarray], cameras: Iterable[np.ndarray]) -> np.ndarray:
    """Returns the largest change of fine detail [T - 1] between uint8 frames, away from the top and the bottom."""
    changes = _unexplained_changes(greys, cameras, _detail_difference, border=8)
    margin = round(_IDLE_MARGIN * changes.shape[1])
    changes[:, :margin] = changes[:, -margin:] = 0
    return _without_captions(changes).max(axis=(1, 2))


def _camera_motion(grey: np.ndarray, following: np.ndarray) -> np.ndarray:
    """Fits the similarity transform [2, 3] that most of a grid of points follows between two uint8 frames [h, w]."""
    height, width = grey.shape
    first = _TRACK_SPACING // 2
    grid = np.mgrid[first:width:_TRACK_SPACING, first:height:_TRACK_SPACING]
    starts = np.ascontiguousarray(grid.reshape(2, -1).T, np.float32)
    # The tracker takes a change of light for motion.
    relit = cv2.convertScaleAbs(following, alpha=(grey.mean() + 1) / (following.mean() + 1))
    ends, found, _ = cv2.calcOpticalFlowPyrLK(grey, relit, starts, None, winSize=(11, 11), maxLevel=3)
    found = found.ravel() == 1
    if found.sum() >= _LEAST_TRACKS:
        transform, _ = cv2.estimateAffinePartial2D(starts[found], ends[found], ransacReprojThreshold=0.7)
        if transform is not None:
            return transform.astype(np.float32)
    return np.eye(2, 3, dtype=np.float32)


def _unexplained_changes(
    greys: list[np.ndarray],
    cameras: Iterable[np.ndarray],
    compare: Callable[[np.ndarray, np.ndarray], np.ndarray],
    border: int,
) -> np.ndarray:
    """Returns what `compare` finds [T - 1, h, w] between uint8 frames, beyond the camera's motion and the noise."""
    height, width = greys[0].shape
    inner = np.pad(np.ones((height - 2 * border, width - 2 * border), np.float32), border)
    smooth = [cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1.0) for grey in greys]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    changes = []
    for (grey, following), camera in zip(itertools.pairwise(smooth), cameras, strict=True):
        aligned = cv2.warpAffine(following, camera, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        in_both = inner * (cv2.warpAffine(inner, camera, (width, height), flags=flags) > 0.99)
        # The fit may have followed a large actor, and a logo ignores the camera: either explanation of a pixel will do.
        difference = np.minimum(compare(grey, aligned), compare(grey, following))
        noise = np.median(difference[::2, ::2])
        slope = cv2.magnitude(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)) / 8
        tolerance = _NOISE_MARGIN * noise + _ALIGNMENT_ERROR * cv2.GaussianBlur(slope, (0, 0), 1.5)
        changes.append(in_both * np.maximum(difference - tolerance, 0))
    return np.stack(changes)


def _difference(grey: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns the blurred absolute difference of two float32 frames [h, w], after undoing a change of light."""
    before, after = grey[::4, ::4].ravel(), other[::4, ::4].ravel()
    weights = np.ones_like(before)
    for _ in range(3):  # a line through the pairs of grey levels, reweighted so that the actor does not count
        weights /= weights.sum()
        centred = before - weights @ before
        gain = (weights @ (centred * after) + 1) / (weights @ centred**2 + 1)
        offset = weights @ (after - gain * before)
        weights = 1 / (1 + (after - gain * before - offset) ** 2)
    return cv2.GaussianBlur(np.abs(other - gain * grey - offset), (0, 0), 1.5)


def _detail_difference(grey: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns the blurred absolute difference of two float32 frames [h, w], after undoing local changes of light."""
    before, after = (frame - cv2.blur(frame, _LOCAL_WINDOW) for frame in (grey, other))
    gain = (cv2.blur(before * after, _LOCAL_WINDOW) + 1) / (cv2.blur(before**2, _LOCAL_WINDOW) + 1)
    # A free gain could explain that something has gone altogether.
    return cv2.GaussianBlur(np.abs(after - gain.clip(0.7, 1.4) * before), (0, 0), 2.0)


def _without_captions(change: np.ndarray) -> np.ndarray:
    """Clears the flat patches of `change` [T - 1, h, w] that stay near the top or bottom, such as a time stamp."""
    height = change.shape[1]
    peak = change.max(axis=0)
    visible = peak > max(_VISIBLE_CHANGE, 0.2 * peak.max())
    _, _, patches, _ = cv2.connectedComponentsWithStats(visible.astype(np.uint8))
    kept = np.ones_like(peak)
    for left, top, wide, tall, _ in patches[1:]:
        in_band = top + tall <= _CAPTION_BAND * height or top >= (1 - _CAPTION_BAND) * height
        if in_band and tall <= _CAPTION_HEIGHT * height:
            kept[max(top - 4, 0) : top + tall + 4, max(left - 4, 0) : left + wide + 4] = 0
    return change * kept
