"""Fetches pretrained weights and reads them as a state dict, without running any code that a file holds."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import huggingface_hub
import numpy as np
import pooch
import safetensors

from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import (
    AnyPath,
    cache_dir,
    file_digest,
    file_version,
    fingerprint,
    is_saved,
    load_arrays,
    replacing,
    save_arrays,
)
from soar_jax.runtime.terminal import warn
from soar_jax.weights.pth import UnsafePickleError, load_checkpoint

_HUB_FILE = "model.safetensors"
_DIGEST_IN_NAME = re.compile(r"-(?!20[12]\d[01]\d[0-3]\d)([0-9a-f]{8})\.pth$")  # and not a date
_LARGE_FILE = 2**26  # bytes


@dataclasses.dataclass(frozen=True)
class Weights:
    """Pretrained weights, and where they came from."""

    state_dict: Mapping[str, np.ndarray]
    digest: str  # of the file's content
    origin: str  # for messages
    location: str
    path: Path | None = None  # of the file, unless they are a kept copy

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        """Returns each tensor's shape, without reading any that is still on the disk."""
        if isinstance(self.state_dict, _TensorFile):
            return self.state_dict.shapes
        return {name: values.shape for name, values in self.state_dict.items()}


class _TensorFile(Mapping[str, np.ndarray]):
    """A safetensors file that is read tensor by tensor, so that a large network is not in memory twice."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with safetensors.safe_open(path, framework="numpy") as file:
            self.shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.shapes:
            raise KeyError(name)
        # Closing the file each time drops the pages that were read from the process's memory.
        with safetensors.safe_open(self._path, framework="numpy") as file:
            return file.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


def read_weights(location: str, key: str, kept: AnyPath | None = None) -> Weights:
    """Reads `hf:OWNER/MODEL[@REVISION]`, an address, a file or a folder. `key` is the config key that named it.

    Unless it is a file that is here, a copy that `keep_weights` left in the folder `kept` takes its place.
    """
    origin = f"{location} ({key})"
    if kept and not Path(location).expanduser().is_file() and (copy := load_arrays(_copy_of(location, kept))):
        return Weights({name: copy[name] for name in copy if name != "digest"}, str(copy["digest"]), origin, location)
    try:
        path = _fetch(location)
        digest = _remembered_digest(path)
    except (OSError, ValueError) as error:
        raise SoarError(
            f"Cannot get the weights {origin}: {str(error).strip().splitlines()[0]}\n"
            f"Download them yourself and pass --config.{key}=FILE."
        ) from error
    read = _TensorFile if path.suffix.lower() == ".safetensors" else _read_pth
    try:
        return Weights(read(path), digest, origin, location, path)
    except UnsafePickleError as error:
        raise SoarError(
            f"{origin} holds a Python object that is unsafe to load ({error}). If you trust the file, load it with "
            "PyTorch and save its state_dict alone."
        ) from error
    except Exception as error:  # a damaged file can make a reader raise anything
        raise SoarError(
            f"{origin} is damaged, or is neither a PyTorch state dict nor a safetensors file. Replace {path}."
        ) from error


def keep_weights(weights: Weights, folder: AnyPath) -> None:
    """Copies weights into a folder, from which `read_weights` can take them when their source has gone."""
    if not is_saved(path := _copy_of(weights.location, folder), weights.digest):
        arrays = {name: values.astype(np.float32) for name, values in weights.state_dict.items()}
        save_arrays(path, arrays | {"digest": np.array(weights.digest)}, weights.digest)


def _remembered_digest(path: Path) -> str:
    """Reading gigabytes takes seconds, so the digest of a large file is kept until that file is written to."""
    status = path.stat()
    if status.st_size < _LARGE_FILE:
        return file_digest(path)
    name = fingerprint(str(path.resolve()), file_version(status))
    with contextlib.suppress(OSError):
        if re.fullmatch("[0-9a-f]{64}", kept := (cache_dir("digests") / name).read_text()):
            return kept
    digest = file_digest(path)
    with contextlib.suppress(OSError), replacing(cache_dir("digests") / name) as scratch:
        scratch.write_text(digest)
    return digest


def _copy_of(location: str, folder: AnyPath) -> AnyPath:
    return folder / f"{fingerprint(location)}.npz"


def _fetch(location: str) -> Path:
    if location.startswith("hf:"):
        return _fetch_from_hub(*location.removeprefix("hf:").split("@", 1))
    if not location.startswith(("http://", "https://")):
        path = Path(location).expanduser().absolute()
        return path / _HUB_FILE if path.is_dir() else path
    return _download(location)


def _download(location: str) -> Path:
    """The start of the file's SHA-256 can follow the address as #sha256=..., or end its name, as PyTorch has it."""
    pooch.get_logger().setLevel("WARNING")
    address = location.partition("#")[0]
    path = Path(pooch.retrieve(address, known_hash=None, path=cache_dir("downloads"), progressbar=True))
    promised = re.search(r"#sha256=([0-9a-f]+)$", location) or _DIGEST_IN_NAME.search(address)
    if promised and not file_digest(path).startswith(promised[1]):
        path.unlink()
        raise ValueError("the download does not have the checksum in its address")
    if not promised and address.startswith("http:"):
        warn(
            f"Warning: nothing proves that {address} came unaltered. If you trust this copy, add "
            f"#sha256={file_digest(path)} to the address, and other machines will insist on the same."
        )
    return path


def _fetch_from_hub(repository: str, revision: str | None = None) -> Path:
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE, revision=revision), str):
        return Path(cached)
    size = huggingface_hub.hf_hub_download(repository, _HUB_FILE, revision=revision, dry_run=True).file_size
    warn(f"Downloading {repository} from the Hugging Face hub, once: {(size or 0) / 1e6:,.0f} MB")
    return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE, revision=revision))


def _read_pth(path: Path) -> dict[str, np.ndarray]:
    checkpoint = load_checkpoint(path)
    state_dict = dict(checkpoint.get("state_dict", checkpoint))
    if strangers := [name for name, value in state_dict.items() if not isinstance(value, np.ndarray)]:
        raise ValueError(f"{strangers[0]!r} is not a tensor")
    return state_dict
