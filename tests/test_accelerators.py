"""What can be known of a GPU or a TPU without one: that each program lowers for it, and what is chosen there."""

import importlib.metadata
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax import nnx
from jax.sharding import Mesh

from soar_jax import SoarError
from soar_jax.config import load_config
from soar_jax.config.options import StepOptions
from soar_jax.data.raw import RawClip
from soar_jax.experiment.choices import architecture_of
from soar_jax.models.encoders.anchor import Anchor
from soar_jax.models.encoders.focus import MovingTokens
from soar_jax.models.encoders.vjepa2 import Sizes, Vjepa2
from soar_jax.runtime import devices
from soar_jax.training.step import Batch, Learner

SOAR_VARIANTS = [f"soar:{name}" for name in ("tsm", "slowfast", "tpn", "r3d")]


def shaped(dtype, *shape):
    return jax.ShapeDtypeStruct(shape, dtype)


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def lowered(function, *arguments):
    traced = function.trace(*arguments)
    return [traced.lower(lowering_platforms=(platform,)).as_text() for platform in ("cuda", "tpu")]


def lowered_step(name, precision):
    config = load_config(name)
    config.model.precision = precision
    config.method = "soar" if config.method == "focus" else config.method
    options = StepOptions.of(config)
    learner = Learner(architecture_of(config, 101, 365), options, 10, Mesh(np.array(jax.devices()[:1]), ("data",)))
    batch, frames, side = (1, options.microbatch_size), config.clip.frames, config.clip.short_side + 6
    clips = RawClip(
        shaped("uint8", *batch, frames, side, side),
        shaped("uint8", *batch, frames, 2, side // 2, side // 2),
        *(shaped("float32", *batch, *shape) for shape in ((4, 3), (2, 2), (2,))),
    )
    outliers = clips if config.data.outliers else None
    inputs = Batch(clips, shaped("int32", *batch), shaped("float32", *batch, 365), outliers)
    return lowered(learner.step, learner.abstract_state(), inputs)


@pytest.mark.parametrize("name", ["soar", *SOAR_VARIANTS, "atypical", "custom:small", "custom:vjepa2"])
def test_each_configs_step_lowers_in_bfloat16(accelerator, name):
    for text in lowered_step(name, "bfloat16"):
        assert "bf16" in text and ("select_and_scatter" in text or name.startswith("custom"))


def test_float32_means_float32_products(accelerator):
    for text in lowered_step("demo", "float32"):
        products = [line for line in text.splitlines() if "stablehlo.convolution" in line or "dot_general" in line]
        assert len(products) > 30 and all("HIGHEST" in line for line in products)


def test_each_encoder_lowers(accelerator):
    def run(encoder, inputs):
        graph, variables = nnx.split(nnx.eval_shape(encoder))
        return lowered(jax.jit(lambda state, x: nnx.merge(graph, state)(inputs(*x), "bfloat16")), variables, arrays)

    arrays = [shaped("float32", 16, 8, 128, 128, 3)]
    assert all("bf16" in text for text in run(Anchor, lambda clips: clips))
    arrays = [shaped("uint8", 16, 96, 1536), shaped("int32", 16, 96, 3), shaped("float32", 16, 96)]
    texts = run(
        lambda: MovingTokens(Vjepa2(Sizes(1024, 20, 4096), rngs=nnx.Rngs(0))),
        lambda *x: SimpleNamespace(tokens=SimpleNamespace(pixels=x[0], positions=x[1], weights=x[2])),
    )
    assert all("1024x4096xbf16" in text for text in texts)


@pytest.mark.parametrize(
    ("platform", "capability", "dtype"),
    [("gpu", "7.5", "float32"), ("gpu", "8.0", "bfloat16"), ("gpu", "12.0", "bfloat16"), ("gpu", "gfx90a", "bfloat16")],
)
def test_auto_goes_by_the_compute_capability(accelerator, monkeypatch, platform, capability, dtype):
    device = SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert devices.compute_dtype("auto") == devices.transformer_dtype("auto") == dtype


def test_falling_back_from_a_gpu_to_the_cpu_is_refused_unless_asked_for(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: [SimpleNamespace(name="xla_cuda13")])
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices.refuse_idle_gpu()
    (tmp_path / "nvidia0").touch()
    with pytest.raises(SoarError, match="cuda12"):
        devices.refuse_idle_gpu()
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    devices.refuse_idle_gpu()


@pytest.mark.parametrize(("folder", "is_kept_out"), [("gs://bucket/run/compilations", True), ("/local", False)])
def test_xlas_own_caches_stay_out_of_a_bucket(monkeypatch, folder, is_kept_out):
    options = {}
    monkeypatch.setattr(
        devices.jax, "config", SimpleNamespace(jax_compilation_cache_dir=None, update=options.__setitem__)
    )
    devices.keep_compilations(folder, bounded=False)
    assert (options.get("jax_persistent_cache_enable_xla_caches") == "none") == is_kept_out
