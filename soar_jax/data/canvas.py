"""Cuts views out of a video onto a canvas of fixed size, so that no video's size makes the device recompile."""

import collections
from collections.abc import Sequence

import numpy as np

from soar_jax.data.raw import RawClip, canvas_side
from soar_jax.data.views import View
from soar_jax.video.colour import colour_matrix
from soar_jax.video.footage import Footage


def cut_views(footage: Footage, views: Sequence[View]) -> list[RawClip]:
    """Decodes each needed frame once. The views share one `picture` size."""
    picture, canvas = np.array(views[0].picture), canvas_side(views[0].largest_crop)
    # Only shrinking happens here: enlarging is cheaper on the device.
    size = np.minimum(footage.geometry.size, picture)
    size += size % 2
    valid = np.minimum(size, canvas)

    clips, destinations = [], collections.defaultdict(list)
    for view in views:
        top, left, side = view.box
        span = np.array([[top, top + side], [left, left + side]]) * (size / picture)[:, None]
        corner = np.clip(2 * ((span[:, 0] - 1) // 2), 0, size - valid).astype(int)
        span -= corner[:, None]
        if view.flip:
            span[1] = span[1, ::-1]
        clip = RawClip(
            luma=np.zeros((len(view.frames), canvas, canvas), np.uint8),
            chroma=np.zeros((len(view.frames), 2, canvas // 2, canvas // 2), np.uint8),
            colour=np.zeros((4, 3), np.float32),
            span=span.astype(np.float32),
            valid=valid.astype(np.float32),
        )
        clips.append(clip)
        for time, number in enumerate(view.frames):
            destinations[number].append((clip, time, int(corner[0]), int(corner[1])))

    height, width = valid.tolist()
    for number, (y, u, v, colours) in footage.pictures(destinations, tuple(size.tolist())):  # noqa: B007
        for clip, time, top, left in destinations[number]:
            clip.luma[time, :height, :width] = y[top : top + height, left : left + width]
            window = np.s_[top // 2 : (top + height) // 2, left // 2 : (left + width) // 2]
            clip.chroma[time, 0, : height // 2, : width // 2] = u[window]
            clip.chroma[time, 1, : height // 2, : width // 2] = v[window]
    for view, clip in zip(views, clips, strict=True):
        clip.colour[...] = view.jitter.apply(colour_matrix(colours)) if view.jitter else colour_matrix(colours)
    return clips
