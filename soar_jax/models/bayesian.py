"""The Bayesian classifier of the BNN SVI baseline, as DEAR configures it."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax.scipy.stats import norm

_PRIOR_DEVIATIONS = (1.0, math.exp(-6))  # an even mixture of two Gaussians


class BayesianLinear(nnx.Module):
    """Each weight is Gaussian, with the deviation softplus(rho). Calling it uses the means."""

    def __init__(self, features: int, classes: int, *, rngs: nnx.Rngs) -> None:
        def uniform(shape: tuple[int, ...], low: float, high: float) -> nnx.Param:
            return nnx.Param(jax.random.uniform(rngs.params(), shape, minval=low, maxval=high))

        self.kernel = uniform((features, classes), -0.2, 0.2)
        self.kernel_rho = uniform((features, classes), -5, -4)
        self.bias = uniform((classes,), -0.2, 0.2)
        self.bias_rho = uniform((classes,), -5, -4)

    def __call__(self, features: jax.Array) -> jax.Array:
        """Maps features [..., D] to logits [..., C], with the weights' means."""
        return jnp.matmul(features, self.kernel[...], precision="highest") + self.bias[...]

    def sample(self, features: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the logits under one draw of the weights, and that draw's log posterior minus its log prior."""
        mean = jnp.vstack([self.kernel[...], self.bias[...]])
        deviation = jax.nn.softplus(jnp.vstack([self.kernel_rho[...], self.bias_rho[...]]))
        weights = mean + deviation * jax.random.normal(key, mean.shape)
        log_prior = jnp.logaddexp(*(norm.logpdf(weights, 0, scale) for scale in _PRIOR_DEVIATIONS)) - math.log(2)
        logits = jnp.matmul(features, weights[:-1], precision="highest") + weights[-1]
        return logits, (norm.logpdf(weights, mean, deviation) - log_prior).sum()
