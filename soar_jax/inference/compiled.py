"""A network, compiled for batches of raw clips. Evaluation and prediction share it, and so give the same numbers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh

from soar_jax.config.settings import Config, evaluation_side
from soar_jax.data.preprocess import preprocess
from soar_jax.data.raw import RawClip
from soar_jax.models.recognizer import Recognizer
from soar_jax.runtime.devices import compute_dtype, replicated, split_along

_CLIPS_PER_ACCELERATOR = 16


class CompiledNetwork:
    """Runs `apply(model, raw clips) -> {name: [B, ...]}` on this host's devices.

    An accelerator wants to be filled, while a CPU gains nothing from more than a few clips at once, `cpu_clips`.
    """

    def __init__(
        self, model: nnx.Module, apply: Callable[[Any, RawClip], dict[str, jax.Array]], mesh: Mesh, cpu_clips: int = 2
    ) -> None:
        self._mesh, (graph, variables) = mesh.local_mesh, nnx.split(model)
        leaves, structure = jax.tree.flatten(variables)  # a plain list is quicker to pass at each call
        self._leaves = jax.device_put(leaves, replicated(self._mesh))
        self._run = jax.jit(lambda leaves, raw: apply(nnx.merge(graph, jax.tree.unflatten(structure, leaves)), raw))
        self.batch_size = self._mesh.size * (cpu_clips if jax.default_backend() == "cpu" else _CLIPS_PER_ACCELERATOR)

    def __call__(self, clips: RawClip) -> dict[str, jax.Array]:
        return self._run(self._leaves, jax.device_put(clips, split_along(self._mesh, axis=0)))


def recognition(recognizer: Recognizer, config: Config, mesh: Mesh) -> CompiledNetwork:
    """Gives each clip's `logits` and `view_features`, and with an anchor its `anchor_features`."""
    side, dtype = evaluation_side(config), compute_dtype(config)

    def apply(recognizer: Recognizer, raw: RawClip) -> dict[str, jax.Array]:
        logits, features = recognizer(clips := preprocess(raw, side).astype(dtype))
        wide = {"view_features": features} | (
            {"anchor_features": recognizer.anchor(clips)} if recognizer.anchor else {}
        )
        # Half precision, because 30 views of the paper's videos would otherwise take 11 GB.
        return {"logits": logits} | {name: x.clip(-65504, 65504).astype(jnp.float16) for name, x in wide.items()}

    return CompiledNetwork(recognizer, apply, mesh, cpu_clips=2 if config.test.clips * config.test.crops % 3 else 3)
