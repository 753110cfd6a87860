"""Files that are either whole or absent, and results that are reused only for the inputs they came from."""

import contextlib
import hashlib
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from soar_jax.errors import SoarError

Arrays = dict[str, np.ndarray]
ARRAYS_FORMAT = 1


def cache_dir(kind: str) -> Path:
    """A folder for things that can be made again, shared by all runs."""
    folder = Path(os.environ.get("SOAR_CACHE") or platformdirs.user_cache_dir("soar_jax")).absolute() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def fingerprint(*parts: Any) -> str:
    """A digest of JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2) + "\n")


def check_format(path: os.PathLike[str], found: int, known: int) -> None:
    if found > known:
        raise SoarError(f"{path} has format version {found}, and this release reads up to {known}. Upgrade soar_jax.")


def save_arrays(path: Path, arrays: Arrays) -> None:
    with replacing(path) as scratch:
        np.savez(scratch, allow_pickle=False, format=ARRAYS_FORMAT, **arrays)


def cached_arrays(path: Path, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays in the .npz file `path` if it was saved under `key`. Otherwise computes and saves them."""
    with contextlib.suppress(FileNotFoundError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        saved = np.lib.npyio.NpzFile(file)
        check_format(path, int(saved["format"]), ARRAYS_FORMAT)
        if saved["key"] == key:
            return {name: saved[name] for name in saved.files if name not in ("format", "key")}
    arrays = compute()
    save_arrays(path, arrays | {"key": np.array(key)})
    return arrays
