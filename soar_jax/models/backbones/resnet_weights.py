"""Translates a PyTorch state dict, with torchvision's or MMAction2's key names, into a ResNet's variables."""

from typing import Any

import numpy as np
from flax import nnx

from soar_jax.models.variables import StateDict, VariablePath, Variables, from_torch, refuse_misfit
from soar_jax.runtime.errors import SoarError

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


def translate(state_dict: StateDict, backbone: Any, head: nnx.Module | None, origin: str) -> Variables:
    """Returns values for every variable of the backbone and of any head, under paths that start with those words.

    Image kernels are inflated. The modules may be abstract. A missing, extra or misshapen key is an error.
    """
    unused = {key.removeprefix("module."): value for key, value in state_dict.items()}
    unused = {key: value for key, value in unused.items() if not key.endswith(_UNUSED)}
    mmaction = any(key.startswith("backbone.") for key in unused)
    if not mmaction and not backbone.is_plain_resnet:
        raise SoarError(
            f"{origin} has only a plain ResNet, and this backbone has more. Use MMAction2's weights for it."
        )
    values = {}
    missing = []
    misshapen = []
    if head is None:
        unused = {key: value for key, value in unused.items() if not key.startswith(("fc.", "cls_head.fc_cls."))}
    for path, variable in nnx.to_flat_state(nnx.state({"backbone": backbone, "head": head})):
        key = _torch_key(path, mmaction, backbone.spec.shift)
        tensor = unused.pop(key, None)
        if tensor is None:
            missing.append(key)
            continue
        values[path] = from_torch(_inflated(tensor, variable.shape))
        if values[path].shape != variable.shape:
            expected = (*variable.shape[:-3:-1], *variable.shape[:-2])
            misshapen.append(f"{key} is {tuple(tensor.shape)}, not {expected}")
    refuse_misfit(origin, missing, list(unused), misshapen)
    return values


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


def _inflated(tensor: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    tensor = np.asarray(tensor, np.float32)
    if tensor.ndim == 4 and len(shape) == 5:
        # A still video then gives the image network's activations, away from the clip's ends.
        tensor = np.repeat(tensor[:, :, None], shape[0], axis=2) / np.float32(shape[0])
    return tensor
