"""Frame-exact decoding into upright 8-bit YUV planes."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from soar_jax.data.colour import colour_matrix, to_rgb
from soar_jax.data.index import Orientation, UnreadableVideoError, VideoIndex, index_video, open_video
from soar_jax.errors import SoarError

_YUV420 = ("yuv420p", "yuvj420p")


class Picture(NamedTuple):
    """One upright frame. The planes are views of the decoder's memory."""

    y: np.ndarray
    u: np.ndarray
    v: np.ndarray
    colour: np.ndarray  # see `colour_matrix`


class _LostPlaceError(Exception):
    """A seek did not lead to the key frame that the index promised."""


def read_frames(path: str | os.PathLike[str], indices: Sequence[int] | np.ndarray) -> np.ndarray:
    """Upright uint8 RGB frames [N, H, W, 3] at the stored size.

    Frames are numbered from 0 as `ffmpeg -i FILE -fps_mode passthrough` emits them. Indices may repeat, in any order.
    """
    path, indices = os.fspath(path), np.asarray(indices)
    index = index_video(path)
    if indices.size and (indices.ndim != 1 or indices.dtype.kind not in "iu"):
        raise SoarError(f"{path}: frame indices must be a flat list of whole numbers.")
    if outside := indices[(indices < 0) | (indices >= index.frames)].tolist():
        raise SoarError(f"{path} has frames 0 to {index.frames - 1}, so there is no frame {outside[0]}.")
    frames = np.empty((len(indices), *index.size, 3), np.uint8)
    for number, (y, u, v, colour) in decode(path, index, indices):
        u, v = (plane.repeat(y.shape[0] // u.shape[0], 0).repeat(y.shape[1] // u.shape[1], 1) for plane in (u, v))
        frames[indices == number] = to_rgb(y, u, v, colour).round()
    return frames


def decode(
    path: str, index: VideoIndex, numbers: np.ndarray, size: tuple[int, int] | None = None
) -> Iterator[tuple[int, Picture]]:
    """Yields each distinct frame of `numbers` with its number, in ascending order.

    With an even `size` (height, width), pictures have that size and 4:2:0 chroma. Without, they lose no resolution.
    """
    scaler = VideoReformatter()
    remaining = np.unique(numbers).tolist()[::-1]
    for seek in (True, False):
        try:
            for number, frame in _select(path, index, remaining[::-1], seek):
                yield number, _picture(frame, index, size, scaler)
                remaining.pop()
            return
        except _LostPlaceError:
            continue


def _select(path: str, index: VideoIndex, numbers: list[int], seek: bool) -> Iterator[tuple[int, av.VideoFrame]]:
    with open_video(path) as (container, stream):
        frames, position = container.decode(stream), 0
        for number in numbers:
            key = np.searchsorted(index.key_frames[:, 0], number, "right") - 1
            if seek and key >= 0 and index.key_frames[key, 0] > position:
                if position == 0 and stream.codec_context.name == "h264":
                    next(frames, None)  # the first packet can hold parameters that the whole stream needs
                position, pts, timestamp = index.key_frames[key].tolist()
                frames = _decode_from(container, stream, pts, timestamp, index.exact_timestamps)
            frame = next(itertools.islice(frames, number - position, None), None)
            if frame is None:
                raise UnreadableVideoError(path, f"it is damaged: decoding ends before frame {number}")
            position = number + 1
            yield number, frame


def _decode_from(
    container: InputContainer, stream: av.VideoStream, pts: int, timestamp: int, exact: bool
) -> Iterator[av.VideoFrame]:
    """The frames from the key packet stamped `pts` on, wherever before it the container's seek lands."""
    try:
        container.seek(timestamp, stream=stream)
    except av.FFmpegError as error:
        raise _LostPlaceError from error
    packets = container.demux(stream)
    start = next((p for p in packets if p.is_keyframe and p.pts is not None and p.pts >= pts), None)
    if start is None or start.pts != pts:
        raise _LostPlaceError
    frames = (frame for packet in itertools.chain([start], packets) for frame in packet.decode())
    # In an open group of pictures, frames that are shown before the key frame are stored after it.
    first = next((frame for frame in frames if frame.key_frame or (exact and (frame.pts or 0) >= pts)), None)
    if first is None or not first.key_frame or (exact and first.pts != pts):
        raise _LostPlaceError
    return itertools.chain([first], frames)


def _picture(
    frame: av.VideoFrame, index: VideoIndex, size: tuple[int, int] | None, scaler: VideoReformatter
) -> Picture:
    height, width = (size or index.size)[:: -1 if index.orientation.transpose else 1]
    name = frame.format.name
    is_yuv = name.startswith(("yuv", "nv", "uyvy", "yuyv", "p01"))
    full_range = not is_yuv or frame.color_range == ColorRange.JPEG or name.startswith("yuvj")
    colour = colour_matrix(frame.colorspace if is_yuv else 0, full_range)
    if name not in _YUV420 or (frame.height, frame.width) != (height, width) or height % 2 or width % 2:
        levels = ColorRange.JPEG if full_range else ColorRange.MPEG
        # FFmpeg's own way to RGB interpolates chroma between rows and repeats it between columns.
        lossless = "yuv422p" if 2 * frame.format.chroma_width(width) == width else "yuv444p"
        frame = scaler.reformat(
            frame,
            width,
            height,
            "yuv420p" if size else lossless,
            # Naming the same matrix and range on both sides keeps the values, which `colour` then explains.
            src_colorspace=Colorspace.ITU601,
            dst_colorspace=Colorspace.ITU601,
            src_color_range=levels,
            dst_color_range=levels,
            interpolation=Interpolation.BILINEAR if size else Interpolation.BICUBIC,
            threads=1,
        )
    y, u, v = (_upright(plane, index.orientation) for plane in frame.planes)
    return Picture(y, u, v, colour)


def _upright(plane: av.video.plane.VideoPlane, orientation: Orientation) -> np.ndarray:
    pixels = np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))
    pixels = pixels.T if orientation.transpose else pixels
    return pixels[:: -1 if orientation.flip_rows else 1, :: -1 if orientation.flip_columns else 1]
