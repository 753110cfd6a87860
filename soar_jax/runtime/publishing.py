"""The one way to replace results: build them aside, then swap them all in, under the folder's lock.

New files are written below `.staged` in the folder. They count from the moment that their list is written there. Then
each is moved to its place. A process that dies before that moment has changed nothing, and one that dies after it
leaves moves that the lock's next holder finishes. This needs no atomic rename of a folder, so it works in a bucket too.
"""

import contextlib
import json
import os
from collections.abc import Iterator

from soar_jax.runtime.locking import LOCK_FILES, exclusive
from soar_jax.runtime.storage import AnyPath, is_remote, remove_tree, write_json

_STAGED, _LIST = ".staged", ".complete.json"
_FORMAT = 1
OWN_FILES = (_STAGED, *LOCK_FILES)  # what publishing itself can leave in a folder


class Draft:
    """The files of one publication, while they are being written."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder
        self.names: list[str] = []

    def file(self, destination: AnyPath) -> AnyPath:
        """Returns where to write the file that is to become `destination`."""
        name = destination.relative_to(self._folder).as_posix()
        self.names.append(name)
        staged = self._folder / _STAGED / name
        staged.parent.mkdir(parents=True, exist_ok=True)
        return staged


@contextlib.contextmanager
def claimed(folder: AnyPath, refusal: str) -> Iterator[None]:
    """Holds the folder's lock, and first finishes or discards what a dead holder was publishing."""
    with exclusive(folder, refusal):
        _settle(folder)
        yield


@contextlib.contextmanager
def publishing(folder: AnyPath) -> Iterator[Draft]:
    """Swaps in all of the draft's files if the block succeeds, or else none. The caller has `claimed` the folder."""
    draft = Draft(folder)
    staged = folder / _STAGED
    try:
        yield draft
        for name in draft.names:
            _flush(staged / name)
        write_json(staged / _LIST, {"format": _FORMAT, "files": draft.names})
    except OSError as error:
        error.filename = error.filename or str(folder)  # a full disk names no file
        raise
    finally:
        _settle(folder)


def read_published(folder: AnyPath, name: str) -> bytes:
    """Reads the newest published version of a file, also one that is still to be moved. It needs no lock."""
    if (folder / _STAGED / _LIST).exists():
        with contextlib.suppress(FileNotFoundError):
            return (folder / _STAGED / name).read_bytes()
    return (folder / name).read_bytes()


def published_path(folder: AnyPath, name: str) -> AnyPath:
    """Returns where the newest published version of a file is just now, for one that is too large to read whole."""
    is_waiting = (folder / _STAGED / _LIST).exists() and (folder / _STAGED / name).exists()
    return folder / _STAGED / name if is_waiting else folder / name


def is_published(folder: AnyPath, name: str) -> bool:
    """Tells whether `read_published` finds the file."""
    return published_path(folder, name).exists() or (folder / name).exists()  # it may move between the two looks


def _settle(folder: AnyPath) -> None:
    """Moves the files of a complete draft to their places, and removes whatever else is staged."""
    staged = folder / _STAGED
    if (staged / _LIST).exists():
        for name in json.loads((staged / _LIST).read_text())["files"]:
            is_inside = not name.startswith("/") and ".." not in name.split("/")  # the folder may be someone else's
            if is_inside and (staged / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staged / name).replace(folder / name)
        (staged / _LIST).unlink()
    remove_tree(staged)


def _flush(path: AnyPath) -> None:
    """Puts a file on the disk, so that a power cut cannot leave an empty one in place of the old."""
    if not is_remote(path):
        with path.open("r+b") as file:  # Windows flushes only what is open for writing
            os.fsync(file.fileno())
