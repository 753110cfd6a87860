"""Videos found by walking a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from soar_jax.data.images import is_frame
from soar_jax.data.video import Video
from soar_jax.errors import SoarError

VIDEO_SUFFIXES = (
    *(".3g2", ".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".h264", ".hevc", ".m2ts", ".m2v", ".m4v", ".mjpeg"),
    *(".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
)
_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def read_folder(root: Path) -> list[Video]:
    """All videos below `root`. A video's class is the first folder on the way to it, if there is one."""
    videos = []
    for name in walk(root):
        label, slash, _ = name.partition("/")
        videos.append(Video(name or root.name, str(root / name), label if slash else None))
    if not videos:
        raise SoarError(
            f"There are no videos in {root}. A video is a folder of numbered images, or a file whose name ends in "
            f"{', '.join(VIDEO_SUFFIXES)}."
        )
    return videos


def is_video_file(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def walk(root: Path) -> Iterator[str]:
    """The paths, relative to `root` and sorted, of video files and of folders of frames."""
    return _walk(str(root), "", ())


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link that leads back up
        return
    entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".") and entry.name not in _LITTER]
    found = False
    for entry in sorted(entries, key=lambda entry: entry.name):
        if entry.is_dir():
            for name in _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real)):
                found = True
                yield name
        elif is_video_file(entry.name):
            found = True
            yield prefix + entry.name
    # Images beside videos are their thumbnails.
    if not found and any(is_frame(entry.name) for entry in entries):
        yield prefix.removesuffix("/")
