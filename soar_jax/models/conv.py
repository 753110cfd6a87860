"""3D convolution and pooling, lowered to 2D convolutions, matrix products and slices.

XLA's own 3D convolution is several times slower on a CPU; benchmarks/run.py measures the gap.
"""

import functools
import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax

from soar_jax.models.conv2d import conv_frames

Triple = tuple[int, int, int]


class Conv3D(nnx.Module):
    """A bias-free convolution with odd kernel sizes, padded by (k - 1) / 2 on both sides as in PyTorch.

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
    t, h, w, inputs, outputs = kernel.shape
    if h == w == 1:
        x = x[:, :, :: stride[1], :: stride[2]]
        if (groups := x.shape[-1] // inputs) > 1:
            taps = jnp.stack(_taps(x.reshape(*x.shape[:-1], groups, inputs), 1, t, stride[0]), axis=-2)
            y = jnp.einsum("...gti,tigo->...go", taps, kernel.reshape(t, inputs, groups, -1))
            return y.reshape(*y.shape[:-2], outputs)
        if t == 1:
            return matmul(x[:, :: stride[0]], kernel[0, 0, 0])
        # Whichever side is narrower is the one to hold t times over.
        if outputs < inputs:
            taps = matmul(x, jnp.moveaxis(kernel[:, 0, 0], 0, 1).reshape(inputs, t * outputs))
            parts = jnp.split(taps, t, axis=-1)
            return functools.reduce(jnp.add, [_taps(part, 1, t, stride[0])[i] for i, part in enumerate(parts)])
        return matmul(_stack_time(x, t, stride[0]), kernel.reshape(t * inputs, outputs))

    x = _stack_time(x, t, stride[0])
    kernel = jnp.moveaxis(kernel, 0, 2).reshape(h, w, t * inputs, outputs)
    if inputs <= 4 and stride[1:] == (2, 2):
        return _stem(x, kernel)
    return conv_frames(x, kernel, stride[1:], (h // 2, w // 2))


def matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """[..., I] @ [I, O] as one 2D product, whose gradients need no transposed copies."""
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], matrix.shape[-1])


def max_pool(x: jax.Array, size: Triple, stride: Triple) -> jax.Array:
    """Max-pools [B, T, H, W, C], padded by (k - 1) // 2. As in PyTorch, the first of tied values takes the gradient."""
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


def _stack_time(x: jax.Array, size: int, stride: int) -> jax.Array:
    return jnp.concatenate(_taps(x, 1, size, stride), axis=-1)


def _stem(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A stride-2 convolution of few channels, as a stride-1 convolution of 2x2 pixel blocks."""
    (h, w), (height, width) = kernel.shape[:2], x.shape[2:4]
    margins = [(k // 2, k // 2 + size % 2) for k, size in ((h, height), (w, width))]
    x = jnp.pad(x, ((0, 0), (0, 0), *margins, (0, 0)))
    b, t, height, width, channels = x.shape
    x = x.reshape(b, t, height // 2, 2, width // 2, 2 * channels).swapaxes(3, 4)
    kernel = jnp.pad(kernel, ((0, 1), (0, 1), (0, 0), (0, 0)))
    kernel = kernel.reshape(h // 2 + 1, 2, w // 2 + 1, 2 * channels, -1).swapaxes(1, 2)
    return conv_frames(x.reshape(*x.shape[:4], -1), kernel.reshape(*kernel.shape[:2], 4 * channels, -1), (1, 1), (0, 0))
