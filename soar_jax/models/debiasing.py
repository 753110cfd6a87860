"""The three branches of DEAR's contrastive evidential debiasing (Bao et al., 2021). They exist only in training."""

import jax
import jax.numpy as jnp
from flax import nnx

from soar_jax.models.backbones.resnet import ConvNorm
from soar_jax.models.heads import action_head, dropout, pool

_SPAN = 3  # frames of the feature map that the temporal branches see at once


class Branch(nnx.Module):
    """A classifier that sees `span` frames of a feature map at once."""

    def __init__(self, features: int, classes: int, span: int, *, rngs: nnx.Rngs) -> None:
        self.span = span
        self.unit = ConvNorm(span * features, 2 * features, (1, 3, 3), (1, 2, 2), rngs=rngs)
        self.head = action_head(2 * features, classes, rngs=rngs)

    def __call__(self, feature_map: jax.Array, rate: float, key: jax.Array) -> jax.Array:
        """Maps a feature map to logits [B, C], with dropout at `rate`."""
        # Neighbouring frames as channels: a span x 3 x 3 convolution without padding in time.
        feature_map = feature_map.repeat(-(-self.span // feature_map.shape[1]), axis=1)  # for a map that is too short
        starts = feature_map.shape[1] - self.span + 1
        stacked = jnp.concatenate([feature_map[:, i : i + starts] for i in range(self.span)], axis=-1)
        return self.head(dropout(pool(jax.nn.relu(self.unit(stacked, train=True))), rate, key))


class DebiasingBranches(nnx.Module):
    """One branch for each way of looking at a feature map."""

    def __init__(self, features: int, classes: int, *, rngs: nnx.Rngs) -> None:
        self.ordered, self.shuffled = (Branch(features, classes, _SPAN, rngs=rngs) for _ in range(2))
        self.still = Branch(features, classes, 1, rngs=rngs)

    def __call__(self, feature_map: jax.Array, order: jax.Array, rate: float, key: jax.Array) -> list[jax.Array]:
        """Computes logits [B, C] from the map as it is, from its frames in `order`, and from each frame alone."""
        views = ((self.ordered, feature_map), (self.shuffled, feature_map[:, order]), (self.still, feature_map))
        return [branch(view, rate, jax.random.fold_in(key, n)) for n, (branch, view) in enumerate(views)]
