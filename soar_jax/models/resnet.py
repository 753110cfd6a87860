"""One configurable 3D ResNet, and the backbones made from it."""

import dataclasses

import jax
from flax import nnx

from soar_jax.models.conv import Conv3D, Triple, max_pool
from soar_jax.models.norm import BatchNorm


@dataclasses.dataclass(frozen=True)
class ResNetSpec:
    """The defaults describe an image ResNet that sees each frame alone."""

    bottleneck: bool
    time_kernels: tuple[tuple[int, ...], ...]  # per stage and block: the frames that its first convolution spans
    width: int = 64
    stem_time_kernel: int = 1
    time_strides: Triple = (1, 1, 1)  # of the stem, its pool, and the pool after stage 1
    stage_strides: tuple[int, ...] = (1, 2, 2, 2)

    @property
    def features(self) -> int:
        return self.width * 8 * (4 if self.bottleneck else 1)

    @property
    def strides(self) -> tuple[Triple, ...]:
        """The five steps by which a clip shrinks on its way to the feature map."""
        in_time, in_space = (*self.time_strides, 1, 1), (2, 2, *self.stage_strides[1:])
        return tuple((t, s, s) for t, s in zip(in_time, in_space, strict=True))


BACKBONES = {
    "i3d_r50": ResNetSpec(
        bottleneck=True,
        time_kernels=((3, 3, 3), (3, 1, 3, 1), (3, 1, 3, 1, 3, 1), (1, 3, 1)),
        stem_time_kernel=5,
        time_strides=(2, 2, 2),
    ),
    "resnet18": ResNetSpec(bottleneck=False, time_kernels=((1, 1), (1, 1), (1, 1), (3, 1))),
    "tiny": ResNetSpec(
        bottleneck=False,
        time_kernels=((3,), (3,), (3,), (1,)),
        width=16,
        stem_time_kernel=3,
        time_strides=(1, 1, 2),
        stage_strides=(1, 2, 2, 1),
    ),
}
IMAGE_RESNETS = {
    "resnet18": ResNetSpec(bottleneck=False, time_kernels=((1, 1),) * 4),
    "resnet50": ResNetSpec(bottleneck=True, time_kernels=tuple((1,) * blocks for blocks in (3, 4, 6, 3))),
}


class ConvNorm(nnx.Module):
    def __init__(self, inputs: int, outputs: int, size: Triple, stride: Triple = (1, 1, 1), *, rngs: nnx.Rngs) -> None:
        self.conv = Conv3D(inputs, outputs, size, stride, rngs=rngs)
        self.bn = BatchNorm(outputs)

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return self.bn(self.conv(x), train)


class Block(nnx.Module):
    """A residual block: two 3x3 convolutions, or a bottleneck of 1x1, 3x3 and 1x1."""

    def __init__(self, inputs: int, width: int, frames: int, stride: int, bottleneck: bool, *, rngs: nnx.Rngs) -> None:
        self.outputs = 4 * width if bottleneck else width
        strides = (1, stride, stride)
        if bottleneck:
            self.conv1 = ConvNorm(inputs, width, (frames, 1, 1), rngs=rngs)
            self.conv2 = ConvNorm(width, width, (1, 3, 3), strides, rngs=rngs)
        else:
            self.conv1 = ConvNorm(inputs, width, (frames, 3, 3), strides, rngs=rngs)
            self.conv2 = ConvNorm(width, width, (1, 3, 3), rngs=rngs)
        self.conv3 = ConvNorm(width, self.outputs, (1, 1, 1), rngs=rngs) if bottleneck else None
        reshapes = stride != 1 or inputs != self.outputs
        self.downsample = ConvNorm(inputs, self.outputs, (1, 1, 1), strides, rngs=rngs) if reshapes else None

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        y = self.conv2(jax.nn.relu(self.conv1(x, train)), train)
        if self.conv3 is not None:
            y = self.conv3(jax.nn.relu(y), train)
        return jax.nn.relu(y + (x if self.downsample is None else self.downsample(x, train)))


class ResNet3D(nnx.Module):
    """Maps normalised clips [B, T, H, W, 3] to a feature map [B, T', H', W', D] of the same dtype.

    With `frozen_stages` = n > 0, the stem and the first n stages keep their weights and statistics.
    """

    def __init__(self, spec: ResNetSpec, frozen_stages: int = 0, *, rngs: nnx.Rngs) -> None:
        self.spec, self.frozen_stages = spec, frozen_stages
        self.stem = ConvNorm(3, spec.width, (spec.stem_time_kernel, 7, 7), spec.strides[0], rngs=rngs)
        stages, inputs = [], spec.width
        for stage, (time_kernels, stride) in enumerate(zip(spec.time_kernels, spec.stage_strides, strict=True)):
            blocks = []
            for index, frames in enumerate(time_kernels):
                width = spec.width * 2**stage
                blocks.append(Block(inputs, width, frames, 1 if index else stride, spec.bottleneck, rngs=rngs))
                inputs = blocks[-1].outputs
            stages.append(nnx.List(blocks))
        self.stages = nnx.List(stages)

    def __call__(self, clips: jax.Array, train: bool) -> jax.Array:
        _, frame_step, late_pool = self.spec.time_strides
        # The pool skips frames. Only batch statistics need those computed at all.
        if train and not self.frozen_stages:
            x = self.stem(clips, train=True)[:, ::frame_step]
        else:
            x = self.stem.bn(self.stem.conv(clips, frame_step), train=False)
        x = jax.nn.relu(max_pool(x, (1, 3, 3), (1, 2, 2)))  # ReLU commutes with the pool, and has less to do after it
        for stage, blocks in enumerate(self.stages):
            for block in blocks:
                x = block(x, train and stage >= self.frozen_stages)
            if stage == 0:
                x = max_pool(x, (late_pool, 1, 1), (late_pool, 1, 1))
        return x

    def is_frozen(self, path: tuple[str | int, ...]) -> bool:
        """Whether the variable at `path`, relative to this module, is left alone by training."""
        return self.frozen_stages > (0 if path[0] == "stem" else int(path[1]))
