"""Batch normalisation with PyTorch's constants and running statistics, so that ported weights train alike."""

import jax
import jax.numpy as jnp
from flax import nnx

EPSILON = 1e-5
MOMENTUM = 0.1


class BatchNorm(nnx.Module):
    """Normalises the last axis. Unlike `nnx.BatchNorm`, it keeps the unbiased variance."""

    def __init__(self, channels: int, initial_scale: float = 1.0) -> None:
        self.scale = nnx.Param(jnp.full(channels, initial_scale, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(channels))
        self.mean = nnx.BatchStat(jnp.zeros(channels))
        self.var = nnx.BatchStat(jnp.ones(channels))

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        exact = x.astype(jnp.float32)
        mean, var = self.mean[...], self.var[...]
        if train:
            axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
            mean = exact.mean(axes)
            var = jnp.maximum(jnp.square(exact).mean(axes) - jnp.square(mean), 0.0)
            self.mean[...] += MOMENTUM * (mean - self.mean[...])
            self.var[...] += MOMENTUM * (var * (count / max(count - 1, 1)) - self.var[...])
        return ((exact - mean) * (self.scale[...] * jax.lax.rsqrt(var + EPSILON)) + self.bias[...]).astype(x.dtype)
