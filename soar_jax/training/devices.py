"""The data-parallel mesh, and the precision and memory settings that suit the hardware."""

import ctypes
import platform

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from ml_collections import ConfigDict

from soar_jax.config import microbatch_size
from soar_jax.errors import SoarError


def data_mesh() -> Mesh:
    """One axis over all devices. It is Auto, so that the compiler places whatever crosses the batch."""
    return Mesh(np.array(jax.devices()), ("data",), axis_types=(AxisType.Auto,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, jax.P())


def split_along(mesh: Mesh, axis: int) -> NamedSharding:
    return NamedSharding(mesh, jax.P(*[None] * axis, "data"))


def check_mesh(mesh: Mesh, config: ConfigDict) -> None:
    if (size := microbatch_size(config)) % mesh.size:
        raise SoarError(
            f"The {size} known clips of a microbatch cannot be split over {mesh.size} devices. Make "
            "config.train.microbatch_size and config.train.batch_size multiples of "
            f"{mesh.size * (2 if config.data.outliers else 1)}, or make fewer devices visible."
        )


def compute_dtype(config: ConfigDict) -> jnp.dtype:
    """The type of activations. Weights, statistics, logits and losses are always float32."""
    if config.model.precision == "auto":
        return jnp.dtype("float32" if jax.default_backend() == "cpu" else "bfloat16")
    return jnp.dtype(config.model.precision)


def keep_freed_memory() -> None:
    """Stops glibc from returning freed memory, which XLA would fault in again page by page at every CPU step."""
    if platform.libc_ver()[0] == "glibc" and jax.default_backend() == "cpu":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
