"""XLA's own 3D convolution and pooling, which an accelerator's libraries are made for."""

import jax
import jax.numpy as jnp
from jax import lax

Triple = tuple[int, int, int]


def conv3d(x: jax.Array, kernel: jax.Array, stride: Triple) -> jax.Array:
    """Convolves x [B, T, H, W, I] with kernel [t, h, w, I / groups, O]."""
    margins = [(size // 2, size // 2) for size in kernel.shape[:3]]
    groups = x.shape[-1] // kernel.shape[3]
    axes = ("NDHWC", "DHWIO", "NDHWC")
    return lax.conv_general_dilated(x, kernel, stride, margins, dimension_numbers=axes, feature_group_count=groups)


def max_pool(x: jax.Array, size: Triple, stride: Triple) -> jax.Array:
    """Max-pools [B, T, H, W, C], padded by (k - 1) // 2."""
    margins = [((length - 1) // 2,) * 2 for length in (1, *size, 1)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, *size, 1), (1, *stride, 1), margins)
