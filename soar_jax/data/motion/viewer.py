"""The one view that the method `focus` takes of a video, and all that the host works out about it."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from soar_jax.data.motion.flow import PARTS, WIDTH, describe_flow
from soar_jax.data.motion.motion_map import IDLE_BELOW, activity, brighten, find_motion
from soar_jax.data.motion.tokens import STEPS, Tokens, choose_tokens, still_tokens
from soar_jax.data.viewing import WindowViewer
from soar_jax.runtime.parallel import OneBlasThread
from soar_jax.video.footage import Footage

SECONDS = 3.2
FRAMES = 4 * STEPS  # the flow takes them all
SPARSE = slice(1, None, 2)  # and the tokens and the test for stillness take these
_SHORT_SIDE = 224
_WIDEST = 8  # the most that a long side is of the short one
_GLANCES_PER_CLIP, _MOST_GLANCES, _GLANCE_SIZE = 8, 256, (48, 64)

_ONE_BLAS_THREAD = OneBlasThread()

MotionView = tuple[int, ...]  # the numbers of its frames


class MotionClip(NamedTuple):
    """What the encoders get of a view. Batches add a leading axis."""

    tokens: Tokens
    flow: np.ndarray  # float32 [PARTS, WIDTH]
    is_still: np.ndarray  # bool []


@dataclasses.dataclass(frozen=True)
class MotionViewer(WindowViewer[MotionView, MotionClip]):
    """Looks at 3.2 seconds, or at all of a shorter video."""

    frozen: bool = False  # keep the choice of tokens, but fill them all from the middle frame

    def views(self, video: Footage) -> list[MotionView]:
        """Takes the middle, or the busiest stretch of a video that is over twice as long."""
        length = _length(video)
        start = _busiest_start(video) if video.frames > 2 * length else (video.frames - length) / 2
        return [_frames_from(start, video)]

    @property
    def short_side(self) -> int:
        return _SHORT_SIDE

    def window_seconds(self, rate: float) -> float:
        return SECONDS

    def decode(self, video: Footage, views: Sequence[MotionView]) -> Iterator[MotionClip]:
        for view, frames in zip(views, self.frames(video, views), strict=True):
            with _ONE_BLAS_THREAD:
                clip = self._analyse(frames, video.clock.recorded_at(np.array(view)))
            yield clip

    def frames(self, video: Footage, views: Sequence[MotionView]) -> Iterator[np.ndarray]:
        """Yields the brightened uint8 RGB frames [FRAMES, H, W, 3] of views that are in order of time."""
        height, width = video.geometry.shrunk(_SHORT_SIDE)
        size = min(height, _WIDEST * width), min(width, _WIDEST * height)
        pictures = video.rgb_bytes((number for view in views for number in view), size)
        held: dict[int, np.ndarray] = {}
        for view in views:
            held = {number: frame for number, frame in held.items() if number >= view[0]}
            while view[-1] not in held:
                number, picture = next(pictures)
                held[number] = picture
            yield brighten(np.stack([held[number] for number in view]))

    def _analyse(self, frames: np.ndarray, times: np.ndarray) -> MotionClip:
        sparse = frames[SPARSE]
        motion = find_motion(sparse)
        no_flow = np.zeros((PARTS, WIDTH), np.float32)
        if activity(sparse, motion) < IDLE_BELOW:
            return MotionClip(still_tokens(sparse), no_flow, np.array(True))
        if self.frozen:
            frozen = np.broadcast_to(sparse[len(sparse) // 2], sparse.shape)
            return MotionClip(choose_tokens(frozen, motion), no_flow, np.array(False))
        flow = describe_flow(frames, times, find_motion(frames))
        return MotionClip(choose_tokens(sparse, motion), flow, np.array(False))


def _length(video: Footage) -> float:
    """The ticks that a view covers."""
    return min(video.frames, max(SECONDS * video.rate, 2))


def _frames_from(start: float, video: Footage) -> MotionView:
    ticks = start + np.arange(FRAMES) * _length(video) / FRAMES
    return tuple(video.clock.frames_at(np.minimum(ticks, video.frames - 1)).tolist())


def _busiest_start(video: Footage) -> float:
    """Glances over the video, and returns the tick at which the clip with the most change starts."""
    length = _length(video)
    count = min(math.ceil(_GLANCES_PER_CLIP * video.frames / length), _MOST_GLANCES)
    ticks = np.linspace(0, video.frames - 1, count)
    numbers = video.clock.frames_at(ticks).tolist()
    greys = {number: picture.y.astype(np.float32) for number, picture in video.pictures(numbers, _GLANCE_SIZE)}
    steps = np.abs(np.diff([greys[number] for number in numbers], axis=0)).reshape(count - 1, -1)
    # The largest changes less the usual one, so that light and grain count little. The root tames a cut.
    change = np.sqrt(np.quantile(steps, 0.99, axis=1) - np.median(steps, axis=1))
    # A window that tapers puts a short action in its middle.
    taper = np.hanning(min(max(round(length / ticks[1]), 1), count - 1) + 2)[1:-1]
    busiest = np.convolve(change, taper, "same").argmax()
    return float(np.clip(ticks[busiest : busiest + 2].mean() - length / 2, 0, video.frames - length))
