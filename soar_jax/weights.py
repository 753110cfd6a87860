"""Fetches pretrained weights and reads them as a state dict, without running any code that a file holds."""

import dataclasses
import re
from pathlib import Path

import huggingface_hub
import numpy as np
import pooch
import safetensors
import safetensors.numpy

from soar_jax.errors import SoarError
from soar_jax.storage import cache_dir, file_digest, replacing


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
    if path.suffix.lower() != ".safetensors":
        path = _converted(path, digest, origin)
    try:
        return Weights(safetensors.numpy.load_file(path), digest, origin)
    except (safetensors.SafetensorError, TypeError) as error:
        raise SoarError(f"{path} is not a readable safetensors file ({error}). Delete it and get it again.") from error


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


def _converted(path: Path, digest: str, origin: str) -> Path:
    """A safetensors copy of a PyTorch checkpoint, so that PyTorch is needed only once."""
    copy = cache_dir("weights") / f"{digest}.safetensors"
    if copy.exists():
        return copy
    try:
        import torch
    except ImportError as error:
        raise SoarError(f"Reading {origin} needs PyTorch, once. Install it with: pip install torch") from error
    try:
        # Places365 was saved by Python 2, hence latin-1.
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, encoding="latin1")
        state_dict = checkpoint.get("state_dict", checkpoint)
        arrays = {name: tensor.detach().float().contiguous().numpy() for name, tensor in state_dict.items()}
    except Exception as error:  # a damaged pickle can raise anything
        raise SoarError(
            f"{origin} is damaged, is no PyTorch state dict, or holds Python objects that are unsafe to load. "
            f"Replace {path}, or save its state_dict alone with safetensors."
        ) from error
    with replacing(copy) as scratch:
        safetensors.numpy.save_file(arrays, scratch)
    return copy
