"""Crop, resize, flip, colour conversion and normalisation, on the device."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from soar_jax.data.colour import to_rgb
from soar_jax.data.raw import RawClip

MEAN = np.array([123.675, 116.28, 103.53], np.float32)
STD = np.array([58.395, 57.12, 57.375], np.float32)


def preprocess(raw: RawClip, size: int) -> jax.Array:
    """A batch of raw clips to float32 [B, T, size, size, 3], normalised with ImageNet's mean and deviation."""
    # Without the barrier, XLA repeats the colour conversion inside every consumer of the clips.
    return jax.lax.optimization_barrier(normalised(rgb_clips(raw, size)))


def rgb_clips(raw: RawClip, size: int) -> jax.Array:
    """The same from 0 to 255."""
    return jax.vmap(functools.partial(_rgb, size=size))(raw)


def normalised(clips: jax.Array) -> jax.Array:
    return (clips - MEAN) / STD


def _rgb(raw: RawClip, size: int) -> jax.Array:
    rows, columns = (_bilinear(raw.span[axis], raw.valid[axis], size, raw.luma.shape[-1]) for axis in (0, 1))
    y = _resample(raw.luma, rows, columns)
    # A chroma sample covers two pixels each way, so it gets the weights of both.
    uv = _resample(raw.chroma, *(weights.reshape(size, -1, 2).sum(-1) for weights in (rows, columns)))
    return to_rgb(y, uv[:, 0], uv[:, 1], raw.colour)


def _bilinear(span: jax.Array, valid: jax.Array, size: int, canvas: int) -> jax.Array:
    """[size, canvas] weights that sample `span` at pixel centres, without antialiasing, as OpenCV does."""
    centres = span[0] + (jnp.arange(size) + 0.5) * (span[1] - span[0]) / size - 0.5
    return jnp.maximum(1 - jnp.abs(jnp.clip(centres, 0, valid - 1)[:, None] - jnp.arange(canvas)), 0)


def _resample(planes: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    return jnp.einsum("...hw,ih,jw->...ij", planes.astype(jnp.float32), rows, columns, precision="highest")
