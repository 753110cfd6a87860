"""3D convolution and pooling. On a CPU they are lowered to 2D convolutions, matrix products and slices.

XLA's own are several times slower there.
"""

import functools
import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax

from soar_jax.models.convolutions import native, winograd
from soar_jax.models.convolutions.conv2d import conv_frames
from soar_jax.models.convolutions.native import Triple
from soar_jax.runtime.devices import is_on_cpu


class Conv3D(nnx.Module):
    """A bias-free convolution of odd sizes, square in space, padded by (k - 1) / 2 on both sides as in PyTorch.

    `groups` above 1 are for kernels of one pixel.
    """

    def __init__(
        self, inputs: int, outputs: int, size: Triple, stride: Triple = (1, 1, 1), groups: int = 1, *, rngs: nnx.Rngs
    ) -> None:
        self.stride = stride
        he_fan_out = math.sqrt(2 / (outputs * math.prod(size)))
        self.kernel = nnx.Param(he_fan_out * jax.random.normal(rngs.params(), (*size, inputs // groups, outputs)))

    def __call__(self, x: jax.Array, frame_step: int = 1) -> jax.Array:
        """Computes every `frame_step`-th output frame, in the dtype of `x`."""
        return conv3d(x, self.kernel[...].astype(x.dtype), (self.stride[0] * frame_step, *self.stride[1:]))


def conv3d(x: jax.Array, kernel: jax.Array, stride: Triple) -> jax.Array:
    """Convolves x [B, T, H, W, I] with kernel [t, h, w, I / groups, O]."""
    if not is_on_cpu():
        return native.conv3d(x, kernel, stride)
    t, h, w, inputs, outputs = kernel.shape
    if h == w == 1:
        x = x[:, :, :: stride[1], :: stride[2]]
        if (groups := x.shape[-1] // inputs) > 1:
            taps = jnp.stack(_taps(x.reshape(*x.shape[:-1], groups, inputs), 1, t, stride[0]), axis=-2)
            y = jnp.einsum("...gti,tigo->...go", taps, kernel.reshape(t, inputs, groups, -1))
            return y.reshape(*y.shape[:-2], outputs)
        if t == 1:
            return matmul(x[:, :: stride[0]], kernel[0, 0, 0])
        if (t, stride[0], x.shape[1] % 4) == (3, 1, 0) and outputs >= 128 and exact_on_cpu(x):
            return winograd.convolve_time(x, kernel[:, 0, 0])
        # Whichever side is narrower is the one to hold t times over.
        if outputs < inputs:
            taps = matmul(x, jnp.moveaxis(kernel[:, 0, 0], 0, 1).reshape(inputs, t * outputs))
            parts = jnp.split(taps, t, axis=-1)
            return functools.reduce(jnp.add, [_taps(part, 1, t, stride[0])[i] for i, part in enumerate(parts)])
        return matmul(jnp.concatenate(_taps(x, 1, t, stride[0]), axis=-1), kernel.reshape(t * inputs, outputs))

    if outputs <= 8 and t > 1 and stride[0] == 1 and x.shape[1] % 2 == 0:
        # So few channels leave half of a vector register idle, so two frames are computed as one.
        pair = jnp.concatenate([jnp.pad(kernel, ((n, 1 - n), *[(0, 0)] * 4)) for n in (0, 1)], axis=-1)
        seen = _taps(x, 1, t, 1)
        y = _over_frames([*(tap[:, ::2] for tap in seen), seen[-1][:, 1::2]], pair, stride[1])
        return lax.collapse(jnp.stack(jnp.split(y, 2, axis=-1), axis=2), 1, 3)
    return _over_frames(_taps(x, 1, t, stride[0]), kernel, stride[1])


def _over_frames(taps: list[jax.Array], kernel: jax.Array, stride: int) -> jax.Array:
    """A 2D convolution, with the frames that the kernel spans as channels."""
    x = jnp.concatenate(taps, axis=-1)
    kernel = lax.collapse(jnp.moveaxis(kernel, 0, 2), 2, 4)
    y = conv_frames(lax.collapse(x, 0, 2), kernel, stride, len(kernel) // 2)
    return y.reshape(*x.shape[:2], *y.shape[1:])


def exact_on_cpu(x: jax.Array) -> bool:
    """Tells whether to use the shortcuts that need float32 products, and that are measured only on a CPU."""
    return x.dtype == jnp.float32 and is_on_cpu() and not jax.export.is_symbolic_dim(x.shape[0])


def matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """Computes [..., I] @ [I, O] as one 2D product, whose gradients need no transposed copies."""
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], matrix.shape[-1])


def max_pool(x: jax.Array, size: Triple, stride: Triple) -> jax.Array:
    """Max-pools [B, T, H, W, C], padded by (k - 1) // 2. As in PyTorch, the first of tied values takes the gradient."""
    if not is_on_cpu():
        return native.max_pool(x, size, stride)
    for axis in (1, 3, 2):
        taps = _taps(x, axis, size[axis - 1], stride[axis - 1], fill=-jnp.inf)
        x = functools.reduce(lambda best, tap: jnp.where(tap > best, tap, best), taps)
    return x


def _taps(x: jax.Array, axis: int, size: int, stride: int, fill: float = 0.0) -> list[jax.Array]:
    """What each of the `size` positions of a sliding window sees along `axis`."""
    margin = (size - 1) // 2
    x = jnp.pad(x, [(margin, margin) if i == axis else (0, 0) for i in range(x.ndim)], constant_values=fill)
    starts = x.shape[axis] - size + 1
    return [lax.slice_in_dim(x, i, i + starts, stride, axis) for i in range(size)]
