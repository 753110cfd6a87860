"""Opens whatever a model is given: one video, or a stream."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from soar_jax.runtime.errors import SoarError
from soar_jax.video.files import File, InMemory
from soar_jax.video.footage import Footage, array_footage
from soar_jax.video.live.addresses import parse_address
from soar_jax.video.live.feed import Feed
from soar_jax.video.media import Video
from soar_jax.video.timed import TimedFrame, timed_frames

# A file or its bytes, a folder of frames, uint8 RGB [N, H, W, 3], or a record of a source.
Input = str | os.PathLike[str] | bytes | np.ndarray | Video
Frames = Iterable[np.ndarray] | Iterable[tuple[float, np.ndarray]]  # uint8 RGB [H, W, 3], perhaps after its seconds
StreamSource = int | str | os.PathLike[str] | Frames | Feed


def open_input(video: Input, fps: float) -> Footage:
    """Opens one video. `fps` is the frame rate of an array."""
    if isinstance(video, Video):
        return video.media.open_whole()
    if isinstance(video, str | os.PathLike):
        return File(os.fspath(video)).open_whole()
    if isinstance(video, bytes | bytearray | memoryview):
        return InMemory(bytes(video)).open_whole()
    return array_footage(np.asarray(video), fps)


def open_stream(source: StreamSource, fps: float) -> Iterable[TimedFrame | None]:
    """Opens a stream, whose frames have None between them at each break."""
    if isinstance(source, Feed):
        return source
    if isinstance(source, int):
        return Feed(parse_address(str(source)))
    if not isinstance(source, str | os.PathLike):
        return _timed_arrays(source, fps)
    if is_recording(text := os.fspath(source)):
        return timed_frames(open_input(text, fps))
    return Feed(parse_address(text))


def is_recording(text: str) -> bool:
    """Tells a video on the disk from the name of a live source."""
    return "://" not in text and not text.isdecimal() and (Path(text).is_file() or Path(text).is_dir())


def _timed_arrays(frames: Frames, fps: float) -> Iterator[TimedFrame]:
    first = None
    previous = -np.inf
    for number, item in enumerate(frames):
        seconds, pixels = item if isinstance(item, tuple) else (None, item)
        # A camera's library may fill the same array again.
        footage = array_footage(np.array(pixels)[None], fps)
        time = number / fps if seconds is None else float(seconds)
        if not previous < time < np.inf:
            raise SoarError(f"Frame {number} is at {time} s, but each frame must be later than the one before.")
        previous = time
        first = first or footage
        yield TimedFrame(time, fps, next(footage.decode([0])), first.geometry)
