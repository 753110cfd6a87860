"""Writes videos."""

import io
import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from soar_jax.video import packed
from soar_jax.video.footage import Footage
from soar_jax.video.timed import timed_frames

_X264 = {"crf": "20", "preset": "veryfast", "mbtree": "0"}  # with AVX-512, that tree gives other bytes from run to run
_QUICK_X264 = {"crf": "18", "preset": "ultrafast"}
_TICK = Fraction(1, 90_000)


def write_mp4(path: Path, frames: np.ndarray, rate: int) -> None:
    """Writes uint8 RGB [N, H, W, 3] of an even size as an H.264 MP4."""
    write_timed_mp4(path, ((number / rate, frame) for number, frame in enumerate(frames)), rate, _QUICK_X264)


def write_timed_mp4(
    path: Path, frames: Iterable[tuple[float, np.ndarray]], rate: float, options: dict[str, str] = _X264
) -> None:
    """Does the same for frames [H, W, 3] that come one by one, each after its time in seconds."""
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("libx264", rate=_as_fraction(rate), options=options, time_base=_TICK)
        tick = -1
        for seconds, pixels in frames:
            if tick < 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
                stream.codec_context.thread_count = 1
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = tick = max(round(seconds / _TICK), tick + 1)
            frame.time_base = _TICK
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def transcode(footage: Footage, short_side: int) -> bytes:
    """Encodes a video of a steady rate as an H.264 MP4."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=_as_fraction(footage.rate), options=_X264)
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
    scaler = VideoReformatter()
    return (frame.shrunk(short_side, scaler).frame for frame in timed_frames(footage))


def _as_fraction(rate: float) -> Fraction:
    return Fraction(rate).limit_denominator(1001) or Fraction(1)
