"""The action and scene classifiers. Both apply to pooled features and to each cell of a feature map alike."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from soar_jax.models.bayesian import BayesianLinear
from soar_jax.models.convolutions.conv3d import matmul

ModuleMaker = Callable[..., Any]  # (features, classes, *, rngs) -> nnx.Module


def pool(feature_map: jax.Array) -> jax.Array:
    """Averages a feature map [B, T, H, W, D] to float32 [B, D]."""
    return jax.lax.optimization_barrier(feature_map).astype(jnp.float32).mean((1, 2, 3))


def dropout(x: jax.Array, rate: float, key: jax.Array) -> jax.Array:
    """Zeroes a `rate` of the values, and scales the rest up."""
    return jnp.where(jax.random.bernoulli(key, 1.0 - rate, x.shape), x / (1 - rate), 0.0)


def action_head(features: int, classes: int, *, rngs: nnx.Rngs) -> nnx.Linear:
    """Makes the linear classifier."""
    return nnx.Linear(features, classes, kernel_init=nnx.initializers.normal(0.01), precision="highest", rngs=rngs)


HEADS: dict[str, ModuleMaker] = {"linear": action_head, "bayesian": BayesianLinear}  # by their names in a stored model


class SceneHead(nnx.Module):
    """The five-layer scene classifier H_s of section 4.3."""

    def __init__(self, features: int, scenes: int, *, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.List([nnx.Linear(features, features, rngs=rngs) for _ in range(4)])
        self.output = nnx.Linear(features, scenes, precision="highest", rngs=rngs)

    def __call__(self, features: jax.Array) -> jax.Array:
        """Maps [B, D] to float32 logits [B, N]."""
        return self.output(self._embed(features))

    def with_map(self, features: jax.Array, feature_map: jax.Array, scene: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Computes the logits of the features, and M [B, T, H, W]: each cell's logit for its clip's `scene` [B].

        Both go through the layers together, and the cells' other N - 1 logits are never computed.
        """
        assert self.output.bias is not None
        embedded = self._embed(jnp.concatenate([features[:, None], jax.lax.collapse(feature_map, 1, 4)], axis=1))
        column = self.output.kernel[...].T[scene]
        bias = self.output.bias[...][scene]
        cells = (embedded[:, 1:] * column[:, None]).sum(-1) + bias[:, None]
        return self.output(embedded[:, 0]), cells.reshape(feature_map.shape[:-1])

    def _embed(self, x: jax.Array) -> jax.Array:
        for layer in self.hidden:
            assert layer.bias is not None
            x = jax.nn.leaky_relu(matmul(x, layer.kernel[...].astype(x.dtype)) + layer.bias[...].astype(x.dtype))
        return x.astype(jnp.float32)
