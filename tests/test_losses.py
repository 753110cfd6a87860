import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch_reference import sliding_median

from soar_jax.losses.background import still_background, temporal_median
from soar_jax.losses.evidential import EVIDENCE, dirichlet, evidential_loss, uncertainty
from soar_jax.losses.maps import normalise
from soar_jax.losses.reconstruction import reconstruction_loss
from soar_jax.losses.scene import balance_scenes, guide_loss, scene_loss


def test_evidential_loss_and_uncertainty_by_hand():
    alpha = dirichlet(jnp.log(jnp.array([[1.0, 3.0, 5.0]])))
    np.testing.assert_allclose(evidential_loss(alpha, jnp.array([1])), [np.log(12 / 4)], rtol=1e-6)
    np.testing.assert_allclose(uncertainty(alpha), [3 / 12], rtol=1e-6)


@pytest.mark.parametrize("evidence", EVIDENCE)
@given(logits=arrays(np.float32, (2, 5), elements=st.floats(-1e6, 1e6, width=32)))
def test_extreme_logits_keep_the_loss_and_gradient_finite(evidence, logits):
    loss = jax.value_and_grad(lambda z: evidential_loss(dirichlet(z, evidence), jnp.array([0, 3])).sum())
    value, gradient = loss(logits)
    assert 0 <= value < np.inf and np.isfinite(gradient).all()
    u = uncertainty(dirichlet(logits, evidence))
    assert (u > 0).all() and (u <= 1).all()


def test_evidential_loss_fits_101_classes():
    labels, optimizer = jnp.arange(101), optax.sgd(10.0, momentum=0.9)
    features = jax.random.normal(jax.random.key(0), (101, 32))

    def step(_, carry):
        weights, state = carry
        gradient = jax.grad(lambda w: evidential_loss(dirichlet(features @ w), labels).mean())(weights)
        updates, state = optimizer.update(gradient / 30, state)
        return weights + updates, state

    weights, _ = jax.lax.fori_loop(0, 100, step, (jnp.zeros((32, 101)), optimizer.init(jnp.zeros((32, 101)))))
    np.testing.assert_array_equal((features @ weights).argmax(1), labels)


@given(frames=st.integers(1, 34), window=st.sampled_from([3, 5, 15]), seed=st.integers(0, 99))
def test_temporal_median_equals_numpy(frames, window, seed):
    clips = np.random.default_rng(seed).integers(-9, 9, (1, frames, 4, 4, 3)).astype(np.float32)
    found = jax.jit(temporal_median, static_argnums=1)(clips, window)
    np.testing.assert_array_equal(found, sliding_median(clips, window))


@pytest.mark.parametrize("frames", [1, 2, 7, 12, 32])
def test_still_background_equals_numpy(frames):
    clips = np.random.default_rng(0).standard_normal((2, frames, 8, 8, 3), np.float32)
    np.testing.assert_allclose(jax.jit(still_background)(clips), np.median(clips, 1), rtol=1e-6)


def test_maps_are_normalised_clip_by_clip():
    maps = jnp.array([[1.0, 2.0, 5.0], [-30.0, -10.0, -20.0]]).reshape(2, 1, 1, 3)
    np.testing.assert_allclose(normalise(maps).reshape(2, 3), [[0, 0.25, 1], [0, 1, 0.5]])


@pytest.mark.parametrize("value", [0.0, 0.3, 1.0])
def test_constant_maps_give_finite_losses_and_no_gradient(value):
    flat, clip = jnp.full((2, 2, 2, 2), value), jnp.ones((2, 4, 4, 4, 3))

    def total(u, m):
        return (reconstruction_loss(clip, 2 * clip, u) + guide_loss(u, m)).mean()

    loss, gradients = jax.value_and_grad(total, argnums=(0, 1))(flat, flat)
    assert loss == 1
    np.testing.assert_array_equal(np.stack(gradients), 0)


def test_scene_loss_takes_soft_labels():
    logits, labels = jnp.log(jnp.array([[0.5, 0.25, 0.25]])), jnp.array([[0.5, 0.5, 0.0]])
    np.testing.assert_allclose(scene_loss(logits, labels), [1.5 * np.log(2)], rtol=1e-6)
    np.testing.assert_allclose(scene_loss(logits, labels, divide_by_scenes=True), [0.5 * np.log(2)], rtol=1e-6)


def test_balancing_makes_each_classs_scenes_equally_common_and_gives_their_odds():
    labels, scenes = np.repeat([0, 0, 1, 1], [900, 100, 300, 700]), np.repeat([0, 1, 1, 2], [900, 100, 300, 700])
    weights, offsets = balance_scenes(labels, np.eye(3)[scenes])
    np.testing.assert_allclose(np.bincount(3 * labels + scenes, weights)[[0, 1, 4, 5]], 500, rtol=0.01)
    np.testing.assert_allclose(np.exp(offsets[[0, -1]]), [[0.9, 0.1, 0], [0, 0.3, 0.7]], atol=2e-3)
