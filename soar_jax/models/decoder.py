"""The background decoder H_d of section 4.2."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from soar_jax.models.convolutions.conv3d import matmul
from soar_jax.models.convolutions.native import Triple
from soar_jax.models.norm import BatchNorm

WIDTHS = (256, 128, 64, 32, 3)


class Decoder(nnx.Module):
    """Five transposed 3D convolutions that undo the backbone's `strides`, with BatchNorm and LeakyReLU between.

    Each kernel is as large as its stride, so a layer is a matrix product that splits every cell into sub-cells.
    The sub-cells are put in their places once, at the end.
    """

    def __init__(self, features: int, strides: Sequence[Triple], *, rngs: nnx.Rngs) -> None:
        layers = zip((features, *WIDTHS[:-1]), reversed(strides), WIDTHS, strict=True)
        self.kernels = nnx.List(  # [I, t, h, w, O]
            nnx.Param(jax.random.normal(rngs.params(), (inputs, *stride, outputs)) / math.sqrt(inputs))
            for inputs, stride, outputs in layers
        )
        self.norms = nnx.List(BatchNorm(width) for width in WIDTHS[:-1])
        self.bias = nnx.Param(jnp.zeros(WIDTHS[-1]))

    def __call__(self, feature_map: jax.Array, train: bool) -> jax.Array:
        """Maps [B, T', H', W', D] to normalised float32 RGB [B, T, H, W, 3]."""
        batch, *cells, _ = feature_map.shape
        x = feature_map
        for layer, kernel in enumerate(self.kernels):
            x = matmul(x, kernel[...].reshape(kernel.shape[0], -1).astype(x.dtype))
            x = x.reshape(batch, math.prod(cells), -1, kernel.shape[-1])
            if layer < len(self.norms):
                x = jax.nn.leaky_relu(self.norms[layer](x, train))
        levels = [tuple(cells), *(kernel.shape[1:4] for kernel in self.kernels)]
        x = x.reshape(batch, *(size for level in levels for size in level), WIDTHS[-1])
        by_axis = [1 + 3 * level + axis for axis in range(3) for level in range(len(levels))]
        x = x.transpose(0, *by_axis, x.ndim - 1).reshape(batch, *map(math.prod, zip(*levels, strict=True)), -1)
        return x.astype(jnp.float32) + self.bias[...]
