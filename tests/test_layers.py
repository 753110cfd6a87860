import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch.nn import functional as F
from torch_reference import channels_first

from soar_jax.models.backbones import BACKBONES
from soar_jax.models.convolutions import conv2d
from soar_jax.models.convolutions.conv3d import conv3d, max_pool
from soar_jax.models.decoder import Decoder
from soar_jax.models.norm import BatchNorm
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.reversal import reverse_gradient


def assert_same_with_gradients(ours, theirs, *arguments):
    """`theirs` takes the same arguments as tensors, and returns channels first."""
    tensors = [torch.tensor(argument, requires_grad=True) for argument in arguments]
    expected = theirs(*tensors).movedim(1, -1)
    cotangent = np.random.default_rng(1).standard_normal(expected.shape, np.float32)
    expected.backward(torch.tensor(cotangent))

    @jax.jit
    def run(*arguments):
        value, pullback = jax.vjp(ours, *arguments)
        return value, *pullback(cotangent)

    for found, wanted in zip(run(*arguments), [expected.detach(), *(t.grad for t in tensors)], strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=3e-4)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [
        ((8, 12, 16), (5, 7, 7, 3, 8), (2, 2, 2)),
        ((5, 11, 9), (5, 7, 7, 3, 8), (4, 2, 2)),
        ((3, 10, 7), (1, 7, 7, 3, 4), (1, 2, 2)),
        ((4, 6, 7), (3, 3, 3, 6, 5), (1, 1, 1)),
        ((5, 7, 8), (3, 3, 3, 6, 5), (2, 2, 2)),
        ((2, 1, 1), (1, 3, 3, 6, 5), (1, 2, 2)),
        ((4, 3, 3), (3, 1, 1, 8, 2), (1, 1, 1)),
        ((5, 3, 3), (3, 1, 1, 2, 8), (2, 1, 1)),
        ((4, 5, 6), (1, 1, 1, 6, 9), (1, 2, 2)),
        ((3, 2, 2), (3, 1, 1, 4, 6), (1, 1, 1)),  # in two groups
        ((8, 2, 3), (3, 1, 1, 8, 128), (1, 1, 1)),  # these are large enough for Winograd's ways
        ((2, 14, 15), (1, 3, 3, 96, 96), (1, 1, 1)),
        ((3, 5, 7), (1, 3, 3, 96, 96), (1, 1, 1)),
        ((4, 26, 30), (3, 7, 7, 3, 8), (1, 2, 2)),
    ],
)
@pytest.mark.parametrize(("platform", "devices"), [("cpu", 1), ("cpu", 4), ("gpu", 1)])
def test_each_lowering_equals_a_3d_convolution(shape, kernel, stride, platform, devices, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(jax, "device_count", lambda: devices)
    monkeypatch.setattr(conv2d, "_FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(conv2d, "_CACHED_VALUES", 64)  # so that one device loops over the frames
    rng, groups = np.random.default_rng(0), 2 if kernel[3:] == (4, 6) else 1
    assert_same_with_gradients(
        lambda x, w: conv3d(x, w, stride),
        lambda x, w: F.conv3d(
            x.movedim(-1, 1), w.permute(4, 3, 0, 1, 2), None, stride, [k // 2 for k in kernel[:3]], 1, groups
        ),
        rng.standard_normal((2, *shape, groups * kernel[3]), np.float32),
        rng.standard_normal(kernel, np.float32),
    )


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_native_convolution_gradients(platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    gradient = jax.jit(jax.grad(lambda x, w: conv3d(x, w, (1, 2, 2)).sum(), argnums=(0, 1)))
    lowered = gradient.trace(jnp.ones((2, 4, 8, 8, 8)), jnp.ones((3, 3, 3, 8, 8))).lower(lowering_platforms=(platform,))
    assert lowered.as_text().count("stablehlo.convolution") == 2
    assert "stablehlo.while" not in lowered.as_text()


@pytest.mark.parametrize(("size", "stride"), [((1, 3, 3), (2, 2, 2)), ((2, 1, 1), (2, 1, 1))])
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_max_pool_equals_pytorch_even_on_ties(size, stride, platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    x = np.random.default_rng(0).integers(-3, 0, (2, 5, 7, 8, 3)).astype(np.float32)
    padding = [(k - 1) // 2 for k in size]
    assert_same_with_gradients(
        lambda x: max_pool(x, size, stride), lambda x: F.max_pool3d(x.movedim(-1, 1), size, stride, padding), x
    )


def test_batch_norm_tracks_statistics_as_pytorch_does():
    ours, theirs = BatchNorm(3), torch.nn.BatchNorm3d(3)
    for train, x in zip((True, True, False), np.random.default_rng(0).normal(2, 3, (3, 2, 1, 2, 2, 3)), strict=True):
        expected = theirs.train(train)(channels_first(x).float()).movedim(1, -1).detach()
        np.testing.assert_allclose(ours(jnp.asarray(x), train), expected, atol=1e-5)
    np.testing.assert_allclose(ours.var[...], theirs.running_var, rtol=1e-5)


def test_a_widening_layer_is_normalised_from_its_inputs_as_from_its_outputs():
    rng = np.random.default_rng(0)
    assert_same_with_gradients(
        lambda x, w: BatchNorm(12).of_product(x, w),
        lambda x, w: F.batch_norm(x @ w, None, None, training=True),
        rng.normal(1, 2, (40, 3)).astype(np.float32),
        rng.standard_normal((3, 12), np.float32),
    )


def test_reversal_is_the_identity_with_a_scaled_negative_gradient():
    value, gradient = jax.value_and_grad(lambda x: (reverse_gradient(x, 2.5) ** 2).sum())(jnp.array([1.0, -3.0]))
    assert value == 10
    np.testing.assert_array_equal(gradient, [-5, 15])


def test_i3d_has_the_published_size_and_its_decoder_returns_to_the_clip():
    spec = BACKBONES["i3d_r50"]
    model = nnx.eval_shape(lambda: Recognizer(spec, 400, rngs=nnx.Rngs(0)))
    assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))) == 28_043_472

    def shapes():
        cells = Recognizer(spec, 400, rngs=nnx.Rngs(0)).backbone(jnp.zeros((1, 32, 224, 224, 3)), train=False)
        return cells, Decoder(spec.features, spec.strides, rngs=nnx.Rngs(0))(cells, train=False)

    assert [x.shape for x in jax.eval_shape(shapes)] == [(1, 4, 7, 7, 2048), (1, 32, 224, 224, 3)]


def test_models_and_losses_import_without_the_data_libraries():
    """The benchmark of the training step must too, for machines that have nothing else."""
    code = (
        f"import sys; sys.path.append({str(Path(__file__).parents[1] / 'benchmarks')!r});"
        "import soar_jax.models, soar_jax.losses, jax_contender;"
        "print([name for name in ('av', 'grain', 'torch', 'ml_collections', 'platformdirs') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
