"""Videos on a disk: a file, a stretch of one, or a folder of numbered images."""

import dataclasses
import functools
import math
import os
import stat
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.runtime.storage import file_digest, file_version, short_digest
from soar_jax.video.containers import Encoded, reporting_damage
from soar_jax.video.decoding import decode_frames
from soar_jax.video.footage import Footage, image_footage
from soar_jax.video.images import frame_files
from soar_jax.video.index import VideoIndex, scan
from soar_jax.video.media import WHOLE, Media

_scan_once = functools.lru_cache(maxsize=16_384)(scan)


@dataclasses.dataclass(frozen=True, slots=True)
class File(Media):
    """A video file from `start` up to `end`, in seconds from its first frame, or a folder of frame images."""

    path: str
    start: float = 0.0
    end: float = math.inf

    @property
    def name(self) -> str:
        return self.path

    @property
    def stretch(self) -> tuple[float, float]:
        return self.start, self.end

    @property
    def recording(self) -> str:
        return self.path

    def open(self) -> Footage:
        with reporting_damage(self.path):
            status = Path(self.path).stat()
            if stat.S_ISDIR(status.st_mode):
                return self._open_folder()
        if status.st_size == 0:
            raise UnreadableVideoError(self.path, "it is empty")
        file = Encoded(self.path, file_version(status))
        whole = _footage(file, _scan_once(file))
        first, stop = map(whole.clock.first_frame_from, self.stretch)
        if first == stop:
            last = whole.clock.time_of(whole.frames - 1)
            reason = f"it has no frame from {self.start:g} s to {self.end:g} s (its last is at {last:g} s)"
            raise UnreadableVideoError(self.path, reason)
        return whole if stop - first == whole.frames else whole.part(first, stop)

    def digest(self) -> int:
        return _digest(self.path, self._file_versions())

    def version(self) -> int:
        return short_digest(repr((self._file_versions(), self.start, self.end)).encode())

    def _open_folder(self) -> Footage:
        if self.stretch != WHOLE:
            raise UnreadableVideoError(
                self.path, "a folder of images has no clock, so it cannot have a start or an end"
            )
        paths = _frame_paths(self.path)
        return image_footage(self.path, len(paths), lambda number: paths[number].read_bytes())

    def _file_versions(self) -> tuple[tuple[int, ...], ...]:
        with reporting_damage(self.path):
            status = Path(self.path).stat()
            if stat.S_ISDIR(status.st_mode):
                return tuple(file_version(path.stat()) for path in _frame_paths(self.path))
            return (file_version(status),)


@dataclasses.dataclass(frozen=True, slots=True)
class InMemory(Media):
    """The bytes of a video file."""

    content: bytes = dataclasses.field(repr=False)

    @property
    def name(self) -> str:
        return f"A video of {len(self.content):,} bytes"

    def open(self) -> Footage:
        file = Encoded(self.name, content=self.content)
        return _footage(file, scan(file))

    def digest(self) -> int:
        return short_digest(self.content)


def read_frames(path: str | os.PathLike[str], indices: Sequence[int] | np.ndarray) -> np.ndarray:
    """Reads upright uint8 RGB frames [N, H, W, 3] at the stored size, from a video file or a folder of frame images.

    Frames are numbered from 0 as `ffmpeg -i FILE -fps_mode passthrough` emits them. Indices may repeat, in any order.
    """
    footage = File(os.fspath(path)).open()
    indices = np.asarray(indices)
    if indices.size and (indices.ndim != 1 or indices.dtype.kind not in "iu"):
        raise SoarError(f"{path}: frame indices must be a flat list of whole numbers.")
    if outside := indices[(indices < 0) | (indices >= footage.frames)].tolist():
        raise SoarError(f"{path} has frames 0 to {footage.frames - 1}, so there is no frame {outside[0]}.")
    return footage.read(indices.tolist())


def _footage(file: Encoded, index: VideoIndex) -> Footage:
    return Footage(index.clock, index.geometry, functools.partial(decode_frames, file, index), index.truncated)


def _frame_paths(folder: str) -> list[Path]:
    return [Path(folder, name) for name in frame_files(folder, (entry.name for entry in os.scandir(folder)))]


@functools.lru_cache(maxsize=64)  # for the many stretches of one long file
def _digest(path: str, _versions: object) -> int:
    with reporting_damage(path):
        paths = _frame_paths(path) if Path(path).is_dir() else [Path(path)]
        return short_digest("".join(map(file_digest, paths)).encode())
