"""Adaptive adversarial scene classification, AdaScls (section 4.3)."""

import jax
import jax.numpy as jnp
import optax

from soar_jax.losses.maps import normalise


def scene_loss(logits: jax.Array, labels: jax.Array, divide_by_scenes: bool = False) -> jax.Array:
    """Computes Eq. 6, [B], for logits and soft labels [B, N]. The paper's factor 1/N applies only on request."""
    loss = optax.softmax_cross_entropy(logits.astype(jnp.float32), labels)
    return loss / logits.shape[-1] if divide_by_scenes else loss


def guide_loss(uncertainty_map: jax.Array, activation_map: jax.Array) -> jax.Array:
    """Computes Eq. 7, [B], as the mean over the cells of U and M [B, T', H', W']. Both maps get a gradient."""
    return jnp.abs(1.0 - normalise(uncertainty_map) - normalise(activation_map)).mean((1, 2, 3))
