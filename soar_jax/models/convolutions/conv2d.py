"""A 2D convolution of every frame on a CPU, with a faster way for it and for each of its gradients.

XLA's CPU backend can run a convolution some thirty times slower unless its axes are NHWC and HWIO, and those of JAX's
own gradients are not.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from soar_jax.models.convolutions import winograd

_FEWEST_PRODUCTS = 2**25  # on a smaller convolution, Winograd's method costs more to compile than it saves
_CACHED_VALUES = 2**18  # frames are taken a few at a time, so that what is made of them stays in the cache
_FEWEST_TILES = 48  # to pay for mixing the kernel
_FEWEST_CHANNELS = 48  # likewise for mixing the tiles; it is compared with I·O / (I + O)
_SHORT_ROW = 16  # XLA's convolution reads the whole kernel again for each row of its output


def conv_frames(frames: jax.Array, kernel: jax.Array, stride: int, margin: int) -> jax.Array:
    """Convolves frames [F, H, W, I], padded by `margin` on all sides, with a kernel [k, k, I, O]."""
    if jax.export.is_symbolic_dim(frames.shape[0]):  # an export, for any platform and batch
        return _native(frames, kernel, stride, margin)
    return _tuned(frames, kernel, stride, margin)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _tuned(frames: jax.Array, kernel: jax.Array, stride: int, margin: int) -> jax.Array:
    (inputs, outputs) = kernel.shape[2:]
    tile = _tile(frames, kernel, stride)
    if tile and inputs * outputs >= _FEWEST_CHANNELS * (inputs + outputs):
        mixed = winograd.mix_kernel(kernel, tile)
        chunks = _chunks(frames, _chunk_size(frames))
        convolve = functools.partial(winograd.convolve_frames, mixed=mixed, tile=tile, margin=margin)
        return convolve(frames) if len(chunks) == 1 else lax.collapse(lax.map(convolve, chunks), 0, 2)
    if frames.shape[2] <= _SHORT_ROW * stride and inputs >= 2 * _FEWEST_CHANNELS:
        patches = _patches(frames, len(kernel), stride, margin)
        return (lax.collapse(patches, 0, 3) @ lax.collapse(kernel, 0, 3)).reshape(*patches.shape[:3], outputs)
    return _native(frames, kernel, stride, margin)


def _patches(frames: jax.Array, size: int, stride: int, margin: int) -> jax.Array:
    """What the kernel sees at each place, [F, H', W', size² I]."""
    x = jnp.pad(frames, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
    rows, columns = (length - size + 1 for length in x.shape[1:3])
    places = itertools.product(range(size), repeat=2)
    return jnp.concatenate([x[:, i : i + rows : stride, j : j + columns : stride] for i, j in places], axis=-1)


def _native(frames: jax.Array, kernel: jax.Array, stride: int, margin: int) -> jax.Array:
    axes = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(frames, kernel, (stride, stride), [(margin, margin)] * 2, dimension_numbers=axes)


def _tile(frames: jax.Array, kernel: jax.Array, stride: int) -> int:
    """The side of Winograd's tiles, or 0 where they do not help."""
    count, height, width, _ = frames.shape
    is_small = count * height * width * kernel.size < _FEWEST_PRODUCTS
    if is_small or stride > 1 or frames.dtype != jnp.float32 or len(kernel) > 4:
        return 0
    tiles = {
        side: count * math.ceil(height / side) * math.ceil(width / side) for side in (4, 2) if side >= len(kernel) - 1
    }
    return next((side for side, number in tiles.items() if number >= _FEWEST_TILES), 0)


def _chunk_size(frames: jax.Array) -> int:
    # Over several CPU devices each loop would hold an all-reduce, and JAX 0.10 deadlocks by running them in any order.
    if jax.device_count() > 1 or frames.size <= 4 * _CACHED_VALUES:
        return len(frames)
    # Wide kernels are read once for each chunk, so they need larger ones.
    most = max(_CACHED_VALUES, 16 * frames.shape[-1] ** 2) // math.prod(frames.shape[1:])
    return max(size for size in range(1, max(most, 1) + 1) if len(frames) % size == 0)


def _chunks(x: jax.Array, size: int) -> jax.Array:
    return x.reshape(-1, size, *x.shape[1:])


def _forward(frames: jax.Array, kernel: jax.Array, stride: int, margin: int) -> tuple[jax.Array, Any]:
    return _tuned(frames, kernel, stride, margin), (frames, kernel)


def _backward(stride: int, margin: int, saved: Any, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    frames, kernel = saved
    return _by_input(frames, kernel, cotangent, stride, margin), _by_kernel(frames, kernel, cotangent, stride, margin)


def _by_input(frames: jax.Array, kernel: jax.Array, cotangent: jax.Array, stride: int, margin: int) -> jax.Array:
    if stride == 1:
        mirrored = lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
        return conv_frames(cotangent, mirrored, 1, len(kernel) - 1 - margin)
    # Each tap reaches one of the stride x stride interleaved grids of the input. XLA would multiply the gaps as well.
    (count, rows, columns, outputs) = cotangent.shape
    reach = (len(kernel) - 1) // stride + 1
    grids: dict[tuple[int, int], Any] = dict.fromkeys(itertools.product(range(stride), range(stride)), 0)
    for i, j in itertools.product(range(len(kernel)), repeat=2):
        tap = (cotangent.reshape(-1, outputs) @ kernel[i, j].T).reshape(count, rows, columns, -1)
        shifts = [(place // stride, reach - place // stride) for place in (i, j)]
        grids[i % stride, j % stride] += jnp.pad(tap, ((0, 0), *shifts, (0, 0)))
    whole = jnp.stack([jnp.stack([grids[i, j] for j in range(stride)], axis=3) for i in range(stride)], axis=2)
    whole = whole.reshape(count, (rows + reach) * stride, (columns + reach) * stride, -1)
    return whole[:, margin : margin + frames.shape[1], margin : margin + frames.shape[2]]


def _by_kernel(frames: jax.Array, kernel: jax.Array, cotangent: jax.Array, stride: int, margin: int) -> jax.Array:
    if stride == 2 and len(kernel) == 7:  # a stem: over 2x2 pixel blocks, it is a 4x4 convolution without a stride
        blocks = _in_blocks(
            jnp.pad(frames, ((0, 0), *((margin, margin + n % 2) for n in frames.shape[1:3]), (0, 0))), 1
        )
        blocked, unblock = jax.vjp(lambda k: _in_blocks(jnp.pad(k, ((0, 1), (0, 1), (0, 0), (0, 0))), 0), kernel)
        return unblock(_by_kernel(blocks, blocked, cotangent, 1, 0))[0]

    def summed(share: Callable[[jax.Array, jax.Array], jax.Array], like: jax.Array) -> jax.Array:
        if (size := _chunk_size(frames)) == len(frames):
            return share(frames, cotangent)
        pairs = _chunks(frames, size), _chunks(cotangent, size)
        return lax.scan(lambda total, pair: (total + share(*pair), None), jnp.zeros_like(like), pairs)[0]

    def from_patches(x: jax.Array, gradient: jax.Array) -> jax.Array:
        patches = lax.collapse(_patches(x, len(kernel), stride, margin), 0, 3)
        return (patches.T @ gradient.reshape(len(patches), -1)).reshape(kernel.shape)

    def from_tiles(x: jax.Array, gradient: jax.Array) -> jax.Array:
        return jax.linear_transpose(lambda mixed: winograd.convolve_frames(x, mixed, tile, margin), mixed)(gradient)[0]

    if not (tile := _tile(frames, kernel, stride)):
        return summed(from_patches, kernel)
    mixed, unmix = jax.vjp(lambda kernel: winograd.mix_kernel(kernel, tile), kernel)
    return unmix(summed(from_tiles, mixed))[0]


def _in_blocks(pixels: jax.Array, first: int) -> jax.Array:
    """[..., H, W, C, ...], with H as axis `first`, to [..., H / 2, W / 2, 4C, ...]."""
    before = pixels.shape[:first]
    (height, width, channels, *after) = pixels.shape[first:]
    pixels = pixels.reshape(*before, height // 2, 2, width // 2, 2 * channels, *after)
    return lax.collapse(pixels.swapaxes(first + 1, first + 2), first + 2, first + 4)


_tuned.defvjp(_forward, _backward)
