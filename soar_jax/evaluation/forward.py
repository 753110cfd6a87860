"""A network, compiled for batches of raw clips. Evaluation and prediction share it, and so give the same numbers."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh

from soar_jax.data.raw import RawClip
from soar_jax.models.recognizer import Recognizer
from soar_jax.settings import Config, evaluation_side
from soar_jax.training.devices import compute_dtype, replicated, split_along
from soar_jax.training.preprocess import preprocess

_CLIPS_PER_ACCELERATOR = 16
_PIXELS_PER_CPU_BATCH = 2**17  # small batches stay in a CPU's cache, while an accelerator wants to be filled


class CompiledNetwork:
    """Runs `apply(model, raw clips) -> {name: [B, ...]}` on this host's devices. A clip has `pixels` in all."""

    def __init__(
        self, model: nnx.Module, apply: Callable[[Any, RawClip], dict[str, jax.Array]], mesh: Mesh, pixels: int
    ) -> None:
        self._mesh, (graph, variables) = mesh.local_mesh, nnx.split(model)
        leaves, structure = jax.tree.flatten(variables)  # a plain list is quicker to pass at each call
        self._leaves = jax.device_put(leaves, replicated(self._mesh))
        self._run = jax.jit(lambda leaves, raw: apply(nnx.merge(graph, jax.tree.unflatten(structure, leaves)), raw))
        on_cpu = jax.default_backend() == "cpu"
        each = min(math.ceil(_PIXELS_PER_CPU_BATCH / pixels), 4) if on_cpu else _CLIPS_PER_ACCELERATOR
        self.batch_size = self._mesh.size * each

    def __call__(self, clips: RawClip) -> dict[str, jax.Array]:
        return self._run(self._leaves, jax.device_put(clips, split_along(self._mesh, axis=0)))


def recognition(recognizer: Recognizer, config: Config, mesh: Mesh) -> CompiledNetwork:
    """Gives each clip's `logits` and `view_features`."""
    side, dtype = evaluation_side(config), compute_dtype(config)

    def apply(recognizer: Recognizer, raw: RawClip) -> dict[str, jax.Array]:
        logits, features = recognizer(preprocess(raw, side).astype(dtype))
        # Half precision, because 30 views of the paper's videos would otherwise take 11 GB.
        return {"logits": logits, "view_features": features.clip(-65504, 65504).astype(jnp.float16)}

    return CompiledNetwork(recognizer, apply, mesh, config.clip.frames * side**2)
