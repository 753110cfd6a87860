"""The terms that DEAR (Bao et al., 2021) adds to the evidential loss, as its released code computes them."""

import jax
import jax.numpy as jnp

from soar_jax.losses.evidential import uncertainty

_EPSILON = 1e-10


def calibration_loss(alpha: jax.Array, labels: jax.Array, progress: jax.Array | float) -> jax.Array:
    """Computes EUC, [B]: be certain when right and uncertain when wrong.

    The first counts more as `progress` nears 1.
    """
    u = uncertainty(alpha)
    confidence = alpha.max(-1) / alpha.sum(-1)
    annealing = 0.01 ** (1 - progress)
    right = -annealing * confidence * jnp.log(jnp.maximum(1 - u, 0) + _EPSILON)
    wrong = -(1 - annealing) * (1 - confidence) * jnp.log(u + _EPSILON)
    return jnp.where(alpha.argmax(-1) == labels, right, wrong)


def hsic(x: jax.Array, y: jax.Array) -> jax.Array:
    """Estimates, with bias, how much the rows of x [B, I] and y [B, J] depend on each other; 0 for B < 4."""
    count = len(x)
    if count < 4:
        return jnp.zeros(())
    return (_centred_kernel(x) * _centred_kernel(y)).sum() / (count - 1) ** 2


def _centred_kernel(x: jax.Array) -> jax.Array:
    kernel = jnp.exp(-jnp.square(x[:, None] - x).sum(-1) / (2 * x.shape[-1]))
    return kernel - kernel.mean(0) - kernel.mean(1, keepdims=True) + kernel.mean()
