"""The two encoders of the method `focus`. Their views are a `MotionViewer`'s."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp

from soar_jax.models.encoders.base import Encoder
from soar_jax.models.encoders.vjepa2 import Vjepa2
from soar_jax.models.variables import StateDict, Variables

_BLOCKS = 20  # of ViT-L's 24; the last ones add nothing here
_TIME_TERMS = 3


class MovingTokens(Encoder):
    """Gives `appearance` [B, 3, D]: V-JEPA 2's features of the tokens that move, pooled."""

    name = "vjepa2"
    weights_setting = "focus.weights"
    halved = ("appearance",)
    cpu_clips = 4
    is_large = True

    def __init__(self, network: Vjepa2) -> None:
        self.network = network

    @classmethod
    def sized_for(cls, shapes: Mapping[str, tuple[int, ...]], origin: str) -> Self:
        return cls(Vjepa2.sized_for(shapes, _BLOCKS, origin))

    def __call__(self, clips: Any, dtype: jnp.dtype) -> dict[str, jax.Array]:
        tokens = self.network(clips.tokens.pixels, clips.tokens.positions, dtype)
        return {"appearance": jax.vmap(pool_tokens)(tokens, clips.tokens.positions[..., 0], clips.tokens.weights)}

    def import_weights(self, state_dict: StateDict, origin: str) -> Variables:
        return {("network", *path): value for path, value in self.network.import_weights(state_dict).items()}

    def needed_keys(self) -> list[str]:
        return list(self.network.torch_shapes())


class Flow(Encoder):
    """Gives the `flow` features [B, 3, W], and whether each view `is_still` [B]. The host has computed both."""

    name = "flow"
    version = 2
    halved = ("flow",)
    cpu_clips = 4

    def __call__(self, clips: Any, dtype: jnp.dtype) -> dict[str, jax.Array]:
        return {"flow": clips.flow, "is_still": clips.is_still}


def pool_tokens(tokens: jax.Array, steps: jax.Array, weights: jax.Array) -> jax.Array:
    """Computes the weighted mean of one view's tokens [N, D], and its first two cosine terms over time, [3, D].

    `steps` [N] are the tokens' time steps, and their `weights` [N] add up to 1.
    """
    phase = jnp.pi * (steps + 0.5) / (steps.max() + 1)
    cosines = jnp.cos(jnp.arange(1, _TIME_TERMS)[:, None] * phase)
    # Centred on the weights, the cosine terms cancel whatever stays the same, such as the scene.
    cosines -= (cosines * weights).sum(1, keepdims=True)
    terms = jnp.vstack([jnp.ones_like(phase), cosines])
    return jnp.matmul(terms * weights, jax.nn.standardize(tokens, epsilon=1e-12), precision="highest")
