"""Turns the videos that a program gives into sources. A run must find them again, so lists are kept as tables."""

import csv
import hashlib
import io
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import fingerprint, replacing
from soar_jax.video.footage import array_footage
from soar_jax.video.transcoding import write_timed_mp4

Clip = str | os.PathLike[str] | bytes | np.ndarray  # a file or its bytes, or uint8 RGB [N, H, W, 3]
Item = Clip | tuple[Clip, str] | tuple[Clip, str, str]  # perhaps with its class, and then its group
Videos = str | os.PathLike[str] | Iterable[Item]  # a source, as on the command line, or a list

_NEARLY_LOSSLESS = {"crf": "8", "preset": "veryfast", "mbtree": "0"}


def as_source(videos: Videos, name: str, folder: Path, fps: float) -> str:
    """Returns a source as it is. A list goes into `folder`, as a table beside those videos that are on no disk."""
    if isinstance(videos, str | os.PathLike):
        return os.fspath(videos)
    table = io.StringIO()
    rows = [_row(item, f"{name}[{number}]", folder, fps) for number, item in enumerate(videos)]
    if not rows:
        raise SoarError(f"{name} lists no videos.")
    csv.writer(table).writerows([("path", "label", "group"), *dict.fromkeys(rows)])
    content = table.getvalue().encode(errors="backslashreplace")
    return str(_kept(content, folder, ".csv"))


def _row(item: Item, place: str, folder: Path, fps: float) -> tuple[str, ...]:
    video, *about = item if isinstance(item, tuple | list) and item else (item,)
    if len(about) > 2 or not isinstance(video, str | os.PathLike | bytes | np.ndarray):
        raise SoarError(
            f"{place} must be a video, (video, label) or (video, label, group). A video is a path, the bytes of a "
            "file, or an array of frames."
        )
    if isinstance(video, bytes):
        path = _kept(video, folder, ".video").name
    elif isinstance(video, np.ndarray):
        path = _encoded(video, folder, fps).name
    else:
        path = str(Path(video).expanduser().absolute())
    texts = ["" if text is None else str(text) for text in about]
    return path, *texts, *[""] * (2 - len(texts))


def _kept(content: bytes, folder: Path, suffix: str) -> Path:
    """Files are named by their content, so the same call again changes nothing."""
    path = folder / f"{hashlib.sha256(content).hexdigest()[:16]}{suffix}"
    if not path.exists():
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    return path


def _encoded(frames: np.ndarray, folder: Path, fps: float) -> Path:
    array_footage(frames, fps)  # refuses other shapes and types
    path = folder / f"{fingerprint(hashlib.sha256(frames.tobytes()).hexdigest(), frames.shape, fps)[:16]}.mp4"
    if not path.exists():
        to_even = [(0, frames.shape[1] % 2), (0, frames.shape[2] % 2), (0, 0)]
        timed = ((number / fps, np.pad(frame, to_even, "edge")) for number, frame in enumerate(frames))
        with replacing(path) as scratch:
            write_timed_mp4(scratch, timed, fps, _NEARLY_LOSSLESS)
    return path
