"""A large encoder's weights, converted once and then mapped from the disk, so that a model starts at once."""

import contextlib
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from flax import nnx

from soar_jax.models.encoders import Encoder
from soar_jax.models.variables import VariablePath, Variables, assign
from soar_jax.runtime.storage import cache_dir, fingerprint, replacing
from soar_jax.weights.reading import Weights

_FORMAT = 1


def load_converted(encoder: Encoder, weights: Weights, dtype: jnp.dtype) -> None:
    """Gives an abstract encoder its values, with the kernels in `dtype`."""
    types = {path: dtype if path[-1] == "kernel" else np.float32 for path, _ in nnx.to_flat_state(nnx.state(encoder))}
    key = fingerprint(_FORMAT, encoder.name, encoder.version, weights.digest, dtype.name)

    def file_of(path: VariablePath) -> Path:
        return cache_dir("encoders") / key / f"{'.'.join(path)}.npy"

    def mapped() -> Variables:
        # An .npy file aligns its data so that JAX on a CPU adopts it without a copy. It cannot name bfloat16.
        return {path: np.load(file_of(path), mmap_mode="r").view(kind) for path, kind in types.items()}

    try:
        values = mapped()
    except (OSError, ValueError, EOFError):
        values = encoder.import_weights(weights.state_dict, weights.origin)
        with contextlib.suppress(OSError):  # a cache that is full or read-only costs only time
            for path, kind in types.items():
                with replacing(file_of(path)) as scratch:
                    np.save(scratch, values[path].astype(kind, copy=False).view(np.uint8))
            values = mapped()
    assign(encoder, values)
