"""Chooses which frames and which part of the picture make a clip. The rules are MMAction2's."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from soar_jax.config.settings import Config
from soar_jax.video.colour import Jitter
from soar_jax.video.footage import Footage
from soar_jax.video.pictures import Size

Box = tuple[int, int, int]  # the top, left and side of a square
_ROUNDING = 1e-3  # of a frame, so that a frame rate's last digits choose no other frames


@dataclasses.dataclass(frozen=True)
class View:
    """One clip of a video."""

    frames: tuple[int, ...]
    picture: Size  # to which the whole frame is resized
    box: Box  # in that picture
    largest_crop: int  # of all the views that share a batch
    flip: bool = False
    jitter: Jitter | None = None


def training_view(video: Footage, clip: Config, rng: np.random.Generator) -> View:
    """A random start and a random crop, and perhaps a mirror image and other colours."""
    last_start = video.frames - span(video, clip) - (clip.sampler == "dense")
    start = int(rng.integers(max(last_start, 0), endpoint=True))
    picture, box = (_corner_crop if clip.crop == "corners" else _resized_crop)(_picture(video, clip), clip, rng)
    flip = clip.flip and bool(rng.random() < 0.5)
    jitter = Jitter(*rng.uniform(-clip.jitter, clip.jitter, 4).tolist()) if clip.jitter else None
    return View(_frames(start, video, clip), picture, box, clip.short_side, flip, jitter)


def evaluation_views(video: Footage, clip: Config, clips: int, crops: int) -> list[View]:
    """The `window_views` of `clips` starts spread over the video."""
    room = max(video.frames - span(video, clip), 0)
    if clip.sampler == "dense":
        return window_views(video, clip, np.linspace(0, room, clips).astype(int).tolist(), crops)
    return window_views(video, clip, [(2 * k + 1) * (room + 1) // (2 * clips) for k in range(clips)], crops)


def window_views(video: Footage, clip: Config, starts: Iterable[int], crops: int) -> list[View]:
    """For each start, the centre square or three along the long side."""
    picture, side = _picture(video, clip), clip.test_size or clip.short_side
    centre, along = (np.array(picture) - side) // 2, np.array(picture) > min(picture)
    boxes = [(*(centre + k * centre * along).tolist(), side) for k in ((-1, 1, 0) if crops == 3 else (0,))]
    return [View(_frames(start, video, clip), picture, box, side) for start in starts for box in boxes]


def scene_view(video: Footage, frames: int) -> View:
    """Frames from the whole video, squashed to 256x256 and cropped to 224 as Places365 expects."""
    numbers = tuple((2 * k + 1) * video.frames // (2 * frames) for k in range(frames))
    return View(numbers, (256, 256), (16, 16, 224), 224)


def span(video: Footage, clip: Config) -> int:
    """How many of the video's frames a clip covers."""
    return max(math.ceil(clip.frames * _interval(video, clip) - _ROUNDING), 1)


def _interval(video: Footage, clip: Config) -> float:
    return video.rate * clip.seconds / clip.frames if clip.seconds else clip.interval


def _frames(start: int, video: Footage, clip: Config) -> tuple[int, ...]:
    """Chooses a clip's frames: by the clock if it is given in seconds, and otherwise by their numbers."""
    steps = start + np.arange(clip.frames) * _interval(video, clip)
    numbers = video.clock.frames_at(steps) if clip.seconds else steps % video.frames
    return tuple(numbers.tolist())


def _picture(video: Footage, clip: Config) -> Size:
    return (clip.short_side,) * 2 if clip.whole_frame else video.geometry.with_short_side(clip.short_side)


def _corner_crop(picture: Size, clip: Config, rng: np.random.Generator) -> tuple[Size, Box]:
    """A square of one of the scales, at a corner or the centre."""
    side = max(int(clip.short_side * rng.choice(clip.crop_scales)), 1)
    row, column = ((0, 0), (0, 4), (4, 0), (4, 4), (2, 2))[rng.integers(5)]
    return picture, (row * ((picture[0] - side) // 4), column * ((picture[1] - side) // 4), side)


def _resized_crop(picture: Size, clip: Config, rng: np.random.Generator) -> tuple[Size, Box]:
    """A rectangle of a random area and an aspect from 3/4 to 4/3, or after 10 misses the centre square."""
    for _ in range(10):
        area = math.prod(picture) * rng.uniform(min(clip.crop_scales), max(clip.crop_scales))
        crop = np.sqrt(area * (4 / 3) ** (rng.uniform(-1, 1) * np.array([-1, 1])))
        if (crop <= picture).all():
            # Squeezing the picture along the rectangle's long side makes a square of it.
            side = max(min(int(crop.min()), clip.short_side), 1)
            height, width = np.maximum(np.round(np.array(picture) * side / crop), side).astype(int).tolist()
            top, left = rng.integers([height - side, width - side], endpoint=True).tolist()
            return (height, width), (top, left, side)
    side = clip.short_side
    return picture, ((picture[0] - side) // 2, (picture[1] - side) // 2, side)


def time_at(step: int, video: Footage, clip: Config) -> float:
    """Returns the time in seconds of a clip that starts at `step`, which is a tick or a frame's number."""
    is_tick = clip.seconds and step < video.frames
    return video.clock.time_of(int(video.clock.frames_at(np.array(step))) if is_tick else step)
