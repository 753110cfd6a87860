"""An encoder, compiled for batches of clips. Evaluation and prediction share it, and so give the same numbers."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh

from soar_jax.models.encoders import Encoder
from soar_jax.runtime.devices import data_mesh, is_on_cpu, products_for, replicated, split_along

Features = dict[str, jax.Array]
_CLIPS_PER_ACCELERATOR = 16
_LARGEST_HALF = 65504


class Feed(Protocol):
    """What compiling needs of a `Viewer`. Importing that would bring in the video libraries."""

    @property
    def count(self) -> int: ...

    def to_input(self, batch: Any) -> Any: ...


class CompiledEncoder:
    """Runs an encoder on this host's devices, on a viewer's clips. It takes device memory only once it runs.

    That is also when it calls `load`, which can give an abstract encoder its values.
    """

    def __init__(
        self,
        encoder: Encoder,
        viewer: Feed,
        dtype: jnp.dtype,
        mesh: Mesh | None = None,
        load: Callable[[], None] = lambda: None,
    ) -> None:
        self.encoder = encoder
        self.dtype = dtype
        self._viewer = viewer
        self.has_run = False
        self._load = load
        self._mesh = (mesh or data_mesh()).local_mesh
        cpu_clips = 3 if viewer.count % 3 == 0 else encoder.cpu_clips  # so that one video's views need no padding
        self.batch_size = self._mesh.size * (cpu_clips if is_on_cpu() else _CLIPS_PER_ACCELERATOR)
        # A second size costs a second compilation, which only a large encoder repays.
        self.small_batch_size = self._mesh.size if encoder.is_large else self.batch_size

    def __call__(self, clips: Any) -> Features:
        """Starts to encode a batch of either size."""
        self.has_run = True
        return self._encode(jax.device_put(clips, split_along(self._mesh, axis=0)))

    @functools.cached_property
    def _encode(self) -> Callable[[Any], Features]:
        self._load()
        graph, variables = nnx.split(self.encoder)
        leaves, structure = jax.tree.flatten(variables)  # a plain list is quicker to pass at each call
        viewer = self._viewer
        dtype = self.dtype

        @jax.jit
        def encode(leaves: list[jax.Array], clips: Any) -> Features:
            encoder = nnx.merge(graph, jax.tree.unflatten(structure, leaves))
            with products_for(dtype):
                features = encoder(viewer.to_input(clips), dtype)
            halved = {name: features[name].clip(-_LARGEST_HALF, _LARGEST_HALF) for name in encoder.halved}
            return features | {name: values.astype(jnp.float16) for name, values in halved.items()}

        return functools.partial(encode, jax.device_put(leaves, replicated(self._mesh)))
