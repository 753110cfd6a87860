"""An encoder, compiled for batches of raw clips. Evaluation and prediction share it, and so give the same numbers."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh

from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import RawClip
from soar_jax.models.encoders import Encoder
from soar_jax.runtime.devices import data_mesh, replicated, split_along

Features = dict[str, jax.Array]
_CLIPS_PER_ACCELERATOR = 16
_LARGEST_HALF = 65504


class CompiledEncoder:
    """Runs an encoder on this host's devices, on views of `side` pixels. It takes device memory only once it runs."""

    def __init__(self, encoder: Encoder, side: int, dtype: jnp.dtype, views: int = 1, mesh: Mesh | None = None) -> None:
        self.encoder = encoder
        self.dtype = dtype
        self._side = side
        self._mesh = (mesh or data_mesh()).local_mesh
        cpu_clips = 3 if views % 3 == 0 else encoder.cpu_clips  # so that one video's `views` need no padding
        self.batch_size = self._mesh.size * (cpu_clips if jax.default_backend() == "cpu" else _CLIPS_PER_ACCELERATOR)

    def __call__(self, clips: RawClip) -> Features:
        """Starts to encode a batch of `batch_size` clips."""
        return self._encode(jax.device_put(clips, split_along(self._mesh, axis=0)))

    @functools.cached_property
    def _encode(self) -> Callable[[RawClip], Features]:
        graph, variables = nnx.split(self.encoder)
        leaves, structure = jax.tree.flatten(variables)  # a plain list is quicker to pass at each call
        side = self._side
        dtype = self.dtype

        @jax.jit
        def encode(leaves: list[jax.Array], raw: RawClip) -> Features:
            encoder = nnx.merge(graph, jax.tree.unflatten(structure, leaves))
            features = encoder(rgb_clips(raw, side), dtype)
            halved = {name: features[name].clip(-_LARGEST_HALF, _LARGEST_HALF) for name in encoder.halved}
            return features | {name: values.astype(jnp.float16) for name, values in halved.items()}

        return functools.partial(encode, jax.device_put(leaves, replicated(self._mesh)))
