"""Writes videos."""

import io
import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange

from soar_jax.video import packed
from soar_jax.video.footage import Footage

_X264 = {"crf": "20", "preset": "veryfast", "mbtree": "0"}  # with AVX-512, that tree gives other bytes from run to run


def write_mp4(path: Path, frames: np.ndarray, rate: int) -> None:
    """Writes uint8 RGB [N, H, W, 3] of an even size as an H.264 MP4."""
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("libx264", rate=rate, options={"crf": "18", "preset": "ultrafast"})
        encoder = stream.codec_context
        encoder.height = frames.shape[1]
        encoder.width = frames.shape[2]
        encoder.thread_count = 1
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def transcode(footage: Footage, short_side: int) -> bytes:
    """Encodes a video of a steady rate as an H.264 MP4."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        rate = Fraction(footage.rate).limit_denominator(1001) or Fraction(1)
        stream = container.add_stream("libx264", rate=rate, options=_X264)
        for number, frame in enumerate(_shrunk(footage, short_side)):
            if number == 0:
                encoder = stream.codec_context
                encoder.height = frame.height
                encoder.width = frame.width
                encoder.thread_count = 1
                encoder.colorspace = frame.colorspace
                encoder.color_range = frame.color_range
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def pack_video(footage: Footage, short_side: int) -> bytes:
    """Shrinks a video, and encodes it as the content of a record."""
    first = next(frames := _shrunk(footage, short_side))
    times = None if footage.clock.times is None else footage.clock.times.round(6).tolist()
    header = packed.Header(
        footage.frames, footage.rate, first.height, first.width, first.colorspace, first.color_range, times
    )
    return packed.encode(itertools.chain([first], frames), header)


def _shrunk(footage: Footage, short_side: int) -> Iterator[av.VideoFrame]:
    """Every frame: upright, in square pixels, and never enlarged."""
    height, width = footage.geometry.shrunk(short_side)
    for _, (y, u, v, colours) in footage.pictures(range(footage.frames), (height, width)):
        frame = av.VideoFrame.from_ndarray(np.concatenate([y, u, v], axis=None).reshape(-1, width), "yuv420p")
        frame.colorspace = colours.space
        frame.color_range = ColorRange.JPEG if colours.full_range else ColorRange.MPEG
        yield frame
