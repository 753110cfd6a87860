"""Files that are either whole or absent, and results that are reused only for the inputs they came from."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from soar_jax.runtime.errors import SoarError

Arrays = dict[str, np.ndarray]
AnyPath: TypeAlias = Any  # a pathlib.Path, or an epath.Path on gs://
ARRAYS_FORMAT = 1


def as_path(text: str | os.PathLike[str]) -> AnyPath:
    """Turns text into an absolute local path, or into one on gs://."""
    if not is_remote(text):
        return Path(os.path.normpath(Path(text).expanduser().absolute()))
    if not str(text).startswith("gs://"):
        raise SoarError(f"{text} is neither a local path nor on gs://. Mount it, and name the folder.")
    import fsspec
    from etils import epath

    os.environ.setdefault("EPATH_USE_TF", "0")  # or a bucket would behave differently where TensorFlow is installed
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False  # it would hide what other hosts write
    return epath.Path(text)


def is_remote(path: AnyPath) -> bool:
    """Tells whether a path is in a bucket."""
    return "://" in str(path)


def is_bucket_fault(error: BaseException) -> bool:
    """Tells whether an error is one of those from the bucket's client that are no `OSError`."""
    return type(error).__module__.startswith(("gcsfs.", "google.auth.", "aiohttp."))


def remove_tree(folder: AnyPath) -> None:
    """Deletes a folder, if it exists."""
    if folder.exists():
        folder.rmtree() if is_remote(folder) else shutil.rmtree(folder)


def safe_name(name: str) -> str:
    """Turns someone's text into the name of a file. Different texts stay different."""
    safe = re.sub(r"[^\w.=+-]|^[.-]", "_", name)
    return name if safe == name and len(name) <= 120 else f"{safe[:100]}-{fingerprint(name)[:8]}"


def spreadsheet_text(text: str) -> str:
    """Escapes a cell of a CSV file that a spreadsheet would otherwise run as a formula."""
    return re.sub(r"^(?=\s*[=+\-@])", "'", text)


def cache_dir(kind: str) -> Path:
    """Returns a folder for things that can be made again, shared by all runs."""
    import platformdirs  # here, so that the benchmark of the step runs with JAX alone

    folder = Path(os.environ.get("SOAR_CACHE") or platformdirs.user_cache_dir("soar_jax")).absolute() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def fingerprint(*parts: Any) -> str:
    """Digests JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def short_digest(content: bytes) -> int:
    """Digests bytes into a 64-bit number that is never 0."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) or 1


def file_digest(path: str | Path) -> str:
    """Returns the SHA-256 of a file."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_version(status: os.stat_result) -> tuple[int, ...]:
    """Returns numbers that change with every write: the change time moves even if the modification time is put back."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """Yields a local scratch path that becomes `path` if the block succeeds."""
    if is_remote(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, path.name))
            path.write_bytes(scratch.read_bytes())  # an object appears only once it is whole
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk names no file
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: AnyPath, content: Any) -> None:
    """Writes a JSON file, which appears only when it is whole."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2) + "\n")


def check_format(path: os.PathLike[str], found: int, known: int) -> None:
    """Refuses a file of a later format version than this release knows."""
    if found > known:
        raise SoarError(f"{path} has format version {found}, and this release reads up to {known}. Upgrade soar_jax.")


def save_arrays(path: AnyPath, arrays: Arrays, key: str = "") -> None:
    """Writes an .npz file. `key` stands for the inputs that the arrays came from."""
    with replacing(path) as scratch:
        np.savez(scratch, allow_pickle=False, format=ARRAYS_FORMAT, key=key, **arrays)


def load_arrays(path: AnyPath, key: str | None = None, names: Collection[str] | None = None) -> Arrays | None:
    """Reads an .npz file. Returns None if it is absent, damaged, or was saved under another `key`."""
    with contextlib.suppress(FileNotFoundError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        saved = np.lib.npyio.NpzFile(file)
        check_format(path, int(saved["format"]), ARRAYS_FORMAT)
        if key is None or saved["key"] == key:
            return {
                name: saved[name] for name in (saved.files if names is None else names) if name not in ("format", "key")
            }
    return None


def is_saved(path: AnyPath, key: str) -> bool:
    """Tells whether an .npz file is there, and was saved under this `key`."""
    return load_arrays(path, key, names=()) is not None


def read_arrays(path: AnyPath) -> Arrays:
    """Reads an .npz file that must be there."""
    if (arrays := load_arrays(path)) is None:
        raise SoarError(f"{path} is missing or damaged. Delete it, and run the same command again.")
    return arrays


def markdown_text(text: str) -> str:
    """Escapes someone's text for one line of Markdown."""
    return re.sub(r"([\\`*_<>\[\]|&~$])", r"\\\1", " ".join(text.split()))
