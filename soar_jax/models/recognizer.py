"""The network that is deployed."""

import jax
from flax import nnx

from soar_jax.models.backbones.base import BackboneSpec
from soar_jax.models.heads import ModuleMaker, action_head, pool


class Recognizer(nnx.Module):
    """A backbone and a classifier."""

    def __init__(
        self,
        spec: BackboneSpec,
        classes: int,
        frozen_stages: int = 0,
        head: ModuleMaker = action_head,
        remat: bool = False,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.backbone = spec.build(frozen_stages, remat, rngs=rngs)
        self.head = head(spec.features, classes, rngs=rngs)

    def __call__(self, clips: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Maps normalised clips [B, T, H, W, 3] to float32 logits [B, C] and features [B, D], in evaluation mode."""
        features = pool(self.backbone(clips, train=False))
        return self.head(features), features
