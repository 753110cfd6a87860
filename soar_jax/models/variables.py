"""A module's variables as plain arrays, and what importing them from PyTorch has in common."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flax import nnx

from soar_jax.runtime.errors import SoarError, some_of

VariablePath = tuple[Any, ...]
Variables = dict[VariablePath, np.ndarray]
StateDict = Mapping[str, np.ndarray]  # by PyTorch's names, and in its layouts


def assign(module: nnx.Module, values: Mapping[VariablePath, np.ndarray]) -> None:
    """Gives the module's variables the values at their paths. It may be abstract."""
    for path, variable in nnx.to_flat_state(nnx.state(module)):
        if path in values:
            variable.set_value(values[path])


def dotted(module: nnx.Module, prefix: str = "") -> dict[str, np.ndarray]:
    """Returns the module's values by their paths, joined with dots."""
    return {name: np.asarray(variable[...]) for name, variable in _by_name(module, prefix).items()}


def assign_dotted(module: nnx.Module, values: Mapping[str, np.ndarray], prefix: str = "") -> None:
    """Undoes `dotted`. It raises `KeyError` or `ValueError` for a value that is missing or does not fit."""
    for name, variable in _by_name(module, prefix).items():
        variable.set_value(values[name].reshape(variable.shape))


def from_torch(tensor: np.ndarray) -> np.ndarray:
    """Moves a kernel's output and input axes from the front to the back, in float32."""
    tensor = np.asarray(tensor, np.float32)
    return tensor.transpose(*range(2, tensor.ndim), 1, 0) if tensor.ndim > 1 else tensor


def refuse_misfit(origin: str, missing: Sequence[str], unexpected: Sequence[str], misshapen: Sequence[str]) -> None:
    """Raises an error if any keys of the weights from `origin` are at fault."""
    kinds = {"missing": missing, "unexpected": unexpected, "wrong shape": misshapen}
    faults = [f"\n  {kind}: {some_of(keys, limit=3)}" for kind, keys in kinds.items() if keys]
    if faults:
        raise SoarError(f"{origin} does not fit the network. Use weights made for this backbone.{''.join(faults)}")


def _by_name(module: nnx.Module, prefix: str) -> dict[str, Any]:
    return {prefix + ".".join(map(str, path)): variable for path, variable in nnx.to_flat_state(nnx.state(module))}
