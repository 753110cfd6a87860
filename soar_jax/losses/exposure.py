"""Outlier exposure (Hendrycks et al., 2019): clips of no known class should get no confident answer."""

import jax
import jax.numpy as jnp


def uniform_loss(logits: jax.Array) -> jax.Array:
    """Computes the cross-entropy from the uniform distribution to the softmax of logits [B, C], [B]."""
    logits = logits.astype(jnp.float32)
    return jax.nn.logsumexp(logits, axis=-1) - logits.mean(-1)


def no_evidence_loss(alpha: jax.Array) -> jax.Array:
    """Computes -log u, [B], for alpha [B, C]. It is 0 only without any evidence."""
    return jnp.log(alpha.mean(-1))
