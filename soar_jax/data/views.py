"""Chooses which frames and which part of the picture make a clip. The rules are MMAction2's."""

import abc
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Self

import jax
import numpy as np

from soar_jax.config.options import ClipOptions
from soar_jax.config.settings import Settings
from soar_jax.data.canvas import Box, View, stream_views
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import RawClip
from soar_jax.data.viewing import Viewer, WindowViewer
from soar_jax.video.colour import Jitter
from soar_jax.video.footage import Footage
from soar_jax.video.pictures import Size

_ROUNDING = 1e-3  # of a frame, so that a frame rate's last digits choose no other frames


def training_view(video: Footage, clip: ClipOptions, rng: np.random.Generator) -> View:
    """Draws a random start and a random crop, and perhaps a mirror image and other colours."""
    last_start = video.frames - span(video, clip) - (clip.sampler == "dense")
    start = int(rng.integers(max(last_start, 0), endpoint=True))
    picture, box = (_corner_crop if clip.crop == "corners" else _resized_crop)(_picture(video, clip), clip, rng)
    if not video.has_own_size:
        side = min(clip.size, clip.short_side)
        picture, box = (side + side % 2, side + side % 2), (0, 0, side)
    flip = clip.flip and bool(rng.random() < 0.5)
    jitter = Jitter(*rng.uniform(-clip.jitter, clip.jitter, 4).tolist()) if clip.jitter else None
    return View(_frames(start, video, clip), picture, box, clip.short_side, flip, jitter)


class CanvasViewer(Viewer[View, RawClip]):
    """Sends its views to the device as raw clips, which become RGB from 0 to 255, [B, T, side, side, 3], there."""

    @property
    @abc.abstractmethod
    def side(self) -> int:
        """Returns the side in pixels at which a network sees the views."""

    def decode(self, video: Footage, views: Sequence[View]) -> Iterator[RawClip]:
        return stream_views(video, views)

    def to_input(self, batch: RawClip) -> jax.Array:
        return rgb_clips(batch, self.side)


@dataclasses.dataclass(frozen=True)
class EvaluationViewer(CanvasViewer, WindowViewer[View, RawClip]):
    """The views that a recogniser is tested on: `clips` starts, with `crops` squares each."""

    clip: ClipOptions
    clips: int
    crops: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Reads its options from the settings."""
        return cls(ClipOptions.of(settings), settings["test.clips"], settings["test.crops"])

    @property
    def side(self) -> int:
        return self.clip.test_size or self.clip.short_side

    @property
    def count(self) -> int:
        return self.clips * self.crops

    def views(self, video: Footage) -> list[View]:
        """Chooses the views of starts that are spread over the video."""
        room = max(video.frames - span(video, self.clip), 0)
        if self.clip.sampler == "dense":
            starts = np.linspace(0, room, self.clips).astype(int).tolist()
        else:
            starts = [(2 * k + 1) * (room + 1) // (2 * self.clips) for k in range(self.clips)]
        return [view for start in starts for view in self._crops_at(start, video)]

    @property
    def short_side(self) -> int:
        return self.clip.short_side

    def window_seconds(self, rate: float) -> float:
        return self.clip.seconds or self.clip.frames * self.clip.interval / rate

    def window_views(self, window: Footage) -> list[View]:
        """Chooses the crops of the middle clip."""
        return self._crops_at(max(window.frames - span(window, self.clip), 0) // 2, window)

    def _crops_at(self, start: int, video: Footage) -> list[View]:
        """The centre square, or three along the long side."""
        picture = _picture(video, self.clip)
        centre = (np.array(picture) - self.side) // 2
        is_long_side = np.array(picture) > min(picture)
        corners = [(centre + k * centre * is_long_side).tolist() for k in ((-1, 1, 0) if self.crops == 3 else (0,))]
        frames = _frames(start, video, self.clip)
        return [View(frames, picture, (top, left, self.side), self.side) for top, left in corners]


@dataclasses.dataclass(frozen=True)
class SceneViewer(CanvasViewer):
    """One view of frames from the whole video, squashed to 256x256 and cropped to 224 as Places365 expects."""

    frames: int

    @property
    def side(self) -> int:
        return 224

    def views(self, video: Footage) -> list[View]:
        """Chooses the view."""
        numbers = tuple((2 * k + 1) * video.frames // (2 * self.frames) for k in range(self.frames))
        margin = (256 - self.side) // 2
        return [View(numbers, (256, 256), (margin, margin, self.side), self.side)]


def span(video: Footage, clip: ClipOptions) -> int:
    """Returns how many of the video's frames a clip covers."""
    return max(math.ceil(clip.frames * _interval(video, clip) - _ROUNDING), 1)


def _interval(video: Footage, clip: ClipOptions) -> float:
    return video.rate * clip.seconds / clip.frames if clip.seconds else clip.interval


def _frames(start: int, video: Footage, clip: ClipOptions) -> tuple[int, ...]:
    """Chooses a clip's frames: by the clock if it is given in seconds, and otherwise by their numbers."""
    steps = start + np.arange(clip.frames) * _interval(video, clip)
    numbers = video.clock.frames_at(steps) if clip.seconds else steps % video.frames
    return tuple(numbers.tolist())


def _picture(video: Footage, clip: ClipOptions) -> Size:
    return (clip.short_side,) * 2 if clip.whole_frame else video.geometry.with_short_side(clip.short_side)


def _corner_crop(picture: Size, clip: ClipOptions, rng: np.random.Generator) -> tuple[Size, Box]:
    """A square of one of the scales, at a corner or the centre."""
    side = max(int(clip.short_side * rng.choice(clip.crop_scales)), 1)
    row, column = ((0, 0), (0, 4), (4, 0), (4, 4), (2, 2))[rng.integers(5)]
    return picture, (row * ((picture[0] - side) // 4), column * ((picture[1] - side) // 4), side)


def _resized_crop(picture: Size, clip: ClipOptions, rng: np.random.Generator) -> tuple[Size, Box]:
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
