"""The video inside a packed record: an MP4 whose first track has the even frames, and whose second has the odd ones.

A clip of every second, fourth or eighth frame then decodes one track only. The codec is MPEG-4 Part 2, which takes
more space than H.264 but less time to decode.
"""

import heapq
import io
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av
import numpy as np

from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.video.clock import Clock
from soar_jax.video.containers import reporting_damage

_KEY_INTERVAL = 8  # frames of a track
_ENCODER = {"g": str(_KEY_INTERVAL), "bf": "0", "qmin": "3", "qmax": "3", "sc_threshold": "1000000000"}
_TICKS = 12  # a second, on the tracks' clock; the true rate is in the header


class Header(NamedTuple):
    """It is the file's comment, as JSON."""

    frames: int
    rate: float
    height: int
    width: int
    space: int  # FFmpeg's AVColorSpace
    range: int  # and its AVColorRange
    times: list[float] | None = None  # of each frame, unless the rate is steady; absent in packs of format 1

    def clock(self) -> Clock:
        """Returns the clock that the video had before it was packed."""
        return Clock.from_times(np.array(self.times)) if self.times else Clock(self.frames, self.rate)


def encode(frames: Iterable[av.VideoFrame], header: Header) -> bytes:
    """Encodes frames as the content of a record."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = json.dumps(header._asdict())
        tracks = [container.add_stream("mpeg4", rate=_TICKS, options=_ENCODER) for _ in range(min(header.frames, 2))]
        for encoder in (track.codec_context for track in tracks):
            encoder.height = header.height
            encoder.width = header.width
            encoder.thread_count = 1
        for number, frame in enumerate(frames):
            frame.pts = number // 2
            container.mux(tracks[number % 2].encode(frame))
        for track in tracks:
            container.mux(track.encode())
    return file.getvalue()


def read_header(name: str, content: bytes) -> Header:
    """Reads the header of a record's content."""
    with reporting_damage(name), av.open(io.BytesIO(content), "r", format="mp4") as container:
        try:
            return Header(**json.loads(container.metadata["comment"]))
        except (KeyError, ValueError, TypeError) as error:
            raise UnreadableVideoError(name, "its record is damaged") from error


def decode(name: str, content: bytes, header: Header, numbers: list[int]) -> Iterator[av.VideoFrame]:
    """Yields the frames with the given distinct, ascending `numbers`."""

    def from_track(track: int) -> Iterator[tuple[int, av.VideoFrame]]:
        with reporting_damage(name), av.open(io.BytesIO(content), "r", format="mp4") as container:
            stream = container.streams.video[track]
            position = -_KEY_INTERVAL
            stream.codec_context.thread_count = 1
            tick = float(stream.time_base or 1) * _TICKS
            for wanted in (number // 2 for number in numbers if number % 2 == track):
                if wanted - wanted % _KEY_INTERVAL > position + 1:
                    container.seek(round(wanted / tick), stream=stream)
                    frames = container.decode(stream)
                frame = next((frame for frame in frames if round((frame.pts or 0) * tick) == wanted), None)
                if frame is None:
                    raise UnreadableVideoError(name, "its record is damaged")
                position = wanted
                frame.colorspace = header.space
                frame.color_range = header.range
                yield 2 * wanted + track, frame

    return (frame for _, frame in heapq.merge(*map(from_track, np.unique(np.remainder(numbers, 2)).tolist())))
