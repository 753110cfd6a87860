"""Keeps a second process out of a folder. One that has died never blocks it."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import AnyPath, is_remote

LOCK_FILES = _LOCK, _LEASE = ".lock", ".lease"
_RENEWAL_SECONDS = 10.0


@contextlib.contextmanager
def exclusive(folder: AnyPath, refusal: str) -> Iterator[None]:
    """Holds the folder's lock during the block, or raises the `refusal` if another process has it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = (
            _lease(folder / _LEASE, refusal)
            if is_remote(folder)
            else filelock.FileLock(folder / _LOCK).acquire(blocking=False)
        )
    except filelock.Timeout:
        raise SoarError(refusal) from None
    with held:
        yield


def held_briefly(path: Path) -> filelock.BaseFileLock:
    """Returns a lock for reading and rewriting one local file. It waits for any other holder."""
    return filelock.FileLock(path.with_name(f".{path.name}.lock"))


@contextlib.contextmanager
def _lease(path: AnyPath, refusal: str) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting a file. A newcomer watches it, and needs no common clock."""

    def read() -> str:
        return path.read_text() if path.exists() else ""

    def renew() -> None:
        while not released.wait(_RENEWAL_SECONDS):
            with contextlib.suppress(Exception):  # the client has errors of many kinds, and the next try may work
                path.write_text(uuid.uuid4().hex)

    if seen := read():
        time.sleep(3 * _RENEWAL_SECONDS)
        if read() not in ("", seen):
            raise SoarError(refusal)
    path.write_text(ours := uuid.uuid4().hex)
    time.sleep(_RENEWAL_SECONDS / 5)  # of two that arrive together, the later writer stays
    if read() != ours:
        raise SoarError(refusal)
    released = threading.Event()
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        path.unlink(missing_ok=True)
