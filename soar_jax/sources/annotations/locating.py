"""Finds the videos that annotations name, which were mostly elsewhere when they were annotated. Nothing is fetched."""

import collections
import functools
import itertools
import os
import re
import unicodedata
from pathlib import Path
from urllib.parse import unquote

from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.sources.annotations.marks import Mark
from soar_jax.sources.folders import PassedOver, is_video_file, walk

_SERVED_FILE = re.compile(r"/\?(?:d|filepath)=/*([^&]+)")  # as in Label Studio's /data/local-files/?d=
_REMOTE_FILE = re.compile(r"(?!file:)[a-z][a-z0-9+-]+://[^/]*/+([^?]*)")


def paths_in(address: str) -> tuple[str, ...]:
    """Returns the path in an address, unquoted and as it stands, since tools differ in whether they quote."""
    path = address.strip().replace("\\", "/")
    if match := _SERVED_FILE.search(path) or _REMOTE_FILE.match(path):
        path = match[1]
    path = re.sub(r"^file:(/+(?=\.\.?/))?", "", path)
    path = re.sub(r"^/+", "/", path)
    return tuple(dict.fromkeys((unquote(path), path))) if path else ()


class Locator:
    """Looks for videos where annotations say that they are, and then by their names anywhere below a folder."""

    def __init__(self, folder: Path, root: Path | None) -> None:
        self.folder = Path(os.path.normpath(root or folder))
        self._is_root = root is not None

    def find(self, mark: Mark) -> Path | None:
        """Returns the video of a mark, or None if it is nowhere. Several that fit equally are an error."""
        beside = self.folder if self._is_root else mark.file.parent
        for name in mark.names:
            path = Path(os.path.normpath(beside / name))
            is_overruled = self._is_root and name.startswith("/") and not path.is_relative_to(self.folder)
            if is_video_file(name) and not is_overruled and os.path.isfile(path):  # noqa: PTH113 (never raises)
                return path
        for name in mark.names:
            if namesakes := self._by_name.get(_plain(Path(name).name)):
                return _likeliest(mark, Path(name), namesakes)
        return None

    def expected(self, mark: Mark) -> Path:
        """Returns a path at which to report a video that is nowhere."""
        return self.folder / re.sub(r"[\0\ud800-\udfff]", "?", mark.names[0]).lstrip("/")

    def name_of(self, video: Path) -> str:
        """Returns a video's path as a table in the folder would give it."""
        is_near = video.is_relative_to(self.folder.parent)
        return os.path.relpath(video, self.folder) if is_near else str(video)

    @functools.cached_property
    def videos(self) -> list[Path]:
        """Returns all video files below the folder."""
        return [self.folder / name for name in walk(self.folder, PassedOver()) if is_video_file(name)]

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name = collections.defaultdict(list)
        for video in self.videos:
            by_name[_plain(video.name)].append(video)
            by_name[_plain(video.stem)].append(video)
        return by_name


def _plain(name: str) -> str:
    """A name as an upload leaves it, with underscores for spaces and without most punctuation."""
    return re.sub(r"[^\w.-]", "", unicodedata.normalize("NFC", name).replace(" ", "_"))


def _likeliest(mark: Mark, wanted: Path, namesakes: list[Path]) -> Path:
    """The video whose folders end most like the wanted ones, then the one spelt alike, then the one beside the file."""

    def merit(video: Path) -> tuple[int, bool, bool]:
        folders = zip(reversed(video.parent.parts), reversed(wanted.parent.parts), strict=False)
        shared = list(itertools.takewhile(lambda pair: pair[0] == pair[1], folders))
        return len(shared), wanted.name in (video.name, video.stem), video.parent == mark.file.parent

    best = max(map(merit, namesakes))
    videos = [video for video in namesakes if merit(video) == best]
    if len(videos) > 1:
        raise SoarError(
            f"{mark.place}: its video, {wanted.name}, could be any of {some_of(list(map(str, videos)))}. "
            "Add ::root=FOLDER for a folder that has only the right one."
        )
    return videos[0]
