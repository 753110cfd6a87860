"""The network that is deployed, and the same network beside the adversaries that it trains against."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from soar_jax.models.backbones.resnet import ResNetSpec
from soar_jax.models.decoder import Decoder
from soar_jax.models.encoders.anchor import Anchor
from soar_jax.models.heads import SceneHead, action_head, pool

ModuleMaker = Callable[..., Any]  # (features, classes, *, rngs) -> nnx.Module


class Recognizer(nnx.Module):
    """A backbone and a classifier, and perhaps an anchor."""

    def __init__(
        self,
        spec: ResNetSpec,
        classes: int,
        frozen_stages: int = 0,
        head: ModuleMaker = action_head,
        remat: bool = False,
        anchored: bool = False,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.backbone = spec.build(frozen_stages, remat, rngs=rngs)
        self.head = head(spec.features, classes, rngs=rngs)
        self.anchor = Anchor() if anchored else None

    def __call__(self, clips: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Normalised clips [B, T, H, W, 3] to float32 logits [B, C] and features [B, D], in evaluation mode."""
        features = pool(self.backbone(clips, train=False))
        return self.head(features), features


@dataclasses.dataclass(frozen=True)
class Architecture:
    spec: ResNetSpec
    classes: int
    frozen_stages: int = 0
    decoder: bool = False
    scenes: int = 0  # none: no scene head
    head: ModuleMaker = action_head
    auxiliary: ModuleMaker | None = None
    remat: bool = False
    anchored: bool = False


class Soar(nnx.Module):
    """Everything that training updates. An adversary that is switched off does not exist."""

    def __init__(self, architecture: Architecture, *, rngs: nnx.Rngs) -> None:
        spec, classes, scenes = architecture.spec, architecture.classes, architecture.scenes
        # Separate streams, so that an ablation starts from the same weights in the parts that it keeps.
        streams = [nnx.Rngs(rngs.params()) for _ in range(5)]
        self.recognizer = Recognizer(
            spec,
            classes,
            architecture.frozen_stages,
            architecture.head,
            architecture.remat,
            architecture.anchored,
            rngs=streams[0],
        )
        self.decoder = Decoder(spec.features, spec.strides, rngs=streams[1]) if architecture.decoder else None
        self.scene_head = SceneHead(spec.features, scenes, rngs=streams[2]) if scenes else None
        self.auxiliary = architecture.auxiliary and architecture.auxiliary(
            spec.motion_features, classes, rngs=streams[3]
        )
        self.side_head = action_head(spec.side_features, classes, rngs=streams[4]) if spec.side_features else None

    def is_trainable(self, path: tuple[str | int, ...], variable: nnx.Variable) -> bool:
        """An NNX filter for the parameters that the optimiser updates."""
        frozen = path[:2] == ("recognizer", "backbone") and self.recognizer.backbone.is_frozen(path[2:])
        return isinstance(variable, nnx.Param) and not frozen and path[:2] != ("recognizer", "anchor")
