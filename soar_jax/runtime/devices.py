"""The data-parallel mesh, the precision that suits the hardware, and the compilation cache."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from soar_jax.config.settings import Config, microbatch_size
from soar_jax.runtime.errors import SoarError

_CACHE_BYTES = 2**31


def data_mesh() -> Mesh:
    """One axis over all devices, host by host. It is Auto, so that the compiler places whatever crosses the batch."""
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    return Mesh(np.array(devices), ("data",), axis_types=(AxisType.Auto,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, jax.P())


def split_along(mesh: Mesh, axis: int) -> NamedSharding:
    return NamedSharding(mesh, jax.P(*[None] * axis, "data"))


def check_mesh(mesh: Mesh, config: Config) -> None:
    if (size := microbatch_size(config)) % mesh.size:
        raise SoarError(
            f"The {size} known clips of a microbatch cannot be split over {mesh.size} devices. Make "
            "config.train.microbatch_size and config.train.batch_size multiples of "
            f"{mesh.size * (2 if config.data.outliers else 1)}, or make fewer devices visible."
        )


def compute_dtype(config: Config) -> jnp.dtype:
    """The type of activations. Weights, statistics, logits and losses are always float32."""
    if config.model.precision == "auto":
        return jnp.dtype("float32" if jax.default_backend() == "cpu" else "bfloat16")
    return jnp.dtype(config.model.precision)


def keep_compilations(folder: str, bounded: bool) -> None:
    """Turns on JAX's persistent cache, unless the user has placed it already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES if bounded else -1)
