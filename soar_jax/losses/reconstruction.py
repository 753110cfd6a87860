"""Adversarial scene reconstruction, AdRecon (section 4.2)."""

import jax
import jax.numpy as jnp

from soar_jax.losses.maps import normalise


def reconstruction_loss(prediction: jax.Array, target: jax.Array, uncertainty_map: jax.Array | None) -> jax.Array:
    """Computes Eq. 4, [B], for clips [B, T, H, W, 3]. The target is resized to the prediction if their sizes differ.

    `uncertainty_map` [B, T', H', W'] weighs the pixels by Eq. 5 and gets no gradient. None weighs them equally.
    """
    target = jax.image.resize(target.astype(jnp.float32), prediction.shape, "linear", antialias=False)
    error = jnp.abs(target - prediction.astype(jnp.float32))
    if uncertainty_map is not None:
        weights = normalise(jax.lax.stop_gradient(uncertainty_map))
        error *= jax.image.resize(weights, error.shape[:-1], "linear")[..., None]
    return error.mean((1, 2, 3, 4))
