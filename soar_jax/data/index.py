"""Counts a video's frames and finds the places where decoding can start. File headers are not trusted."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from soar_jax.errors import SoarError

# PyAV 18 fails on titles that are not UTF-8, which HMDB51 has. PyAV 19 neither fails nor knows the option.
_OPEN_OPTIONS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_FRAME_PER_PACKET = {"h264", "hevc", "vp8", "vp9", "av1", "mpeg1video", "mpeg2video", "mpeg4", "mjpeg", "prores"}
_LARGEST_UNCODED_MPEG4_PACKET = 16


class UnreadableVideoError(SoarError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")


class Orientation(NamedTuple):
    """What turns a stored picture upright, in this order."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


class _Packet(NamedTuple):
    pts: int | None
    dts: int | None
    key: bool
    shown: bool


@dataclasses.dataclass(frozen=True)
class VideoIndex:
    frames: int
    key_frames: np.ndarray  # [K, 3], ascending and without frame 0: frame number, packet's pts, timestamp to seek to
    exact_timestamps: bool  # whether a frame carries the pts of its packet
    size: tuple[int, int]  # height and width of the upright picture, in stored pixels
    pixel_aspect: float  # width over height of an upright pixel
    orientation: Orientation


@contextlib.contextmanager
def open_video(path: str) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Opens a file's main video stream. Any failure of FFmpeg's inside the block becomes `UnreadableVideoError`."""
    try:
        # FFmpeg would take the start of a relative name such as "take:2.mp4" for a protocol.
        with av.open(str(Path(path).absolute()), **_OPEN_OPTIONS) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
                raise UnreadableVideoError(path, "it has no video stream")
            if stream.codec_context is None:
                raise UnreadableVideoError(path, "FFmpeg has no decoder for its codec")
            stream.codec_context.thread_count = 1  # callers decode many files at once
            yield container, stream
    except av.FFmpegError as error:
        raise UnreadableVideoError(path, f"it is damaged or is not a video ({error.strerror})") from error


def index_video(path: str) -> VideoIndex:
    try:
        status = Path(path).stat()
    except OSError as error:
        raise UnreadableVideoError(path, str(error.strerror).lower()) from error
    if status.st_size == 0:
        raise UnreadableVideoError(path, "the file is empty")
    return _index(path, status.st_ino, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=16384)
def _index(path: str, *_version: int) -> VideoIndex:
    with open_video(path) as (container, stream):
        codec = stream.codec_context.codec.canonical_name
        countable, first, packets = codec in _FRAME_PER_PACKET, None, []
        for packet in container.demux(stream):
            first = first or next(iter(packet.decode()), None)
            if packet.size:
                hidden = packet.is_discard or (codec == "vp8" and not memoryview(packet)[0] & 0x10)
                packets.append(_Packet(packet.pts, packet.dts, packet.is_keyframe, not hidden))
                countable &= codec != "mpeg4" or packet.size > _LARGEST_UNCODED_MPEG4_PACKET
        if first is None:
            raise UnreadableVideoError(path, "it has no frames")
        # H.264 may put each field in a packet, and AVI does not record the order in which B-frames are shown.
        countable &= not (codec == "h264" and first.interlaced_frame)
        countable &= not (container.format.name == "avi" and stream.codec_context.has_b_frames)
        aspect = float(stream.sample_aspect_ratio or 1)

    counted = _count_packets(packets) if countable else None
    frames, keys = counted or _count_by_decoding(path, packets)
    starts = [(n, p.pts, p.pts if p.dts is None else min(p.dts, p.pts)) for n, p in keys if n and p.pts is not None]
    orientation = _orientation(first)
    size = (first.height, first.width)
    if orientation.transpose:
        size, aspect = size[::-1], 1 / aspect
    return VideoIndex(frames, np.array(starts, np.int64).reshape(-1, 3), bool(counted), size, aspect, orientation)


def _count_packets(packets: list[_Packet]) -> tuple[int, list[tuple[int, _Packet]]] | None:
    """The frame count and the numbered key packets, or None where timestamps do not settle them."""
    if not packets[0].key or any(packet.pts is None for packet in packets):
        return None
    shown = [packet for packet in packets if packet.shown]
    times = np.array([packet.pts for packet in shown])
    ordered = np.unique(times)
    numbers = np.searchsorted(ordered, times)
    reordering = np.abs(numbers - np.arange(len(shown))).max()
    # Repeated times, frames that need pictures from before the file's start, or a clock that jumps back.
    if len(ordered) < len(times) or ordered[0] < packets[0].pts or reordering > 32:
        return None
    return len(shown), [(number, packet) for number, packet in zip(numbers, shown, strict=True) if packet.key]


def _count_by_decoding(path: str, packets: list[_Packet]) -> tuple[int, list[tuple[int, _Packet]]]:
    with open_video(path) as (container, stream):
        is_key = [frame.key_frame for frame in container.decode(stream)]
    numbers = np.flatnonzero(is_key).tolist()
    keys = [packet for packet in packets if packet.key and packet.shown]
    times = [packet.pts for packet in keys if packet.pts is not None]
    pair_up = len(numbers) == len(keys) and times == sorted(set(times))
    return len(is_key), list(zip(numbers, keys, strict=True)) if pair_up else []


def _orientation(frame: av.VideoFrame) -> Orientation:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # x' = ax + cy, y' = bx + dy
    return Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)
