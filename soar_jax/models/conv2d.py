"""A 2D convolution of every frame, with gradients that stay fast on a CPU.

Inside a loop, such as the one over microbatches, XLA's CPU backend runs a convolution some thirty times slower unless
its axes are NHWC and HWIO, and those of JAX's own gradients are not. Accelerators keep JAX's gradients.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

Pair = tuple[int, int]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def conv_frames(x: jax.Array, kernel: jax.Array, stride: Pair, margin: Pair) -> jax.Array:
    """Convolves x [B, T, H, W, I], padded by `margin` on both sides, with kernel [h, w, I, O]."""
    return _convolve(x, kernel, stride, [(m, m) for m in margin])


def _convolve(x: jax.Array, kernel: jax.Array, stride: Pair, padding: list[Pair], spacing: Pair = (1, 1)) -> jax.Array:
    frames, axes = x.reshape(-1, *x.shape[2:]), ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(frames, kernel, stride, padding, lhs_dilation=spacing, dimension_numbers=axes)
    return y.reshape(*x.shape[:2], *y.shape[1:])


def _forward(x: jax.Array, kernel: jax.Array, stride: Pair, margin: Pair) -> tuple[jax.Array, Any]:
    return conv_frames(x, kernel, stride, margin), (x, kernel)


def _backward(stride: Pair, margin: Pair, saved: Any, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    native = functools.partial(_convolve, stride=stride, padding=[(m, m) for m in margin])
    return lax.platform_dependent(
        cpu=lambda: (_by_input(x, kernel, cotangent, stride, margin), _by_kernel(x, kernel, cotangent, stride, margin)),
        default=lambda: jax.vjp(native, x, kernel)[1](cotangent),
    )


def _by_input(x: jax.Array, kernel: jax.Array, cotangent: jax.Array, stride: Pair, margin: Pair) -> jax.Array:
    padding = [
        (k - 1 - m, size + m - 1 - (outputs - 1) * s)
        for size, outputs, k, s, m in zip(
            x.shape[2:4], cotangent.shape[2:4], kernel.shape[:2], stride, margin, strict=True
        )
    ]
    mirrored = lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    return _convolve(cotangent, mirrored, (1, 1), padding, spacing=stride)


def _by_kernel(x: jax.Array, kernel: jax.Array, cotangent: jax.Array, stride: Pair, margin: Pair) -> jax.Array:
    """Patches times cotangents, one moment at a time so that the patches take little memory."""
    h, w, _, outputs = kernel.shape

    def over(frames: jax.Array, gradient: jax.Array) -> jax.Array:
        frames = jnp.pad(frames, ((0, 0), (0, 0), *((m, m) for m in margin), (0, 0)))
        rows, columns = frames.shape[2] - h + 1, frames.shape[3] - w + 1
        taps = [frames[:, :, i : i + rows : stride[0], j : j + columns : stride[1]] for i in range(h) for j in range(w)]
        patches = jnp.concatenate(taps, axis=-1).reshape(-1, kernel.size // outputs)
        return (patches.T @ gradient.reshape(-1, outputs)).reshape(kernel.shape)

    def add_moment(time: jax.Array, total: jax.Array) -> jax.Array:
        return total + over(*(lax.dynamic_slice_in_dim(array, time, 1, axis=1) for array in (x, cotangent)))

    # Over several CPU devices each loop would hold an all-reduce, and JAX 0.10 deadlocks by running them in any order.
    if jax.device_count() > 1:
        return over(x, cotangent)
    return lax.fori_loop(0, x.shape[1], add_moment, jnp.zeros_like(kernel))


conv_frames.defvjp(_forward, _backward)
