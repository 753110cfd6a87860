"""Adaptive adversarial scene classification, AdaScls (section 4.3)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from soar_jax.losses.maps import normalise

_ADDED_VIDEOS = 0.5  # to each pair of class and scene, so that one stray video does not get a huge weight


class SceneBalance(NamedTuple):
    """What the class says of the scene, in the forms in which the two adversaries discount it.

    Without that, the surest way to hide a scene that follows the class is to hide the class.
    """

    weights: Any  # [videos], with a mean of 1: they make the scenes of each class equally common
    offsets: Any  # [videos, N]: log p(scene | class). Added to the logits, they leave only the rest to be learned


def balance_scenes(labels: np.ndarray, scenes: np.ndarray) -> SceneBalance:
    """Computes the balance of a training set from its class numbers [videos] and soft scene labels [videos, N]."""
    counts = np.full((labels.max() + 1, scenes.shape[1]), _ADDED_VIDEOS)
    np.add.at(counts, labels, scenes)
    shares = (counts / counts.sum(1, keepdims=True))[labels]
    weights = 1 / (shares * scenes).sum(1)
    return SceneBalance((weights / weights.mean()).astype(np.float32), np.log(shares).astype(np.float32))


def scene_loss(logits: jax.Array, labels: jax.Array, divide_by_scenes: bool = False) -> jax.Array:
    """Computes Eq. 6, [B], for logits and soft labels [B, N]. The paper's factor 1/N applies only on request."""
    loss = optax.softmax_cross_entropy(logits.astype(jnp.float32), labels)
    return loss / logits.shape[-1] if divide_by_scenes else loss


def guide_loss(uncertainty_map: jax.Array, activation_map: jax.Array) -> jax.Array:
    """Computes Eq. 7, [B], as the mean over the cells of U and M [B, T', H', W']. Both maps get a gradient."""
    return jnp.abs(1.0 - normalise(uncertainty_map) - normalise(activation_map)).mean((1, 2, 3))
