"""Winograd's minimal filtering (Lavin and Gray, 2016), which does a convolution in up to a quarter of the products.

Tiles of the input and the kernel are mixed into values of two polynomials, multiplied, and interpolated back. That
costs about a decimal digit, so it is for float32 only.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)  # and infinity; these lose less precision than whole numbers


class _Transforms(NamedTuple):
    inputs: np.ndarray  # [n, n], where n = tile + taps - 1
    kernel: np.ndarray  # [n, taps]
    outputs: np.ndarray  # [tile, n]


@functools.cache
def _transforms(tile: int, taps: int, axes: int) -> _Transforms:
    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: tile + taps - 2], count, increasing=True), np.eye(count)[-1]])

    matrices = np.linalg.inv(powers(tile + taps - 1)).T, powers(taps), powers(tile).T
    return _Transforms(*(functools.reduce(np.kron, [m] * axes).round(12).astype(np.float32) for m in matrices))


def mix_kernel(kernel: jax.Array, tile: int) -> jax.Array:
    """Transforms a kernel [k, k, I, O] into Winograd's domain, [n², I, O]."""
    taps = kernel.shape[0]
    return (_transforms(tile, taps, 2).kernel @ kernel.reshape(taps**2, -1)).reshape(-1, *kernel.shape[2:])


def convolve_frames(frames: jax.Array, mixed: jax.Array, tile: int, margin: int) -> jax.Array:
    """Convolves [F, H, W, I], padded by `margin`, with a mixed kernel."""
    (count, *size, channels) = frames.shape
    side = math.isqrt(len(mixed))
    overlap = side - tile
    transforms = _transforms(tile, side - tile + 1, 2)
    height, width = (length + 2 * margin - overlap for length in size)
    rows, columns = -(-height // tile), -(-width // tile)
    padding = [
        (margin, (tiles + 1) * tile - length - margin) for tiles, length in zip((rows, columns), size, strict=True)
    ]
    x = jnp.pad(frames, ((0, 0), *padding, (0, 0)))
    x = x.reshape(count, rows + 1, tile, columns + 1, tile, channels).transpose(2, 4, 0, 1, 3, 5)
    x = jnp.concatenate([x[:, :, :, :-1], x[:overlap, :, :, 1:]], axis=0)
    x = jnp.concatenate([x[:, :, :, :, :-1], x[:, :overlap, :, :, 1:]], axis=1)
    x = jnp.matmul(transforms.inputs, x.reshape(side**2, -1)).reshape(side**2, -1, channels)
    y = jnp.matmul(transforms.outputs, (x @ mixed).reshape(side**2, -1))
    y = y.reshape(tile, tile, count, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
    return y.reshape(count, rows * tile, columns * tile, -1)[:, :height, :width]


def convolve_time(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves [B, T, H, W, I] with a kernel [3, I, O]. T is a multiple of 4, and both ends get a frame of padding."""
    x = jax.lax.optimization_barrier(x)  # or XLA would compute it again for each of the six mixtures
    transforms = _transforms(4, 3, 1)
    padded = jnp.pad(x, ((0, 0), (1, 1), (0, 0), (0, 0), (0, 0)))

    def mix(matrix: np.ndarray, parts: list[jax.Array]) -> list[jax.Array]:
        return [
            functools.reduce(jnp.add, (w * part for w, part in zip(row, parts, strict=True) if w))
            for row in matrix.tolist()
        ]

    tiles = mix(transforms.inputs, [padded[:, start : start + x.shape[1] - 3 : 4] for start in range(6)])
    products = [
        a.reshape(-1, x.shape[-1]) @ b for a, b in zip(tiles, mix(transforms.kernel, list(kernel)), strict=True)
    ]
    frames = [y.reshape(*tiles[0].shape[:-1], -1) for y in mix(transforms.outputs, products)]
    return jnp.stack(frames, axis=2).reshape(*x.shape[:-1], -1)
