"""Batch normalisation with PyTorch's constants and running statistics, so that ported weights train alike."""

import jax
import jax.numpy as jnp
from flax import nnx

EPSILON = 1e-5
MOMENTUM = 0.1


class BatchNorm(nnx.Module):
    """Normalises the last axis. Unlike `nnx.BatchNorm`, it keeps the unbiased variance."""

    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(jnp.ones(channels))
        self.bias = nnx.Param(jnp.zeros(channels))
        self.mean = nnx.BatchStat(jnp.zeros(channels))
        self.var = nnx.BatchStat(jnp.ones(channels))

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        """Normalises by the batch's statistics in training, and otherwise by the running ones."""
        exact = x.astype(jnp.float32)
        axes = tuple(range(x.ndim - 1))
        if train:
            mean = exact.mean(axes)
            gain, offset = self._observe(mean, jnp.square(exact).mean(axes) - jnp.square(mean), x.size // x.shape[-1])
        else:
            gain, offset = self._affine(self.mean[...], self.var[...])
        return (exact * gain + offset).astype(x.dtype)

    def of_product(self, x: jax.Array, matrix: jax.Array) -> jax.Array:
        """Normalises x [N, I] @ matrix [I, O] as training does, from the covariance of x.

        If O is well above I, that spares several passes over the product, forward and backward.
        """
        mean = x.mean(0)
        covariance = _gram(x) / len(x) - jnp.outer(mean, mean)
        gain, offset = self._observe(mean @ matrix, (covariance @ matrix * matrix).sum(0), len(x))
        return x @ (matrix * gain) + offset

    def _observe(self, mean: jax.Array, var: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
        var = jnp.maximum(var, 0.0)
        self.mean[...] += MOMENTUM * (mean - self.mean[...])
        self.var[...] += MOMENTUM * (var * (count / max(count - 1, 1)) - self.var[...])
        return self._affine(mean, var)

    def _affine(self, mean: jax.Array, var: jax.Array) -> tuple[jax.Array, jax.Array]:
        gain = self.scale[...] * jax.lax.rsqrt(var + EPSILON)
        return gain, self.bias[...] - mean * gain


@jax.custom_vjp
def _gram(x: jax.Array) -> jax.Array:
    """Its gradient takes one product, where JAX's would take two."""
    return x.T @ x


_gram.defvjp(lambda x: (_gram(x), x), lambda x, cotangent: (x @ (cotangent + cotangent.T),))
