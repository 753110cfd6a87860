"""Backbones as encoders: a trained recogniser, and the two that describe a scene."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from soar_jax.losses.background import still_background
from soar_jax.models.backbones.base import Backbone
from soar_jax.models.encoders.base import Encoder
from soar_jax.models.heads import pool
from soar_jax.models.recognizer import Recognizer


class RecognizerEncoder(Encoder):
    """Gives a recogniser's `logits` [B, C], and its pooled `view_features` [B, D]."""

    name = "recognizer"
    halved: ClassVar[tuple[str, ...]] = ("view_features",)  # 30 views of the paper's videos would otherwise take 11 GB

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer = recognizer

    def __call__(self, clips: jax.Array, dtype: jnp.dtype) -> dict[str, jax.Array]:
        logits, features = self.recognizer(self.normalise(clips).astype(dtype))
        return {"logits": logits, "view_features": features}

    def normalise(self, clips: jax.Array) -> jax.Array:
        """Turns RGB from 0 to 255 into the backbone's input."""
        return self.recognizer.backbone.spec.pixels.normalise(clips)


class PlacesEncoder(RecognizerEncoder):
    """Gives a Places365 classifier's `logits` and `features`. Its head is linear, so both are means over the frames."""

    name = "places"
    halved = ()

    def __call__(self, clips: jax.Array, dtype: jnp.dtype) -> dict[str, jax.Array]:
        logits, features = self.recognizer(self.normalise(clips))
        return {"logits": logits, "features": features}


class BackgroundEncoder(Encoder):
    """Gives an image network's `features` of the frames' median."""

    name = "background"
    cpu_clips = 8

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone

    def __call__(self, clips: jax.Array, dtype: jnp.dtype) -> dict[str, jax.Array]:
        background = still_background(self.backbone.spec.pixels.normalise(clips))
        return {"features": pool(self.backbone(background[:, None], train=False))}
