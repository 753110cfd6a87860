"""Videos found by walking a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from soar_jax.data.video import Video
from soar_jax.errors import SoarError, some_of

VIDEO_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "3g2 3gp asf avi dv flv gif m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv y4m".split()  # noqa: SIM905
)
_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def read_folder(root: Path, labelled: bool) -> list[Video]:
    """All videos below `root`. A video's class is the first folder on the way to it."""
    videos = [
        Video(name, f"{root}/{name}", name.partition("/")[0] if "/" in name else None)
        for name in _walk(str(root), "", ())
    ]
    if not videos:
        raise SoarError(f"There are no videos in {root}. Their names must end in {', '.join(VIDEO_SUFFIXES)}.")
    if labelled and (loose := [video.id for video in videos if video.label is None]):
        raise SoarError(
            f"{root} must hold one folder per class, but these videos are in none: {some_of(loose)}. "
            "Move each into a folder named after its class."
        )
    return videos


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link that leads back up
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in _LITTER:
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
        elif entry.name.lower().endswith(VIDEO_SUFFIXES):
            yield prefix + entry.name
