"""Videos found by walking a folder, and a count of all else that lies there."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.locking import LOCK_FILES
from soar_jax.video.files import File
from soar_jax.video.images import is_frame
from soar_jax.video.media import Video

VIDEO_SUFFIXES = (
    *(".3g2", ".3gp", ".3gpp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".ivf", ".m1v", ".m2t", ".m2ts"),
    *(".m2v", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".qt", ".rm", ".rmvb"),
    *(".ts", ".vob", ".webm", ".wmv", ".wtv", ".y4m"),
    # What surveillance recorders and camcorders write.
    *(".264", ".265", ".avc", ".dav", ".h264", ".h265", ".hevc", ".ifv", ".mjpeg", ".mjpg", ".mod", ".mxg", ".tod"),
)
_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


@dataclasses.dataclass
class PassedOver:
    """What a folder holds that is not taken for a video, by paths relative to it."""

    files: list[str] = dataclasses.field(default_factory=list)
    hidden: list[str] = dataclasses.field(default_factory=list)  # files, and folders that are not looked into
    classes: list[str] = dataclasses.field(default_factory=list)  # class folders without a video

    def describe(self) -> list[str]:
        """Returns a sentence for each kind that occurs."""
        kinds = {
            "class folder(s) without a video": self.classes,
            "file(s) not named like videos": self.files,
            "hidden file(s) or folder(s)": self.hidden,
        }
        return [f"Passed over {len(names)} {kind}: {some_of(names)}" for kind, names in kinds.items() if names]


def read_folder(root: Path, passed_over: PassedOver) -> list[Video]:
    """Lists all videos below `root`. A video's class is the first folder on the way to it, if there is one."""
    videos = []
    for name in walk(root, passed_over):
        label, slash, _ = name.partition("/")
        videos.append(Video(name or root.name, File(str(root / name)), label if slash else None))
    if not videos:
        raise SoarError(
            f"There are no videos in {root}. A video is a folder of numbered images, or a file whose name ends in "
            f"{', '.join(sorted(VIDEO_SUFFIXES))}."
        )
    used = {video.id.partition("/")[0] for video in videos}
    folders = (entry.name for entry in os.scandir(root) if entry.is_dir() and not _is_hidden(entry.name))
    passed_over.classes += sorted(set(folders) - used)
    return videos


def is_video_file(name: str) -> bool:
    """Tells by its ending whether a file is taken for a video."""
    return name.lower().endswith(VIDEO_SUFFIXES)


def walk(root: Path, passed_over: PassedOver) -> Iterator[str]:
    """Yields the paths, relative to `root` and sorted, of video files and of folders of frames."""
    return _walk(str(root), "", (), passed_over)


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...], passed_over: PassedOver) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link that leads back up
        return
    has_videos = False
    others = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name in LOCK_FILES:  # ours, as `soar clips` leaves it
            continue
        if _is_hidden(entry.name):
            passed_over.hidden.append(prefix + entry.name)
        elif entry.is_dir():
            for name in _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real), passed_over):
                has_videos = True
                yield name
        elif is_video_file(entry.name):
            has_videos = True
            yield prefix + entry.name
        else:
            others.append(entry.name)
    # Images beside videos are their thumbnails.
    if not has_videos and any(map(is_frame, others)):
        others = [name for name in others if not is_frame(name)]
        yield prefix.removesuffix("/")
    passed_over.files += [prefix + name for name in others]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _LITTER
