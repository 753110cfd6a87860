"""The V-JEPA 2 video encoder (Assran et al., 2025), on any subset of a clip's tokens."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from soar_jax.models.pixels import IMAGENET
from soar_jax.models.variables import StateDict, VariablePath, Variables, refuse_misfit

TUBELET = (3, 2, 16, 16)  # colours, frames, rows and columns
_HEAD_WIDTH = 64
_EPSILON = 1e-6
_LONGEST_PERIOD = 10_000.0
_EMBEDDING_KEY = "encoder.embeddings.patch_embeddings.proj"
_BLOCK_KEYS = {
    "attention_norm": "norm1",
    "query": "attention.query",
    "key": "attention.key",
    "value": "attention.value",
    "output": "attention.proj",
    "mlp_norm": "norm2",
    "expand": "mlp.fc1",
    "contract": "mlp.fc2",
}


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The encoder's dimensions."""

    width: int
    depth: int
    mlp_width: int


class Block(nnx.Module):
    """A pre-norm transformer block with rotary positions."""

    def __init__(self, sizes: Sizes, *, rngs: nnx.Rngs) -> None:
        self.attention_norm = nnx.LayerNorm(sizes.width, epsilon=_EPSILON, rngs=rngs)
        self.query = nnx.Linear(sizes.width, sizes.width, rngs=rngs)
        self.key = nnx.Linear(sizes.width, sizes.width, rngs=rngs)
        self.value = nnx.Linear(sizes.width, sizes.width, rngs=rngs)
        self.output = nnx.Linear(sizes.width, sizes.width, rngs=rngs)
        self.mlp_norm = nnx.LayerNorm(sizes.width, epsilon=_EPSILON, rngs=rngs)
        self.expand = nnx.Linear(sizes.width, sizes.mlp_width, rngs=rngs)
        self.contract = nnx.Linear(sizes.mlp_width, sizes.width, rngs=rngs)

    def __call__(self, tokens: jax.Array, cosines: jax.Array, sines: jax.Array, dtype: jnp.dtype) -> jax.Array:
        """Updates `tokens` [B * N, width], given the cosines and sines [B, N, 1, 64] of their angles.

        The products with the weights take `dtype`, and all else is in float32.
        """

        def linear(layer: Any, x: jax.Array) -> jax.Array:
            kernel = layer.kernel[...].astype(dtype)
            return jnp.dot(x.astype(dtype), kernel, preferred_element_type=jnp.float32) + layer.bias[...]

        by_head = (*cosines.shape[:2], -1, _HEAD_WIDTH)
        normalised = self.attention_norm(tokens)
        queries = _rotate(linear(self.query, normalised).reshape(by_head), cosines, sines)
        keys = _rotate(linear(self.key, normalised).reshape(by_head), cosines, sines)
        values = linear(self.value, normalised).reshape(by_head)
        attended = jax.nn.dot_product_attention(queries, keys, values)
        tokens = tokens + linear(self.output, attended.reshape(tokens.shape))
        hidden = jax.nn.gelu(linear(self.expand, self.mlp_norm(tokens)), approximate=False)
        return tokens + linear(self.contract, hidden)


class Vjepa2(nnx.Module):
    """Encodes tubelets at given positions. The blocks' variables are stacked, so that only one block is compiled."""

    def __init__(self, sizes: Sizes, *, rngs: nnx.Rngs) -> None:
        self.embedding = tubelet_embedding(sizes, rngs)
        self.blocks = stacked_blocks(sizes, rngs)

    @classmethod
    def sized_for(cls, shapes: Mapping[str, tuple[int, ...]], most_blocks: int, origin: str) -> Self:
        """Makes the first blocks, without values, of the network whose weights have these shapes and the hub's keys."""
        widest = "encoder.layer.0.mlp.fc1.weight"
        if len(shapes.get(widest, ())) != 2 or shapes[widest][1] % _HEAD_WIDTH:
            refuse_misfit(origin, [f"{widest}, as V-JEPA 2 has it"], [], [])
        mlp_width, width = shapes[widest]
        depth = next(n for n in itertools.count() if n == most_blocks or widest.replace(".0.", f".{n}.") not in shapes)
        network = nnx.eval_shape(lambda: cls(Sizes(width, depth, mlp_width), rngs=nnx.Rngs(0)))
        expected = network.torch_shapes()
        missing = [key for key in expected if key not in shapes]
        refuse_misfit(origin, missing, [], [key for key in expected if shapes.get(key, expected[key]) != expected[key]])
        return network

    def __call__(self, pixels: jax.Array, positions: jax.Array, dtype: jnp.dtype) -> jax.Array:
        """Returns the tokens after the last block, as float32 [B, N, width], not normalised.

        `pixels` [B, N, 2 * 16 * 16 * 3] are from 0 to 255, by frame, row, column and colour. `positions` [B, N, 3] are
        each tubelet's time step, row and column.
        """
        batch, count, _ = pixels.shape
        colours = IMAGENET.normalise(pixels.reshape(batch * count, -1, 3).astype(jnp.float32))
        return run_blocks(self.blocks, self.embedding(colours.reshape(batch, count, -1)), positions, dtype)

    def torch_shapes(self) -> dict[str, tuple[int, ...]]:
        """Lists the hub's keys that it needs, with their shapes there."""
        shapes: dict[str, tuple[int, ...]] = {}
        for path, variable in nnx.to_flat_state(nnx.state(self)):
            shape = variable.shape[path[0] == "blocks" :][::-1]
            is_convolution = path == ("embedding", "kernel")
            shapes |= dict.fromkeys(
                _torch_keys(path, variable.shape), (shape[0], *TUBELET) if is_convolution else shape
            )
        return shapes

    def import_weights(self, state_dict: StateDict) -> Variables:
        """Translates the hub's weights, one tensor at a time to spare memory."""
        values = {}
        for path, variable in nnx.to_flat_state(nnx.state(self)):
            values[path] = array = np.empty(variable.shape, np.float32)
            parts = array if path[0] == "blocks" else [array]
            for key, part in zip(_torch_keys(path, variable.shape), parts, strict=True):
                tensor = state_dict[key]
                if tensor.ndim == 5:
                    tensor = np.moveaxis(tensor, 1, -1).reshape(len(tensor), -1)
                _copy_transposed(tensor, part)
        return values


def tubelet_embedding(sizes: Sizes, rngs: nnx.Rngs) -> nnx.Linear:
    """Makes the layer that takes a tubelet's normalised values, by frame, row, column and colour, to a token."""
    return nnx.Linear(int(np.prod(TUBELET)), sizes.width, rngs=rngs)


def stacked_blocks(sizes: Sizes, rngs: nnx.Rngs) -> Block:
    """Makes `sizes.depth` blocks as one, whose variables have a leading axis."""
    return nnx.vmap(lambda key: Block(sizes, rngs=nnx.Rngs(key)))(jax.random.split(rngs.params(), sizes.depth))


def run_blocks(
    blocks: Block, tokens: jax.Array, positions: jax.Array, dtype: jnp.dtype, remat: bool = False
) -> jax.Array:
    """Takes float32 `tokens` [B, N, width] at `positions` [B, N, 3] through stacked blocks."""
    angles = _rotary_angles(positions, _HEAD_WIDTH)
    cosines, sines = jnp.cos(angles), jnp.sin(angles)
    structure, stacked = nnx.split(blocks)

    def step(rows: jax.Array, variables: nnx.State) -> tuple[jax.Array, None]:
        return nnx.merge(structure, variables)(rows, cosines, sines, dtype), None

    rows, _ = jax.lax.scan(jax.checkpoint(step) if remat else step, jax.lax.collapse(tokens, 0, 2), stacked)
    return rows.reshape(tokens.shape)


def _torch_keys(path: VariablePath, shape: tuple[int, ...]) -> list[str]:
    """The keys of a variable such as ("blocks", "query", "kernel"): one for each block."""
    suffix = "bias" if path[-1] == "bias" else "weight"
    if path[0] == "embedding":
        return [f"{_EMBEDDING_KEY}.{suffix}"]
    return [f"encoder.layer.{number}.{_BLOCK_KEYS[path[1]]}.{suffix}" for number in range(shape[0])]


def _copy_transposed(source: np.ndarray, target: np.ndarray) -> None:
    """In strips that fit the processor's cache, which is several times as fast as all at once."""
    for start in range(0, len(source), 16):
        target[..., start : start + 16] = source[start : start + 16].T


def _rotary_angles(positions: jax.Array, head_width: int) -> jax.Array:
    """Returns the angles [B, N, 1, head_width] for `positions` [B, N, 3]: a third of the channels for each axis."""
    count = head_width // 6
    frequencies = _LONGEST_PERIOD ** -(jnp.arange(count) / count)
    # The released weights were trained with the frequencies repeated, although neighbouring channels are paired.
    angles = positions[..., None] * jnp.tile(frequencies, 2)
    angles = angles.reshape(*positions.shape[:2], 1, -1)
    return jnp.pad(angles, [(0, 0), (0, 0), (0, 0), (0, head_width - 6 * count)])


def _rotate(heads: jax.Array, cosines: jax.Array, sines: jax.Array) -> jax.Array:
    """Turns each pair of neighbouring channels of `heads` [B, N, heads, head width]."""
    quarter_turn = jnp.stack([-heads[..., 1::2], heads[..., ::2]], axis=-1).reshape(heads.shape)
    return heads * cosines + quarter_turn * sines
