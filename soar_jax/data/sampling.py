"""Chooses which frames and which part of the picture make a clip. The rules are MMAction2's."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from soar_jax.data.footage import Footage


@dataclasses.dataclass(frozen=True)
class View:
    """One clip of a video."""

    frames: tuple[int, ...]
    picture: tuple[int, int]  # the height and width to which the whole frame is resized
    box: tuple[int, int, int]  # the top, left and side of a square in that picture
    flip: bool = False


def training_view(video: Footage, clip: ConfigDict, rng: np.random.Generator) -> View:
    """A random start, a square of a random scale at a corner or the centre, and perhaps a mirror image."""
    last_start = video.frames - clip.frames * clip.interval - (clip.sampler == "dense")
    start = int(rng.integers(max(last_start, 0), endpoint=True))
    height, width = picture = video.geometry.with_short_side(clip.short_side)
    side = max(int(clip.short_side * rng.choice(clip.crop_scales)), 1)
    row, column = ((0, 0), (0, 4), (4, 0), (4, 4), (2, 2))[rng.integers(5)]
    box = (row * ((height - side) // 4), column * ((width - side) // 4), side)
    return View(_frames(start, video, clip), picture, box, flip=clip.flip and bool(rng.random() < 0.5))


def evaluation_views(video: Footage, clip: ConfigDict, clips: int, crops: int) -> list[View]:
    """`clips` starts spread over the video, each with the centre square or with three along the long side."""
    room = max(video.frames - clip.frames * clip.interval, 0)
    if clip.sampler == "dense":
        starts = np.linspace(0, room, clips).astype(int).tolist()
    else:
        starts = [(2 * k + 1) * (room + 1) // (2 * clips) for k in range(clips)]
    height, width = picture = video.geometry.with_short_side(clip.short_side)
    side = clip.short_side
    boxes = [(k * ((height - side) // 2), k * ((width - side) // 2), side) for k in ((0, 2, 1) if crops == 3 else (1,))]
    return [View(_frames(start, video, clip), picture, box) for start in starts for box in boxes]


def scene_view(video: Footage, frames: int) -> View:
    """Frames from the whole video, squashed to 256x256 and cropped to 224 as Places365 expects."""
    return View(tuple((2 * k + 1) * video.frames // (2 * frames) for k in range(frames)), (256, 256), (16, 16, 224))


def _frames(start: int, video: Footage, clip: ConfigDict) -> tuple[int, ...]:
    """A video that is shorter than the clip loops."""
    return tuple((start + k * clip.interval) % video.frames for k in range(clip.frames))
