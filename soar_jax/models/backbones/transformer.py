"""V-JEPA 2 as a backbone: a transformer that was pretrained on video, on all tubelets of a clip."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from soar_jax.models.backbones.base import Backbone, BackboneSpec, Maps
from soar_jax.models.convolutions.native import Triple
from soar_jax.models.encoders.vjepa2 import TUBELET, Sizes, Vjepa2, run_blocks, stacked_blocks, tubelet_embedding
from soar_jax.models.variables import StateDict, VariablePath, Variables, refuse_misfit


@dataclasses.dataclass(frozen=True)
class TransformerSpec(BackboneSpec):
    """Its blocks are divided into four stages, which freeze as a ResNet's do."""

    width: int
    mlp_width: int
    stage_depths: tuple[int, ...]

    @property
    def features(self) -> int:
        return self.width

    @property
    def strides(self) -> tuple[Triple, ...]:
        return (2, 2, 2), (1, 2, 2), (1, 2, 2), (1, 2, 2), (1, 1, 1)  # together, one tubelet

    def check_frames(self, frames: int) -> str | None:
        return "even" if frames % 2 else None

    def build(self, frozen_stages: int = 0, remat: bool = False, *, rngs: nnx.Rngs) -> Backbone:
        return Transformer(self, frozen_stages, remat, rngs=rngs)

    def sizes(self, depth: int) -> Sizes:
        """Returns the dimensions of that many of its blocks."""
        return Sizes(self.width, depth, self.mlp_width)


class Transformer(Backbone):
    """Its feature map has a standardised token for each tubelet. Pixels beyond the last whole one are not seen."""

    spec: TransformerSpec

    def __init__(self, spec: TransformerSpec, frozen_stages: int, remat: bool, *, rngs: nnx.Rngs) -> None:
        self.spec = spec
        self.frozen_stages = frozen_stages
        self.remat = remat
        self.embedding = tubelet_embedding(spec.sizes(0), rngs)
        self.stages = nnx.List([stacked_blocks(spec.sizes(depth), rngs) for depth in spec.stage_depths])

    def maps(self, clips: jax.Array, train: bool) -> Maps:
        return self.trained_maps(self.frozen_tokens(clips), clips.dtype)

    def frozen_tokens(self, clips: jax.Array) -> jax.Array:
        """Runs the frozen stages, to float32 [B, T', H', W', D]. Training never changes that, so it can be kept."""
        tokens = self.embedding(_tubelets(clips).astype(jnp.float32))
        return self._run(range(self.frozen_stages), tokens, clips.dtype)

    def trained_maps(self, tokens: jax.Array, dtype: jnp.dtype) -> Maps:
        """Runs the other stages on what `frozen_tokens` gave."""
        tokens = self._run(range(self.frozen_stages, len(self.stages)), tokens, dtype)
        final = jax.nn.standardize(tokens, epsilon=1e-6).astype(dtype)
        return Maps(final, final)

    def is_frozen(self, path: VariablePath) -> bool:
        return self.frozen_stages > (path[1] if path[0] == "stages" else 0)

    def import_weights(self, state_dict: StateDict, origin: str) -> Variables:
        edges = np.cumsum([0, *self.spec.stage_depths]).tolist()
        whole = nnx.eval_shape(lambda: Vjepa2(self.spec.sizes(edges[-1]), rngs=nnx.Rngs(0)))
        shapes = whole.torch_shapes()
        missing = [key for key in shapes if key not in state_dict]
        refuse_misfit(origin, missing, [], [])
        refuse_misfit(origin, [], [], [key for key, shape in shapes.items() if state_dict[key].shape != shape])
        values: Variables = {}
        for (part, *rest), array in whole.import_weights(state_dict).items():
            if part == "blocks":
                values |= {("stages", n, *rest): each for n, each in enumerate(np.split(array, edges[1:-1]))}
            else:
                values[part, *rest] = array
        return values

    def _run(self, stages: range, tokens: jax.Array, dtype: jnp.dtype) -> jax.Array:
        grid = np.indices(tokens.shape[1:4]).reshape(3, -1).T
        positions = jnp.broadcast_to(grid, (tokens.shape[0], *grid.shape))
        rows = jax.lax.collapse(tokens, 1, 4)
        for stage in stages:
            rows = run_blocks(self.stages[stage], rows, positions, dtype, self.remat)
        return rows.reshape(tokens.shape)


def _tubelets(clips: jax.Array) -> jax.Array:
    """Cuts clips [B, T, H, W, 3] into [B, T', H', W', values], by frame, row, column and colour."""
    batch = clips.shape[0]
    _, frames, side, _ = TUBELET
    steps, rows, columns = clips.shape[1] // frames, clips.shape[2] // side, clips.shape[3] // side
    clips = clips[:, :, : rows * side, : columns * side]
    pieces = clips.reshape(batch, steps, frames, rows, side, columns, side, 3)
    return jax.lax.collapse(pieces.transpose(0, 1, 3, 5, 2, 4, 6, 7), 4)
