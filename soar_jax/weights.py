"""Fetches pretrained weights and reads them as a state dict, without running any code that a file holds."""

import dataclasses
import re
from pathlib import Path

import huggingface_hub
import numpy as np
import pooch
import safetensors.numpy

from soar_jax.errors import SoarError
from soar_jax.pth import UnsafePickleError, load_checkpoint
from soar_jax.storage import cache_dir, file_digest


@dataclasses.dataclass(frozen=True)
class Weights:
    state_dict: dict[str, np.ndarray]
    digest: str  # of the file's content
    origin: str  # for messages


def read_weights(location: str, key: str) -> Weights:
    """Reads `hf:OWNER/MODEL`, an http(s) address or a local file. `key` is the config key that named it."""
    origin = f"{location} ({key})"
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
        return Weights(read(path), digest, origin)
    except UnsafePickleError as error:
        raise SoarError(
            f"{origin} holds a Python object that is unsafe to load ({error}). If you trust the file, load it with "
            "PyTorch and save its state_dict alone."
        ) from error
    except Exception as error:  # a damaged file can make a reader raise anything
        raise SoarError(
            f"{origin} is damaged, or is neither a PyTorch state dict nor a safetensors file. Replace {path}."
        ) from error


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
