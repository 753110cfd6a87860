"""Draws the tokens that the method `focus` saw, and how much each counted."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from soar_jax.data.motion.drawing import draw_tokens
from soar_jax.data.motion.tokens import Tokens
from soar_jax.data.motion.viewer import SECONDS, SPARSE, MotionViewer
from soar_jax.inference.animation import HEIGHT, captioned, write_animation
from soar_jax.inference.stored import StoredModel
from soar_jax.models.encoders.focus import MovingTokens, pool_tokens
from soar_jax.scoring.focus import FocusHead
from soar_jax.video.footage import Footage

_NEAREST = 3


class TokenExplainer:
    """Explains one model's answers. It compiles once for any number of videos."""

    def __init__(self, model: StoredModel) -> None:
        assert isinstance(model.judge.head, FocusHead)
        self._head = model.judge.head
        self._model = model
        self._dtype = model.dtype

    def write(self, footage: Footage, label: str, caption: str, out: Path) -> list[str]:
        """Draws the view that decided, and returns the names of the nearest training videos."""
        viewer = MotionViewer()
        views = viewer.views(footage)
        (clip,) = viewer.decode(footage, views)
        (frames,) = viewer.frames(footage, views)
        whole, without_each = jax.device_get(self._pooled(clip.tokens))
        features = {"appearance": whole, "flow": clip.flow, "is_still": clip.is_still}
        rows = self._head.nearest_rows({name: values[None, None] for name, values in features.items()})
        nearest = [self._model.examples[row] for row in rows.tolist() if row in self._model.examples][:_NEAREST]

        # A token counts by how far the class's output falls when the pooling leaves it out.
        strengths = np.zeros(len(without_each))
        if stream := self._head.streams.get("still" if clip.is_still else "appearance"):
            falls = (stream(whole[None]) - stream(without_each))[:, self._model.judge.classes.index(label)]
            strengths = falls.clip(0) / max(falls.max(), 1e-9)
        lines = [caption, *(f"like {name}" for name in nearest)]
        if not clip.is_still:
            lines.append(f"the flow around these tokens has {self._head.flow_weight:.0%} of the say")
        pictures = [
            draw_tokens(frame, clip.tokens, n // 2, strengths, HEIGHT) for n, frame in enumerate(frames[SPARSE])
        ]
        seconds = min(SECONDS, footage.frames / footage.rate)
        rate = float(np.clip(len(pictures) / seconds, 1, 30))
        write_animation([captioned(picture, picture.shape[1::-1], *lines) for picture in pictures], rate, out)
        return nearest

    @functools.cached_property
    def _pooled(self) -> Callable[[Tokens], tuple[jax.Array, jax.Array]]:
        """Gives a view's appearance [3, D], and the same without each of its tokens, [N, 3, D]."""
        encoder = next(each for each in self._model.frozen_encoders if isinstance(each, MovingTokens))
        graph, variables = nnx.split(encoder.network)

        @jax.jit
        def pooled(variables: nnx.State, tokens: Any) -> tuple[jax.Array, jax.Array]:
            (encoded,) = nnx.merge(graph, variables)(tokens.pixels[None], tokens.positions[None], self._dtype)
            pool = functools.partial(pool_tokens, encoded, tokens.positions[:, 0])
            others = tokens.weights * (1 - jnp.eye(len(encoded)))
            return pool(jnp.asarray(tokens.weights)), jax.vmap(pool)(others / others.sum(1, keepdims=True))

        return functools.partial(pooled, jax.device_put(variables))
