"""Videos that are stored as one image per frame."""

import collections
import re
from collections.abc import Iterable
from typing import Any

import av

from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.video.containers import reporting_damage

_NUMBERED_IMAGE = re.compile(r"((?:[^.].*?)??)(\d+)\D*\.(?:jpe?g|png|bmp|tiff?|webp)", re.IGNORECASE)
_SIGNATURES = {b"\xff\xd8": "mjpeg", b"\x89P": "png", b"BM": "bmp", b"II": "tiff", b"MM": "tiff", b"RI": "webp"}


def is_frame(name: str) -> bool:
    """Tells whether a file is named like a numbered image."""
    return _NUMBERED_IMAGE.fullmatch(name) is not None


def frame_files(folder: str, names: Iterable[str]) -> list[str]:
    """Picks the frames among a folder's file `names`, by their numbers: 2.jpg comes before 10.jpg."""
    series = collections.defaultdict(list)
    for name in filter(is_frame, names):
        parts = re.split(r"(\d+)", name.rpartition(".")[0].lower())
        series["#".join(parts[::2])].append(([int(number) for number in parts[1::2]], name))
    # MMAction2 keeps optical flow beside the frames.
    series.pop("flow_x_#", None), series.pop("flow_y_#", None)
    if not series:
        raise UnreadableVideoError(folder, "it holds no numbered images")
    if len(series) > 1:
        raise UnreadableVideoError(folder, f"it mixes several series of images ({', '.join(sorted(series))})")
    return [name for _, name in sorted(*series.values())]


def decode_image(name: str, content: bytes) -> av.VideoFrame:
    """Decodes one frame of the video `name`."""
    if content[:2] not in _SIGNATURES:
        raise UnreadableVideoError(name, "one of its frames is not an image")
    # FFmpeg would paint in the rest of a JPEG whose last scan has no end marker.
    if content[:2] == b"\xff\xd8" and content.rfind(b"\xff\xd9") < content.rfind(b"\xff\xda"):
        raise UnreadableVideoError(name, "one of its frames is cut short")
    with reporting_damage(name):
        decoder: Any = av.CodecContext.create(_SIGNATURES[content[:2]], "r")
        decoder.thread_count = 1
        frames = decoder.decode(av.Packet(content))
    if not frames:
        raise UnreadableVideoError(name, "one of its frames is empty")
    return frames[0]
