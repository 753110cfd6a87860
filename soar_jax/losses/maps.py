"""The min-max normalisation that Eqs. 5 and 7 share."""

import jax
import jax.numpy as jnp

# A spread below this share of the values is float32 rounding, which must not be blown up into a signal.
_FLAT = 1e-5


def normalise(maps: jax.Array) -> jax.Array:
    """Stretches each clip's map [B, T, H, W] to [0, 1]. A constant map becomes 0, with no gradient."""
    low = maps.min((1, 2, 3), keepdims=True)
    high = maps.max((1, 2, 3), keepdims=True)
    varies = high - low > _FLAT * jnp.maximum(jnp.abs(low), jnp.abs(high))
    return jnp.where(varies, (maps - low) / jnp.where(varies, high - low, 1.0), 0.0)
