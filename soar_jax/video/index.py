"""Counts a video's frames and finds the places where decoding can start. File headers are not trusted."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.video.clock import USUAL_RATE, Clock, continuous_stamps
from soar_jax.video.containers import Encoded, open_video
from soar_jax.video.pictures import Geometry, geometry_of

_FRAME_PER_PACKET = {"h264", "hevc", "vp8", "vp9", "av1", "mpeg1video", "mpeg2video", "mpeg4", "mjpeg", "prores"}
_LARGEST_UNCODED_MPEG4_PACKET = 16
_SAMPLED_PACKETS = 600  # over two of the usual longest group of pictures
_DEEPEST_REORDERING = 32


@dataclasses.dataclass(frozen=True)
class VideoIndex:
    """What one scan of a file's packets has found."""

    clock: Clock
    key_frames: np.ndarray  # [K, 3], ascending and without frame 0: frame number, packet's pts, timestamp to seek to
    exact_timestamps: bool  # whether a frame carries the pts of its packet
    geometry: Geometry
    truncated: bool


class _Packet(NamedTuple):
    pts: int | None
    dts: int | None
    key: bool
    shown: bool


class _Count(NamedTuple):
    frames: int
    keys: list[tuple[int, _Packet]]  # each key packet with its frame's number


def scan(video: Encoded) -> VideoIndex:
    """Indexes a video. Packets are read, but as a rule not decoded."""
    with open_video(video) as (container, stream):
        packets, first, skips_frames, truncated = _read_packets(container, stream)
        if first is None:
            raise UnreadableVideoError(video.name, "it has no frames")
        codec = stream.codec_context
        # AVI does not record the order in which B-frames are shown, and H.264 may give each field a packet.
        timed = not (container.format.name == "avi" and codec.has_b_frames)
        reliable = codec.codec.canonical_name in _FRAME_PER_PACKET and not (
            codec.name == "h264" and first.interlaced_frame
        )
        geometry = geometry_of(first, float(stream.sample_aspect_ratio or 1))
        tick = float(stream.time_base or 1)
        rate = float(stream.guessed_rate or USUAL_RATE)

    shown = [packet for packet in packets if packet.shown]
    count = _count_by_time(packets[0], shown) if timed else None
    exact = count is not None and reliable and not skips_frames
    if count is None or not exact:
        guess = count or _Count(len(shown), [(number, packet) for number, packet in enumerate(shown) if packet.key])
        sampled = not skips_frames and len(packets) > _SAMPLED_PACKETS and _sample_agrees(video, guess, len(packets))
        count = guess if sampled else _count_by_decoding(video, shown)
    return VideoIndex(_clock(shown, count.frames, tick, rate), _starts(count), exact, geometry, truncated)


def _read_packets(
    container: InputContainer, stream: av.VideoStream
) -> tuple[list[_Packet], av.VideoFrame | None, bool, bool]:
    """The packets, the first frame, whether some packets may hold no picture, and whether the file is cut short."""
    codec = stream.codec_context.codec.canonical_name
    matroska = "matroska" in container.format.name
    packets = []
    skips_frames = False
    truncated = False
    seconds = 0.0
    first: Any = None
    for packet in container.demux() if matroska else container.demux(stream):
        if matroska and packet.pts is not None:
            seconds = max(seconds, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
        if packet.stream is not stream:
            continue
        first = first or next(iter(packet.decode()), None)
        if packet.size:
            hidden = packet.is_discard or (codec == "vp8" and not memoryview(packet)[0] & 0x10)
            packets.append(_Packet(packet.pts, packet.dts, packet.is_keyframe, not hidden))
            skips_frames |= codec == "mpeg4" and packet.size <= _LARGEST_UNCODED_MPEG4_PACKET
            truncated = packet.is_corrupt
    # Matroska's reader drops a partial packet without a word, but its header knows the length.
    truncated |= matroska and seconds < 0.9 * (container.duration or 0) / av.time_base - 0.2
    return packets, first, skips_frames, truncated


def _count_by_time(first: _Packet, shown: list[_Packet]) -> _Count | None:
    if not first.key or first.pts is None or any(packet.pts is None for packet in shown):
        return None
    times = np.array([packet.pts for packet in shown])
    ordered = np.unique(times)
    numbers = np.searchsorted(ordered, times)
    reordering = np.abs(numbers - np.arange(len(shown))).max()
    # Repeated times, frames that need pictures from before the file's start, or a clock that jumps back.
    if len(ordered) < len(times) or ordered[0] < first.pts or reordering > _DEEPEST_REORDERING:
        return None
    return _Count(len(shown), [(n, packet) for n, packet in zip(numbers.tolist(), shown, strict=True) if packet.key])


def _sample_agrees(video: Encoded, guess: _Count, packets: int) -> bool:
    """Whether the start of a long video decodes as `guess` says, so that the rest need not be decoded."""
    is_key = _decoded_key_flags(video, _SAMPLED_PACKETS)
    settled = _SAMPLED_PACKETS - _DEEPEST_REORDERING
    expected = [number for number, _ in guess.keys if number < settled]
    all_shown = guess.frames == packets
    return all_shown and len(is_key) == _SAMPLED_PACKETS and np.flatnonzero(is_key[:settled]).tolist() == expected


def _count_by_decoding(video: Encoded, shown: list[_Packet]) -> _Count:
    is_key = _decoded_key_flags(video, None)
    numbers = np.flatnonzero(is_key).tolist()
    keys = [packet for packet in shown if packet.key]
    return _Count(len(is_key), list(zip(numbers, keys, strict=True)) if len(numbers) == len(keys) else [])


def _decoded_key_flags(video: Encoded, limit: int | None) -> list[bool]:
    """For each frame in the first `limit` packets, whether it is a key frame."""
    with open_video(video) as (container, stream):
        packets = itertools.islice((packet for packet in container.demux(stream) if packet.size), limit)
        flushed = itertools.chain(packets, [None])
        return [bool(frame.key_frame) for packet in flushed for frame in stream.codec_context.decode(packet)]


def _starts(count: _Count) -> np.ndarray:
    rows = [(n, p.pts, p.pts if p.dts is None else min(p.dts, p.pts)) for n, p in count.keys if p.pts is not None]
    starts = np.array(rows, np.int64).reshape(-1, 3)
    findable = bool((np.diff(starts[:, 1]) > 0).all())  # a seek can only find a time that occurs once
    return starts[(starts[:, 0] > 0) & findable]


def _clock(shown: list[_Packet], frames: int, time_base: float, stated_rate: float) -> Clock:
    """Goes by the packets' time stamps, or by the rate that the stream states if not every frame has its own."""
    shown_at = [packet.pts for packet in shown if packet.pts is not None]
    if len(shown_at) != frames or len(shown) != frames:
        return Clock(frames, stated_rate)
    stamps = continuous_stamps(shown_at, [packet.dts for packet in shown])
    if frames > 1 and np.median(np.diff(stamps)) == 0:
        return Clock(frames, stated_rate)
    return Clock.from_times((stamps - stamps[0]) * time_base)
