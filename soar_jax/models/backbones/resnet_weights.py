"""Translates a PyTorch state dict, with torchvision's, MMAction2's or DINOv2's key names, into variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import nnx

from soar_jax.models.backbones.resnet import ResNet3D
from soar_jax.models.encoders import dinov2
from soar_jax.models.recognizer import Recognizer
from soar_jax.runtime.errors import SoarError, some_of

VariablePath = tuple[Any, ...]
_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
# MMAction2's names for the parts of the temporal pyramid.
_NECK = {
    "spatial": "spatial_modulation.spatial_modulation.0.0",
    "side": "aux_head.conv",
    "upward": "downsample_ops.0.conv.conv",
    "output": "pyramid_fusion",
    **{f"temporal.{n}": f"temporal_modulation_ops.{n}.conv.conv" for n in (0, 1)},
    **{f"fusions.{n}.joint": f"level_fusion_{n + 1}.fusion_conv" for n in (0, 1)},
    **{f"fusions.{n}.levels.{m}": f"level_fusion_{n + 1}.downsamples.{m}.conv" for n in (0, 1) for m in (0, 1)},
}
_UNUSED = ("num_batches_tracked", "aux_head.fc.weight", "aux_head.fc.bias")


def translate(
    state_dict: Mapping[str, np.ndarray], model: Recognizer, *, classifier: bool, origin: str
) -> dict[VariablePath, np.ndarray]:
    """Values for every variable of the backbone, and of the head if `classifier`. Image kernels are inflated.

    `model` may be abstract. A missing, extra or misshapen key raises an error that names `origin`.
    """
    unused = {key.removeprefix("module."): value for key, value in state_dict.items()}
    unused = {key: value for key, value in unused.items() if not key.endswith(_UNUSED)}
    mmaction = any(key.startswith("backbone.") for key in unused)
    if not mmaction and not isinstance(model.backbone, ResNet3D):
        raise SoarError(
            f"{origin} has only a plain ResNet, and this backbone has more. Use MMAction2's weights for it."
        )
    values, missing, misshapen = {}, [], []
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        key = _torch_key(path, mmaction, model.backbone.spec.shift)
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
    _refuse(origin, missing, list(unused), misshapen)
    return values


def translate_dinov2(state_dict: Mapping[str, np.ndarray], origin: str) -> dict[VariablePath, np.ndarray]:
    """Values for every variable of a `Dinov2`."""
    found = {key: np.asarray(value, np.float32) for key, value in state_dict.items() if key != "embeddings.mask_token"}
    found |= {key: _from_torch(value, ()) for key, value in found.items() if key.endswith(".weight")}
    misshapen = [key for key, shape in dinov2.SHAPES.items() if key in found and found[key].shape != shape]
    _refuse(origin, sorted(set(dinov2.SHAPES) - set(found)), sorted(set(found) - set(dinov2.SHAPES)), misshapen)
    return {("tensors", dinov2.variable_name(key)): value for key, value in found.items()}


def _refuse(origin: str, missing: list[str], unexpected: list[str], misshapen: list[str]) -> None:
    kinds = {"missing": missing, "unexpected": unexpected, "wrong shape": misshapen}
    faults = [f"\n  {kind}: {some_of(keys, limit=3)}" for kind, keys in kinds.items() if keys]
    if faults:
        raise SoarError(f"{origin} does not fit the network. Use weights made for this backbone.{''.join(faults)}")


def assign(model: nnx.Module, values: Mapping[VariablePath, np.ndarray]) -> None:
    """Puts the result of `translate` into the model."""
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        if path in values:
            variable.set_value(values[path])


def _torch_key(path: VariablePath, mmaction: bool, shift: bool) -> str:
    leaf = _LEAVES[str(path[-1])]
    match [part for part in path[:-1] if part != "trunk"]:
        case ["backbone", *branch, "stages", int(stage), block, unit, layer]:
            parent = f"layer{stage + 1}.{block}."
        case ["backbone", *branch, "stem", layer]:
            parent, unit = "", "conv1"
        case ["backbone", "laterals", stage]:
            return f"backbone.slow_path.{f'layer{stage}' if stage else 'conv1'}_lateral.conv.{leaf}"
        case ["backbone", *parts]:
            name = ".".join(map(str, parts))
            ours = next(start for start in _NECK if name.startswith(start))
            return f"neck.{_NECK[ours]}{name.removeprefix(ours)}.{leaf}"
        case _:
            return f"cls_head.fc_cls.{leaf}" if mmaction else f"fc.{leaf}"
    if mmaction:
        wrapped = ["net"] if shift and parent and (unit, layer) == ("conv1", "conv") else []
        return ".".join(["backbone", *branch, parent + unit, layer, *wrapped, leaf])
    if unit == "downsample":
        return f"{parent}downsample.{int(layer == 'bn')}.{leaf}"
    return f"{parent}{layer}{str(unit)[-1]}.{leaf}"


def _from_torch(tensor: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    tensor = np.asarray(tensor, np.float32)
    if tensor.ndim == 4 and len(shape) == 5:
        # A still video then gives the image network's activations, away from the clip's ends.
        tensor = np.repeat(tensor[:, :, None], shape[0], axis=2) / np.float32(shape[0])
    return tensor.transpose(*range(2, tensor.ndim), 1, 0) if tensor.ndim > 1 else tensor
