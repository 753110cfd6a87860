"""Translates a PyTorch state dict, with torchvision's or MMAction2's key names, into a `Recognizer`'s variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import nnx

from soar_jax.errors import SoarError, some_of
from soar_jax.models.recognizer import Recognizer

VariablePath = tuple[Any, ...]
_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def translate(
    state_dict: Mapping[str, np.ndarray], model: Recognizer, *, classifier: bool, origin: str
) -> dict[VariablePath, np.ndarray]:
    """Values for every variable of the backbone, and of the head if `classifier`. Image kernels are inflated.

    `model` may be abstract. A missing, extra or misshapen key raises an error that names `origin`.
    """
    unused = {key.removeprefix("module."): value for key, value in state_dict.items()}
    unused = {key: value for key, value in unused.items() if not key.endswith("num_batches_tracked")}
    mmaction = any(key.startswith("backbone.") for key in unused)
    values, missing, misshapen = {}, [], []
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        key = _torch_key(path, mmaction)
        tensor = unused.pop(key, None)
        if path[0] == "head" and not classifier:
            continue
        if tensor is None:
            missing.append(key)
            continue
        values[path] = _from_torch(tensor, variable.shape)
        if values[path].shape != variable.shape:
            expected = (*variable.shape[:-3:-1], *variable.shape[:-2])
            misshapen.append(f"{key} is {tuple(tensor.shape)}, not {expected}")
    kinds = {"missing": missing, "unexpected": list(unused), "wrong shape": misshapen}
    faults = [f"\n  {kind}: {some_of(keys, limit=3)}" for kind, keys in kinds.items() if keys]
    if faults:
        raise SoarError(f"{origin} does not fit the network. Use weights made for this backbone.{''.join(faults)}")
    return values


def assign(model: nnx.Module, values: Mapping[VariablePath, np.ndarray]) -> None:
    """Puts the result of `translate` into the model."""
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        if path in values:
            variable.set_value(values[path])


def _torch_key(path: VariablePath, mmaction: bool) -> str:
    leaf = _LEAVES[str(path[-1])]
    match path[:-1]:
        case ("backbone", "stages", int(stage), block, unit, layer):
            parent = f"layer{stage + 1}.{block}."
        case ("backbone", "stem", layer):
            parent, unit = "", "conv1"
        case _:
            return f"cls_head.fc_cls.{leaf}" if mmaction else f"fc.{leaf}"
    if mmaction:
        return f"backbone.{parent}{unit}.{layer}.{leaf}"
    if unit == "downsample":
        return f"{parent}downsample.{int(layer == 'bn')}.{leaf}"
    return f"{parent}{layer}{str(unit)[-1]}.{leaf}"


def _from_torch(tensor: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    tensor = np.asarray(tensor, np.float32)
    if tensor.ndim == 4 and len(shape) == 5:
        # A still video then gives the image network's activations, away from the clip's ends.
        tensor = np.repeat(tensor[:, :, None], shape[0], axis=2) / np.float32(shape[0])
    return tensor.transpose(*range(2, tensor.ndim), 1, 0) if tensor.ndim > 1 else tensor
