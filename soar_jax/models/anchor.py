"""A frozen image network beside the trained one. It keeps what fine-tuning on a few classes forgets."""

import jax
import jax.numpy as jnp
from flax import nnx

from soar_jax.losses.background import still_background
from soar_jax.models.heads import pool
from soar_jax.models.resnet import ResNetSpec

_NATIVE_SIDE = 224  # ImageNet's; smaller pictures give much poorer features
_CONTRAST, _NOISE_FLOOR, _LARGEST_VALUE = 0.7, 0.02, 3.0  # in the units of a normalised clip


class Anchor(nnx.Module):
    def __init__(self, spec: ResNetSpec, *, rngs: nnx.Rngs) -> None:
        self.network = spec.build(rngs=rngs)

    def __call__(self, clips: jax.Array) -> jax.Array:
        """Normalised clips [B, T, S, S, 3] to [B, 2D]: features of two frames, and of those less the background."""
        frames, side = clips[:, [clips.shape[1] // 4, 3 * clips.shape[1] // 4]], max(clips.shape[2], _NATIVE_SIDE)
        enlarged = jax.image.resize(frames, (*frames.shape[:2], side, side, 3), "linear")
        foreground = (frames - still_background(clips)[:, None]).astype(jnp.float32)
        # At one contrast, a faint actor counts as much as a stark one.
        spread = jnp.sqrt(jnp.square(foreground).mean((1, 2, 3, 4), keepdims=True))
        foreground = (_CONTRAST * foreground / (spread + _NOISE_FLOOR)).clip(-_LARGEST_VALUE, _LARGEST_VALUE)
        streams = jax.lax.optimization_barrier((enlarged, foreground.astype(clips.dtype)))
        return jnp.concatenate([pool(self.network(stream, train=False)) for stream in streams], axis=-1)
