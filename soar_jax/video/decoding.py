"""Frame-exact decoding of chosen frames, each from the last key frame before it."""

import itertools
from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.video.containers import Encoded, open_video
from soar_jax.video.index import VideoIndex


class _LostPlaceError(Exception):
    """A seek did not lead to the key frame that the index promised."""


def decode_frames(video: Encoded, index: VideoIndex, numbers: list[int]) -> Iterator[av.VideoFrame]:
    """Yields the frames with the given distinct, ascending `numbers`."""
    done = 0
    try:
        for frame in _select(video, index, numbers, seek=True):
            yield frame
            done += 1
    except _LostPlaceError:
        yield from _select(video, index, numbers[done:], seek=False)


def _select(video: Encoded, index: VideoIndex, numbers: list[int], seek: bool) -> Iterator[av.VideoFrame]:
    keys = (np.searchsorted(index.key_frames[:, 0], numbers, "right") - 1).tolist()
    with open_video(video) as (container, stream):
        frames = container.decode(stream)
        position = 0
        for number, key in zip(numbers, keys, strict=True):
            # A short way is quicker to decode than to seek over.
            if seek and key >= 0 and index.key_frames[key, 0] > position + 2:
                if position == 0 and stream.codec_context.name == "h264":
                    next(frames, None)  # the first packet can hold parameters that the whole stream needs
                position, pts, timestamp = index.key_frames[key].tolist()
                frames = _decode_from(container, stream, pts, timestamp, index.exact_timestamps)
            frame = next(itertools.islice(frames, number - position, None), None)
            if frame is None:
                raise UnreadableVideoError(video.name, f"it is damaged: decoding ends before frame {number}")
            position = number + 1
            yield frame


def _decode_from(
    container: InputContainer, stream: av.VideoStream, pts: int, timestamp: int, exact: bool
) -> Iterator[av.VideoFrame]:
    """The frames from the key packet stamped `pts` on, wherever before it the container's seek lands."""
    for seconds_early in (0, 2, 30):  # MPEG streams have no index, and their seeks can land late
        try:
            container.seek(max(timestamp - int(seconds_early / (stream.time_base or 1)), 0), stream=stream)
        except av.FFmpegError as error:
            raise _LostPlaceError from error
        packets = container.demux(stream)
        start = next((p for p in packets if p.is_keyframe and p.pts is not None and p.pts >= pts), None)
        if start is not None and start.pts == pts:
            break
    else:
        raise _LostPlaceError
    frames = (frame for packet in itertools.chain([start], packets) for frame in packet.decode())
    # In an open group of pictures, frames that are shown before the key frame are stored after it.
    first = next((frame for frame in frames if frame.key_frame or (exact and (frame.pts or 0) >= pts)), None)
    if first is None or not first.key_frame or (exact and first.pts != pts):
        raise _LostPlaceError
    return itertools.chain([first], frames)
