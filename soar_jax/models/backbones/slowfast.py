"""SlowFast (Feichtenhofer et al., 2019): a wide path on every fourth frame, fed by a narrow path on all of them."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from soar_jax.models.backbones.base import Backbone, Maps
from soar_jax.models.backbones.resnet import ResNet3D, ResNetFamily, ResNetSpec
from soar_jax.models.convolutions.conv3d import Conv3D
from soar_jax.models.convolutions.native import Triple

_FRAME_RATIO, _WIDTH_RATIO = 4, 8


class SlowFastSpec(ResNetSpec):
    """The fields describe the slow path."""

    @property
    def features(self) -> int:
        return self.motion_features + self.motion_features // _WIDTH_RATIO

    @property
    def motion_features(self) -> int:
        return super().features

    @property
    def strides(self) -> tuple[Triple, ...]:
        return ((2, 2, 2), (2, 2, 2), *super().strides[2:])

    def check_frames(self, frames: int) -> str | None:
        return f"a multiple of {_FRAME_RATIO}" if frames % _FRAME_RATIO else None

    def build(self, frozen_stages: int = 0, remat: bool = False, *, rngs: nnx.Rngs) -> Backbone:
        return SlowFast(self, frozen_stages, remat, rngs=rngs)


class SlowFast(ResNetFamily):
    """Its feature map has the fast path's channels, averaged over each slow frame, and then the slow path's."""

    def __init__(self, spec: ResNetSpec, frozen_stages: int, remat: bool, *, rngs: nnx.Rngs) -> None:
        self.spec = spec
        self.frozen_stages = frozen_stages
        width = spec.width // _WIDTH_RATIO
        inflated = tuple((3,) * len(stage) for stage in spec.time_kernels)
        fast = dataclasses.replace(spec, width=width, stem_time_kernel=5, time_kernels=inflated)
        self.slow_path = ResNet3D(spec, frozen_stages, remat, widening=2 / _WIDTH_RATIO, rngs=rngs)
        self.fast_path = ResNet3D(fast, frozen_stages, remat, rngs=rngs)
        self.laterals = nnx.List(
            Conv3D(channels, 2 * channels, (7, 1, 1), (_FRAME_RATIO, 1, 1), rngs=rngs)
            for channels in (width, 4 * width, 8 * width, 16 * width)
        )

    def maps(self, clips: jax.Array, train: bool) -> Maps:
        slow = self.slow_path.run_stem(clips[:, ::_FRAME_RATIO], train)
        fast = self.fast_path.run_stem(clips, train)
        for stage, lateral in enumerate(self.laterals):
            slow = self.slow_path.run_stage(stage, jnp.concatenate([slow, lateral(fast)], axis=-1), train)
            fast = self.fast_path.run_stage(stage, fast, train)
        fast = fast.reshape(*slow.shape[:2], _FRAME_RATIO, *fast.shape[2:]).mean(2)
        return Maps(jnp.concatenate([fast, slow], axis=-1), slow)
