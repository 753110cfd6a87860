"""Crop, resize, flip and colour conversion, on the device."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from soar_jax.data.raw import RawClip
from soar_jax.video.colour import to_rgb


class _Taps(NamedTuple):
    """The two pixels that each new one mixes along an axis."""

    places: jax.Array  # int32 [2, size]
    weights: jax.Array  # [2, size]


def rgb_clips(raw: RawClip, size: int) -> jax.Array:
    """Turns a batch of raw clips into float32 RGB from 0 to 255, [B, T, size, size, 3]."""
    return jax.vmap(functools.partial(_rgb, size=size))(raw)


def _rgb(raw: RawClip, size: int) -> jax.Array:
    rows, columns = (_bilinear(raw.span[axis], raw.valid[axis], size) for axis in (0, 1))
    y = _resample(raw.luma, rows, columns)
    # A chroma sample covers two pixels each way.
    uv = _resample(raw.chroma, *(_Taps(taps.places // 2, taps.weights) for taps in (rows, columns)))
    return to_rgb(y, uv[:, 0], uv[:, 1], raw.colour)


def _bilinear(span: jax.Array, valid: jax.Array, size: int) -> _Taps:
    """Samples `span` at pixel centres, without antialiasing, as OpenCV does."""
    centres = jnp.clip(span[0] + (jnp.arange(size) + 0.5) * (span[1] - span[0]) / size - 0.5, 0, valid - 1)
    places = jnp.stack([jnp.floor(centres), jnp.ceil(centres)])
    return _Taps(places.astype(jnp.int32), jnp.stack([1 - (share := centres - places[0]), share]))


def _resample(planes: jax.Array, rows: _Taps, columns: _Taps) -> jax.Array:
    """A CPU is quicker at picking pixels, and an accelerator is built for matrix products."""
    return jax.lax.platform_dependent(planes, rows, columns, cpu=_by_picking, default=_by_products)


def _by_picking(planes: jax.Array, rows: _Taps, columns: _Taps) -> jax.Array:
    for axis, (places, weights) in ((-2, rows), (-1, columns)):
        low, high = (jnp.take(planes, each, axis, mode="clip").astype(jnp.float32) for each in places)
        weights = weights[..., None] if axis == -2 else weights
        planes = jax.lax.optimization_barrier(low * weights[0] + high * weights[1])
    return planes


def _by_products(planes: jax.Array, rows: _Taps, columns: _Taps) -> jax.Array:
    matrices = (
        (jax.nn.one_hot(places, planes.shape[-1]) * weights[..., None]).sum(0) for places, weights in (rows, columns)
    )
    return jnp.einsum("...hw,ih,jw->...ij", planes.astype(jnp.float32), *matrices, precision="highest")
