"""Evidential deep learning (section 4.1): logits become the parameters of a Dirichlet distribution."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

EVIDENCE: dict[str, Callable[[jax.Array], jax.Array]] = {
    "exp": lambda logits: jnp.exp(jnp.clip(logits, -10.0, 10.0)),
    "relu": jax.nn.relu,
    "softplus": jax.nn.softplus,
}


def dirichlet(logits: jax.typing.ArrayLike, evidence: str = "exp") -> jax.Array:
    """Computes alpha = evidence + 1, [..., C]."""
    return EVIDENCE[evidence](jnp.asarray(logits, jnp.float32)) + 1.0


def uncertainty(alpha: jax.Array) -> jax.Array:
    """Computes u = C / S in (0, 1], [...]. From the logits of a feature map's cells, this is the uncertainty map U."""
    return alpha.shape[-1] / alpha.sum(-1)


def evidential_loss(alpha: jax.Array, labels: jax.Array) -> jax.Array:
    """Computes Eq. 3, log S - log alpha_y, for alpha [B, C] and integer labels [B]."""
    return jnp.log(alpha.sum(-1)) - jnp.log(jnp.take_along_axis(alpha, labels[:, None], axis=-1)[:, 0])
