"""One configurable 3D ResNet. Today's backbones are all made of it."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from soar_jax.models.backbones.base import Backbone, BackboneSpec, Maps
from soar_jax.models.backbones.resnet_weights import translate
from soar_jax.models.convolutions.conv3d import Conv3D, exact_on_cpu, max_pool
from soar_jax.models.convolutions.native import Triple
from soar_jax.models.norm import BatchNorm
from soar_jax.models.variables import StateDict, Variables


@dataclasses.dataclass(frozen=True)
class ResNetSpec(BackboneSpec):
    """The defaults describe an image ResNet that sees each frame alone."""

    bottleneck: bool
    time_kernels: tuple[tuple[int, ...], ...]  # per stage and block: the frames that its first convolution spans
    width: int = 64
    stem_time_kernel: int = 1
    time_strides: Triple = (1, 1, 1)  # of the stem, its pool, and the pool after stage 1
    stage_strides: tuple[int, ...] = (1, 2, 2, 2)
    cubic: bool = False  # whether the pool and each block's middle convolution treat time like space
    shift: bool = False  # whether each block first trades channels with the neighbouring frames

    @property
    def features(self) -> int:
        return self.width * 8 * (4 if self.bottleneck else 1)

    @property
    def strides(self) -> tuple[Triple, ...]:
        in_space = (2, 2, *self.stage_strides[1:])
        in_time = (*self.time_strides[:2], *in_space[2:]) if self.cubic else (*self.time_strides, 1, 1)
        return tuple((t, s, s) for t, s in zip(in_time, in_space, strict=True))

    def check_frames(self, frames: int) -> str | None:
        fewest = (self.time_strides[2] - 1) * math.prod(self.time_strides[:2]) + 1
        return f"at least {fewest}" if frames < fewest else None

    def build(self, frozen_stages: int = 0, remat: bool = False, *, rngs: nnx.Rngs) -> Backbone:
        return ResNet3D(self, frozen_stages, remat, rngs=rngs)


class ResNetFamily(Backbone):
    """A backbone that is made of ResNets, and so shares their freezing and their weights' names.

    With `frozen_stages` = n > 0, the stem and the first n stages keep their weights and statistics.
    """

    spec: ResNetSpec
    frozen_stages: int
    is_plain_resnet = False  # whether an image network's weights can fill it

    def is_frozen(self, path: tuple[str | int, ...]) -> bool:
        for part in ("stages", "laterals"):
            if part in path:
                return self.frozen_stages > int(path[path.index(part) + 1])
        return "stem" in path and self.frozen_stages > 0

    def import_weights(self, state_dict: StateDict, origin: str) -> Variables:
        return {path[1:]: value for path, value in translate(state_dict, self, None, origin).items()}


class ConvNorm(nnx.Module):
    """A convolution, and its batch normalisation."""

    def __init__(
        self, inputs: int, outputs: int, size: Triple, stride: Triple = (1, 1, 1), groups: int = 1, *, rngs: nnx.Rngs
    ) -> None:
        self.conv = Conv3D(inputs, outputs, size, stride, groups, rngs=rngs)
        self.bn = BatchNorm(outputs)

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        """Convolves and normalises [B, T, H, W, I]."""
        *size, inputs, outputs = self.conv.kernel.shape
        widening = max(*size, *self.conv.stride) == 1 and x.shape[-1] == inputs <= min(128, outputs // 4)
        if train and widening and exact_on_cpu(x):
            y = self.bn.of_product(x.reshape(-1, inputs), self.conv.kernel[...][0, 0, 0])
            return y.reshape(*x.shape[:-1], outputs)
        return self.bn(self.conv(x), train)


class Block(nnx.Module):
    """A residual block: two 3x3 convolutions, or a bottleneck of 1x1, 3x3 and 1x1."""

    def __init__(self, spec: ResNetSpec, inputs: int, width: int, frames: int, stride: int, *, rngs: nnx.Rngs) -> None:
        self.outputs = 4 * width if spec.bottleneck else width
        self.shift = spec.shift
        strides = (stride if spec.cubic else 1, stride, stride)
        middle = (3 if spec.cubic else 1, 3, 3)
        if spec.bottleneck:
            self.conv1 = ConvNorm(inputs, width, (frames, 1, 1), rngs=rngs)
            self.conv2 = ConvNorm(width, width, middle, strides, rngs=rngs)
        else:
            self.conv1 = ConvNorm(inputs, width, (frames, 3, 3), strides, rngs=rngs)
            self.conv2 = ConvNorm(width, width, middle, rngs=rngs)
        self.conv3 = ConvNorm(width, self.outputs, (1, 1, 1), rngs=rngs) if spec.bottleneck else None
        reshapes = stride != 1 or inputs != self.outputs
        self.downsample = ConvNorm(inputs, self.outputs, (1, 1, 1), strides, rngs=rngs) if reshapes else None

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        """Adds the block's residual to [B, T, H, W, I]."""
        y = self.conv2(jax.nn.relu(self.conv1(temporal_shift(x) if self.shift else x, train)), train)
        if self.conv3 is not None:
            y = self.conv3(jax.nn.relu(y), train)
        return jax.nn.relu(y + (x if self.downsample is None else self.downsample(x, train)))


def temporal_shift(x: jax.Array) -> jax.Array:
    """Takes an eighth of the channels from the next frame, and an eighth from the last (TSM; Lin et al., 2019)."""
    eighths = 8 * np.arange(x.shape[-1]) // x.shape[-1]
    padded = jnp.pad(x := jax.lax.optimization_barrier(x), ((0, 0), (1, 1), (0, 0), (0, 0), (0, 0)))
    return jnp.where(eighths == 0, padded[:, 2:], jnp.where(eighths == 1, padded[:, :-2], x))


class ResNet3D(ResNetFamily):
    """With `remat`, each block is computed again in the backward pass, instead of being kept in memory.

    `widening` is the share of channels that another path adds to the input of each stage.
    """

    is_plain_resnet = True

    def __init__(
        self, spec: ResNetSpec, frozen_stages: int = 0, remat: bool = False, widening: float = 0, *, rngs: nnx.Rngs
    ) -> None:
        self.spec = spec
        self.frozen_stages = frozen_stages
        self.remat = remat
        self.stem = ConvNorm(3, spec.width, (spec.stem_time_kernel, 7, 7), (spec.time_strides[0], 2, 2), rngs=rngs)
        stages = []
        inputs = spec.width
        for stage, (time_kernels, stride) in enumerate(zip(spec.time_kernels, spec.stage_strides, strict=True)):
            blocks = []
            inputs = round(inputs * (1 + widening))
            for index, frames in enumerate(time_kernels):
                blocks.append(Block(spec, inputs, spec.width * 2**stage, frames, 1 if index else stride, rngs=rngs))
                inputs = blocks[-1].outputs
            stages.append(nnx.List(blocks))
        self.stages = nnx.List(stages)

    def maps(self, clips: jax.Array, train: bool) -> Maps:
        x = self.run_stem(clips, train)
        for stage in range(len(self.stages)):
            x = self.run_stage(stage, x, train)
        return Maps(x, x)

    def run_stem(self, clips: jax.Array, train: bool) -> jax.Array:
        """Runs the first convolution and its pool."""
        step = self.spec.time_strides[1]
        train = train and not self.frozen_stages
        if self.spec.cubic:
            x = max_pool(self.stem(clips, train), (3, 3, 3), (step, 2, 2))
        else:
            # The pool skips frames. Only batch statistics need those computed at all.
            x = self.stem(clips, train)[:, ::step] if train else self.stem.bn(self.stem.conv(clips, step), train)
            x = max_pool(x, (1, 3, 3), (1, 2, 2))
        return jax.nn.relu(x)  # ReLU commutes with the pool, and has less to do after it

    def run_stage(self, stage: int, x: jax.Array, train: bool) -> jax.Array:
        """Runs one stage's blocks, and any pool that follows them."""
        train = train and stage >= self.frozen_stages
        run = nnx.remat(Block.__call__, static_argnums=2) if train and self.remat else Block.__call__
        for block in self.stages[stage]:
            x = run(block, x, train)
        late_pool = (self.spec.time_strides[2], 1, 1)
        return max_pool(x, late_pool, late_pool) if stage == 0 else x
