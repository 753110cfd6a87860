"""Turns a decoded frame of any format and orientation into upright 8-bit YUV planes."""

from typing import NamedTuple

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from soar_jax.video.colour import Colours

Size = tuple[int, int]  # height and width
_YUV420 = ("yuv420p", "yuvj420p")
_SMPTE170M = 6


class Picture(NamedTuple):
    """One upright frame. The planes are views of the decoder's memory."""

    y: np.ndarray
    u: np.ndarray
    v: np.ndarray
    colours: Colours


class Geometry(NamedTuple):
    """How a video is meant to be shown. As in FFmpeg, its first frame decides for all."""

    size: Size  # of the upright picture, in stored pixels
    pixel_aspect: float = 1.0  # width over height of an upright pixel
    transpose: bool = False  # this and then the two flips turn a stored picture upright
    flip_rows: bool = False
    flip_columns: bool = False

    def with_short_side(self, short_side: int) -> Size:
        """Returns the size in square pixels, with the long side rounded half up."""
        height = self.size[0]
        width = self.size[1] * self.pixel_aspect
        scale = short_side / min(height, width)
        return int(height * scale + 0.5), int(width * scale + 0.5)

    def shrunk(self, short_side: int) -> Size:
        """Returns an even size in square pixels whose short side is at most `short_side`. It never enlarges."""
        shown = min(self.size[0], round(self.size[1] * self.pixel_aspect))
        height, width = self.with_short_side(max(min(short_side, shown), 1))
        return height + height % 2, width + width % 2


def geometry_of(frame: av.VideoFrame, pixel_aspect: float = 1.0) -> Geometry:
    """Reads a frame's size and orientation."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    # x' = ax + cy, y' = bx + dy
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return Geometry((frame.width, frame.height), 1 / pixel_aspect, True, b < 0, c < 0)
    return Geometry((frame.height, frame.width), pixel_aspect, False, d < 0, a < 0)


def to_picture(frame: av.VideoFrame, geometry: Geometry, size: Size | None, scaler: VideoReformatter) -> Picture:
    """Turns a frame upright. With an even `size` it gets that size and 4:2:0 chroma; without, it loses nothing."""
    height, width = (size or geometry.size)[:: -1 if geometry.transpose else 1]
    name = frame.format.name
    if name.startswith(("yuv", "nv", "uyvy", "yuyv", "p01")):
        colours = Colours(frame.colorspace, frame.color_range == ColorRange.JPEG or name.startswith("yuvj"))
    else:
        colours = Colours(_SMPTE170M, full_range=True)
    if name not in _YUV420 or (frame.height, frame.width) != (height, width) or height % 2 or width % 2:
        levels = ColorRange.JPEG if colours.full_range else ColorRange.MPEG
        # FFmpeg's own way to RGB interpolates chroma between rows and repeats it between columns.
        lossless = "yuv422p" if 2 * frame.format.chroma_width(width) == width else "yuv444p"
        frame = scaler.reformat(
            frame,
            width,
            height,
            "yuv420p" if size else lossless,
            # Naming the same matrix and range on both sides keeps YUV values, which `colours` then explains.
            src_colorspace=Colorspace.ITU601,
            dst_colorspace=Colorspace.ITU601,
            src_color_range=levels,
            dst_color_range=levels,
            interpolation=Interpolation.BILINEAR if size else Interpolation.BICUBIC,
            threads=1,
        )
    y, u, v = (_upright(plane, geometry) for plane in frame.planes)
    return Picture(y, u, v, colours)


def _upright(plane: VideoPlane, geometry: Geometry) -> np.ndarray:
    pixels = np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))
    pixels = pixels.T if geometry.transpose else pixels
    return pixels[:: -1 if geometry.flip_rows else 1, :: -1 if geometry.flip_columns else 1]
