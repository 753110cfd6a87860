"""Decodes views onto a canvas of fixed size, so that no video's size makes the device recompile."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from soar_jax.data.raw import RawClip, canvas_side
from soar_jax.video.colour import Jitter, colour_matrix
from soar_jax.video.footage import Footage
from soar_jax.video.pictures import Picture, Size

Box = tuple[int, int, int]  # the top, left and side of a square


@dataclasses.dataclass(frozen=True)
class View:
    """One clip of a video."""

    frames: tuple[int, ...]
    picture: Size  # to which the whole frame is resized
    box: Box  # in that picture
    largest_crop: int  # of all the views that share a batch
    flip: bool = False
    jitter: Jitter | None = None


def cut_views(footage: Footage, views: Sequence[View]) -> list[RawClip]:
    """Decodes views that share one `picture` size, and each frame that they need once."""
    return list(stream_views(footage, views))


def stream_views(footage: Footage, views: Sequence[View]) -> Iterator[RawClip]:
    """Decodes views in one pass over the video, and yields each clip as soon as it and those before it are whole."""
    # Only shrinking happens here: enlarging is cheaper on the device.
    size = np.minimum(footage.geometry.size, views[0].picture)
    size += size % 2
    destinations = collections.defaultdict(list)
    for place, view in enumerate(views):
        for time, number in enumerate(view.frames):
            destinations[number].append((place, time))

    canvases: dict[int, _Canvas] = {}
    done = 0
    for number, picture in footage.pictures(destinations, tuple(size.tolist())):
        for place, time in destinations[number]:
            if place not in canvases:
                canvases[place] = _Canvas(views[place], size)
            canvases[place].paint(time, picture)
        while done in canvases and not canvases[done].frames_left:
            yield canvases.pop(done).clip
            done += 1


class _Canvas:
    """One view's clip while its frames arrive, in pictures of the given `size`."""

    def __init__(self, view: View, size: np.ndarray) -> None:
        side = canvas_side(view.largest_crop)
        valid = np.minimum(size, side)
        top, left, crop = view.box
        span = np.array([[top, top + crop], [left, left + crop]]) * (size / view.picture)[:, None]
        corner = np.clip(2 * ((span[:, 0] - 1) // 2), 0, size - valid).astype(int)
        span -= corner[:, None]
        if view.flip:
            span[1] = span[1, ::-1]
        self._view = view
        self._top, self._left = corner.tolist()
        self._height, self._width = valid.tolist()
        self.frames_left = len(view.frames)
        self.clip = RawClip(
            luma=np.zeros((len(view.frames), side, side), np.uint8),
            chroma=np.zeros((len(view.frames), 2, side // 2, side // 2), np.uint8),
            colour=np.zeros((4, 3), np.float32),
            span=span.astype(np.float32),
            valid=valid.astype(np.float32),
        )

    def paint(self, time: int, picture: Picture) -> None:
        top = self._top
        left = self._left
        height = self._height
        width = self._width
        self.clip.luma[time, :height, :width] = picture.y[top : top + height, left : left + width]
        window = np.s_[top // 2 : (top + height) // 2, left // 2 : (left + width) // 2]
        self.clip.chroma[time, 0, : height // 2, : width // 2] = picture.u[window]
        self.clip.chroma[time, 1, : height // 2, : width // 2] = picture.v[window]
        self.frames_left -= 1
        if not self.frames_left:
            matrix = colour_matrix(picture.colours)
            self.clip.colour[...] = self._view.jitter.apply(matrix) if self._view.jitter else matrix
