"""The data-parallel mesh, the precision that suits the hardware, and the compilation cache."""

import contextlib
import functools
import importlib.metadata
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import is_remote

_CACHE_BYTES = 2**31
_DEVICE_FILES = Path("/dev")
_AMPERE = 8.0  # the first compute capability with bfloat16


def is_on_cpu() -> bool:
    """Tells whether networks run on the CPU, and not on an accelerator."""
    return jax.default_backend() == "cpu"


def refuse_idle_gpu() -> None:
    """Raises an error if JAX was installed for the GPU that is here, but has fallen back to the CPU."""
    is_chosen = os.environ.get("JAX_PLATFORMS") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_chosen or not any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return
    plugins = importlib.metadata.entry_points(group="jax_plugins")
    if any("cuda" in plugin.name for plugin in plugins) and is_on_cpu():
        raise SoarError(
            "This machine has a GPU, but JAX cannot use it. The `cuda` extra needs NVIDIA's driver 580 or newer; "
            "with an older one, install the `cuda12` extra instead. To run on the CPU, set JAX_PLATFORMS=cpu."
        )


def data_mesh() -> Mesh:
    """Makes one axis of all devices, host by host. It is Auto, so the compiler places whatever crosses the batch."""
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    return Mesh(np.array(devices), ("data",), axis_types=(AxisType.Auto,))


def replicated(mesh: Mesh) -> NamedSharding:
    """Returns the sharding that gives each device a copy."""
    return NamedSharding(mesh, jax.P())


def split_along(mesh: Mesh, axis: int) -> NamedSharding:
    """Returns the sharding that splits one axis over the devices."""
    return NamedSharding(mesh, jax.P(*[None] * axis, "data"))


def compute_dtype(precision: str) -> jnp.dtype:
    """Returns the type of activations for a config.model.precision. Weights, logits and losses are always float32."""
    if precision != "auto":
        return jnp.dtype(precision)
    device = jax.local_devices()[0]
    # AMD's GPUs give a name here, such as gfx90a.
    capability = str(getattr(device, "compute_capability", ""))
    is_before_ampere = capability[:1].isdigit() and float(capability) < _AMPERE
    return jnp.dtype("float32" if device.platform == "cpu" or is_before_ampere else "bfloat16")


def transformer_dtype(precision: str) -> jnp.dtype:
    """Does the same for a frozen transformer. Its work is large matrix products, which newer CPUs speed up too."""
    if precision == "auto" and is_on_cpu() and _cpu_multiplies_bfloat16():
        return jnp.dtype("bfloat16")
    return compute_dtype(precision)


def products_for(dtype: jnp.dtype) -> contextlib.AbstractContextManager[None]:
    """Makes float32 mean float32 in what is traced within. Accelerators would round a product's factors otherwise."""
    return jax.default_matmul_precision("highest") if dtype == jnp.float32 else contextlib.nullcontext()


@functools.cache
def _cpu_multiplies_bfloat16() -> bool:
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()


def keep_compilations(folder: str, bounded: bool) -> None:
    """Turns on JAX's persistent cache, unless the user has placed it already."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES if bounded else -1)
        if is_remote(folder):  # XLA would put its own GPU caches there too, and cannot reach a bucket
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
