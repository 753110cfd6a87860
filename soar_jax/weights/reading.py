"""Fetches pretrained weights and reads them as a state dict, without running any code that a file holds."""

import dataclasses
import re
from pathlib import Path

import huggingface_hub
import numpy as np
import pooch
import safetensors.numpy

from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import AnyPath, cache_dir, file_digest, fingerprint, is_saved, load_arrays, save_arrays
from soar_jax.weights.pth import UnsafePickleError, load_checkpoint


@dataclasses.dataclass(frozen=True)
class Weights:
    """Pretrained weights, and where they came from."""

    state_dict: dict[str, np.ndarray]
    digest: str  # of the file's content
    origin: str  # for messages
    location: str


def read_weights(location: str, key: str, kept: AnyPath | None = None) -> Weights:
    """Reads `hf:OWNER/MODEL`, an http(s) address or a local file. `key` is the config key that named it.

    Unless it is a file that is here, a copy that `keep_weights` left in the folder `kept` takes its place.
    """
    origin = f"{location} ({key})"
    if kept and not Path(location).expanduser().is_file() and (copy := load_arrays(_copy_of(location, kept))):
        return Weights({name: copy[name] for name in copy if name != "digest"}, str(copy["digest"]), origin, location)
    try:
        path = _fetch(location)
        digest = file_digest(path)
    except (OSError, ValueError) as error:
        raise SoarError(
            f"Cannot get the weights {origin}: {str(error).strip().splitlines()[0]}\n"
            f"Download them yourself and pass --config.{key}=FILE."
        ) from error
    read = safetensors.numpy.load_file if path.suffix.lower() == ".safetensors" else _read_pth
    try:
        return Weights(read(path), digest, origin, location)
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


def _copy_of(location: str, folder: AnyPath) -> AnyPath:
    return folder / f"{fingerprint(location)}.npz"


def _fetch(location: str) -> Path:
    if location.startswith("hf:"):
        return Path(huggingface_hub.hf_hub_download(location.removeprefix("hf:"), "model.safetensors"))
    if not location.startswith(("http://", "https://")):
        return Path(location).expanduser()
    pooch.get_logger().setLevel("WARNING")
    path = Path(pooch.retrieve(location, known_hash=None, path=cache_dir("downloads"), progressbar=True))
    # PyTorch's convention: a published file's name ends with the start of its SHA-256.
    promised = re.search(r"-([0-9a-f]{8})\.pth$", location)
    if promised and not promised[1].isdigit() and not file_digest(path).startswith(promised[1]):
        path.unlink()
        raise ValueError("the download does not have the checksum in its name")
    return path


def _read_pth(path: Path) -> dict[str, np.ndarray]:
    checkpoint = load_checkpoint(path)
    state_dict = dict(checkpoint.get("state_dict", checkpoint))
    if strangers := [name for name, value in state_dict.items() if not isinstance(value, np.ndarray)]:
        raise ValueError(f"{strangers[0]!r} is not a tensor")
    return state_dict
