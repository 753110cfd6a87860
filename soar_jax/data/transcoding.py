"""Encodes a video again so that it is small, and quick to seek in and to decode."""

import io
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange

from soar_jax.data.footage import Footage

# Without B-frames, CABAC or deblocking, a clip costs at most 15 spare frames, and cheap ones.
_X264 = {"crf": "20", "preset": "veryfast", "tune": "fastdecode", "g": "16", "bf": "0"}
# With AVX-512, x264's macroblock tree gives other bytes from run to run.
_X264 |= {"mbtree": "0"}


def write_mp4(path: Path, frames: np.ndarray, rate: int) -> None:
    """From uint8 RGB [N, H, W, 3] of an even size."""
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("libx264", rate=rate, options={"crf": "18", "preset": "ultrafast"})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.thread_count = frames.shape[1], frames.shape[2], 1
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def transcode(footage: Footage, short_side: int) -> bytes:
    """An H.264 MP4 of every frame: upright, in square pixels, at a constant rate, and never enlarged."""
    geometry = footage.geometry
    shown = min(geometry.size[0], round(geometry.size[1] * geometry.pixel_aspect))
    height, width = (side + side % 2 for side in geometry.with_short_side(max(min(short_side, shown), 1)))
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        rate = Fraction(footage.rate).limit_denominator(1001) or Fraction(1)
        stream = container.add_stream("libx264", rate=rate, options=_X264)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.thread_count = height, width, 1
        for number, (y, u, v, colours) in footage.pictures(range(footage.frames), (height, width)):
            planes = np.concatenate([y, u, v], axis=None).reshape(-1, width)
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts, frame.colorspace = number, colours.space
            frame.color_range = ColorRange.JPEG if colours.full_range else ColorRange.MPEG
            if number == 0:
                encoder.colorspace, encoder.color_range = frame.colorspace, frame.color_range
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()
