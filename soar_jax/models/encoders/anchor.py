"""A frozen image network beside the trained one. It knows more of the world than a few classes can teach."""

import jax
import jax.numpy as jnp

from soar_jax.losses.background import still_background
from soar_jax.models.encoders.base import Encoder
from soar_jax.models.encoders.dinov2 import PATCH, Dinov2, translate_dinov2
from soar_jax.models.pixels import IMAGENET
from soar_jax.models.variables import StateDict, Variables

_SIDES = (12 * PATCH, 9 * PATCH)  # of the appearance and of the foreground
_CONTRAST, _NOISE_FLOOR, _LARGEST_VALUE = 0.7, 0.02, 3.0  # in the units of a normalised clip


class Anchor(Encoder):
    """Gives `anchor_features` [B, 2D]: those of the middle frame, and those of that frame less the background."""

    name = "anchor"
    weights_setting = "anchor.weights"
    halved = ("anchor_features",)

    def __init__(self) -> None:
        self.network = Dinov2()

    def __call__(self, clips: jax.Array, dtype: jnp.dtype) -> dict[str, jax.Array]:
        clips = IMAGENET.normalise(clips).astype(dtype)
        frame = clips[:, clips.shape[1] // 2].astype(jnp.float32)
        foreground = frame - still_background(clips)
        # At one contrast, a faint actor counts as much as a stark one.
        spread = jnp.sqrt(jnp.square(foreground).mean((1, 2, 3), keepdims=True))
        foreground = (_CONTRAST * foreground / (spread + _NOISE_FLOOR)).clip(-_LARGEST_VALUE, _LARGEST_VALUE)
        images = (
            jax.image.resize(stream, (clips.shape[0], side, side, 3), "linear").astype(clips.dtype)
            for stream, side in zip((frame, foreground), _SIDES, strict=True)
        )
        return {"anchor_features": jnp.concatenate(list(map(self.network, images)), axis=-1)}

    def import_weights(self, state_dict: StateDict, origin: str) -> Variables:
        return {("network", *path): value for path, value in translate_dinov2(state_dict, origin).items()}
