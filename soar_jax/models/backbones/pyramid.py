"""The temporal pyramid network, TPN (Yang et al., 2020), over the last two stages of a ResNet."""

import jax
import jax.numpy as jnp
from flax import nnx

from soar_jax.models.backbones.base import Backbone, Maps
from soar_jax.models.backbones.resnet import ConvNorm, ResNet3D, ResNetFamily, ResNetSpec
from soar_jax.models.convolutions.conv3d import Conv3D
from soar_jax.models.convolutions.native import Triple

_GROUPS, _WINDOW = 32, 8


class PyramidSpec(ResNetSpec):
    """The fields describe the trunk."""

    @property
    def motion_features(self) -> int:
        return self.features // 2

    @property
    def side_features(self) -> int:
        return self.features

    @property
    def strides(self) -> tuple[Triple, ...]:
        return (*super().strides[:2], *[(2, 2, 2)] * 3)

    def build(self, frozen_stages: int = 0, remat: bool = False, *, rngs: nnx.Rngs) -> Backbone:
        return Pyramid(self, frozen_stages, remat, rngs=rngs)


class LevelFusion(nnx.Module):
    """Joins the two levels of the pyramid."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.levels = nnx.List(ConvNorm(width, width, (1, 1, 1), groups=_GROUPS, rngs=rngs) for _ in range(2))
        self.joint = ConvNorm(2 * width, 2 * width, (1, 1, 1), rngs=rngs)

    def __call__(self, levels: tuple[jax.Array, jax.Array], train: bool) -> jax.Array:
        """Maps the levels to one feature map."""
        parts = [jax.nn.relu(unit(x, train)) for unit, x in zip(self.levels, levels, strict=True)]
        return jax.nn.relu(self.joint(jnp.concatenate(parts, axis=-1), train))


class Pyramid(ResNetFamily):
    """A ResNet with TPN's neck."""

    def __init__(self, spec: ResNetSpec, frozen_stages: int, remat: bool, *, rngs: nnx.Rngs) -> None:
        self.spec = spec
        self.frozen_stages = frozen_stages
        width = spec.features // 2
        self.trunk = ResNet3D(spec, frozen_stages, remat, rngs=rngs)
        self.spatial, self.side = (ConvNorm(width, 2 * width, (1, 3, 3), (1, 2, 2), rngs=rngs) for _ in range(2))
        self.temporal = nnx.List(Conv3D(2 * width, width, (3, 1, 1), groups=_GROUPS, rngs=rngs) for _ in range(2))
        self.upward = Conv3D(width, width, (3, 1, 1), rngs=rngs)
        self.fusions = nnx.List(LevelFusion(width, rngs=rngs) for _ in range(2))
        self.output = ConvNorm(4 * width, 2 * width, (1, 1, 1), rngs=rngs)

    def maps(self, clips: jax.Array, train: bool) -> Maps:
        third = self.trunk.run_stem(clips, train)
        for stage in range(3):
            third = self.trunk.run_stage(stage, third, train)
        levels = jax.nn.relu(self.spatial(third, train)), self.trunk.run_stage(3, third, train)
        lower, upper = (_window_maxima(conv(x)) for conv, x in zip(self.temporal, levels, strict=True))
        lower += upper
        flows = [self.fusions[0]((lower, upper), train), self.fusions[1]((lower, upper + self.upward(lower)), train)]
        final = jax.nn.relu(self.output(jnp.concatenate(flows, axis=-1), train))
        return Maps(final, third, jax.nn.relu(self.side(third, train)))


def _window_maxima(x: jax.Array) -> jax.Array:
    return jnp.stack([x[:, start : start + _WINDOW].max(1) for start in range(0, x.shape[1], _WINDOW)], axis=1)
