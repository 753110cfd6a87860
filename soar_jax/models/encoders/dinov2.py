"""DINOv2's small vision transformer (Oquab et al., 2024), for inference. Its variables have Hugging Face's names."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from soar_jax.models.convolutions.conv3d import matmul
from soar_jax.models.variables import StateDict, Variables, from_torch, refuse_misfit

PATCH, WIDTH = 14, 384
_HEADS = 6
_LAYERS = 12
_TRAINED_GRID = 37
_PROJECTIONS = [f"attention.attention.{name}" for name in ("query", "key", "value")]
Tensors = dict[str, jax.Array]


def _affine(name: str, *shape: int) -> dict[str, tuple[int, ...]]:
    return {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}


_LAYER = {
    **{
        key: shape
        for name in (*_PROJECTIONS, "attention.output.dense")
        for key, shape in _affine(name, WIDTH, WIDTH).items()
    },
    **_affine("norm1", WIDTH) | _affine("norm2", WIDTH),
    **_affine("mlp.fc1", WIDTH, 4 * WIDTH) | _affine("mlp.fc2", 4 * WIDTH, WIDTH),
    **{f"layer_scale{number}.lambda1": (WIDTH,) for number in (1, 2)},
}
SHAPES = {
    "embeddings.cls_token": (1, 1, WIDTH),
    "embeddings.position_embeddings": (1, 1 + _TRAINED_GRID**2, WIDTH),
    **_affine("embeddings.patch_embeddings.projection", PATCH, PATCH, 3, WIDTH) | _affine("layernorm", WIDTH),
    **{f"encoder.layer.{layer}.{name}": shape for layer in range(_LAYERS) for name, shape in _LAYER.items()},
}


def _variable_name(key: str) -> str:
    return key.replace(".", "_")


def translate_dinov2(state_dict: StateDict, origin: str) -> Variables:
    """Returns values for every variable of a `Dinov2`. A missing, extra or misshapen key is an error."""
    found = {key: np.asarray(value, np.float32) for key, value in state_dict.items() if key != "embeddings.mask_token"}
    found |= {key: from_torch(value) for key, value in found.items() if key.endswith(".weight")}
    misshapen = [key for key, shape in SHAPES.items() if key in found and found[key].shape != shape]
    refuse_misfit(origin, sorted(set(SHAPES) - set(found)), sorted(set(found) - set(SHAPES)), misshapen)
    return {("tensors", _variable_name(key)): value for key, value in found.items()}


class Dinov2(nnx.Module):
    """The network, with zeros until it is given its pretrained weights."""

    def __init__(self) -> None:
        self.tensors = nnx.Dict({_variable_name(key): nnx.Param(jnp.zeros(shape)) for key, shape in SHAPES.items()})

    def __call__(self, images: jax.Array) -> jax.Array:
        """Maps normalised images [B, S, S, 3], with S a multiple of 14, to float32 class tokens [B, 384]."""
        tensors = {key: self.tensors[_variable_name(key)].get_value() for key in SHAPES}
        count = images.shape[0]
        grid = images.shape[1] // PATCH
        patches = images.reshape(count, grid, PATCH, grid, PATCH, 3).swapaxes(2, 3).reshape(count, grid**2, -1)
        first, places = jnp.split(tensors["embeddings.position_embeddings"], [1], axis=1)
        places = places.reshape(_TRAINED_GRID, _TRAINED_GRID, WIDTH)
        places = jax.image.resize(places, (grid, grid, WIDTH), "cubic-pytorch", antialias=False).reshape(-1, WIDTH)
        token = jnp.broadcast_to(tensors["embeddings.cls_token"] + first, (count, 1, WIDTH))
        x = jnp.concatenate([token, _linear(patches, tensors, "embeddings.patch_embeddings.projection") + places], 1)
        for layer in range(_LAYERS):
            x = _layer(x, {name: tensors[f"encoder.layer.{layer}.{name}"] for name in _LAYER}, images.dtype)
        return _norm(x[:, 0], tensors, "layernorm")


@jax.jit(static_argnums=2)  # so that it is traced once for all layers
def _layer(x: jax.Array, tensors: Tensors, dtype: jnp.dtype) -> jax.Array:
    """The residual stream stays in float32, and the products take `dtype`."""
    y = _norm(x, tensors, "norm1").astype(dtype)
    query, key, value = (_linear(y, tensors, name).reshape(*y.shape[:2], _HEADS, -1) for name in _PROJECTIONS)
    y = jax.nn.dot_product_attention(query, key, value).reshape(y.shape)
    x += tensors["layer_scale1.lambda1"] * _linear(y, tensors, "attention.output.dense")
    y = jax.nn.gelu(_linear(_norm(x, tensors, "norm2").astype(dtype), tensors, "mlp.fc1"), approximate=False)
    return x + tensors["layer_scale2.lambda1"] * _linear(y, tensors, "mlp.fc2")


def _linear(x: jax.Array, tensors: Tensors, name: str) -> jax.Array:
    kernel, bias = (tensors[f"{name}.{leaf}"].astype(x.dtype) for leaf in ("weight", "bias"))
    return matmul(x, kernel.reshape(-1, len(bias))) + bias


def _norm(x: jax.Array, tensors: Tensors, name: str) -> jax.Array:
    return jax.nn.standardize(x, epsilon=1e-6) * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]
