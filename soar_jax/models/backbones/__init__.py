"""The backbones by name. `BACKBONES[name].build(rngs=...)` makes one."""

from soar_jax.models.backbones.pyramid import PyramidSpec
from soar_jax.models.backbones.resnet import ResNetSpec
from soar_jax.models.backbones.slowfast import SlowFastSpec
from soar_jax.models.backbones.transformer import TransformerSpec

_FLAT = tuple((1,) * blocks for blocks in (3, 4, 6, 3))
_SLOW = (*_FLAT[:2], (3,) * 6, (3,) * 3)

BACKBONES = {
    "i3d_r50": ResNetSpec(
        bottleneck=True,
        time_kernels=((3, 3, 3), (3, 1, 3, 1), (3, 1, 3, 1, 3, 1), (1, 3, 1)),
        stem_time_kernel=5,
        time_strides=(2, 2, 2),
    ),
    "r3d_50": ResNetSpec(bottleneck=True, time_kernels=_FLAT, stem_time_kernel=7, time_strides=(1, 2, 1), cubic=True),
    "tsm_r50": ResNetSpec(bottleneck=True, time_kernels=_FLAT, shift=True),
    "slowfast_r50": SlowFastSpec(bottleneck=True, time_kernels=_SLOW),
    "tpn_r50": PyramidSpec(bottleneck=True, time_kernels=_SLOW),
    "resnet18": ResNetSpec(bottleneck=False, time_kernels=((1, 1), (1, 1), (1, 1), (3, 1))),
    # 20 of ViT-L's 24 blocks, as in `focus`.
    "vjepa2": TransformerSpec(width=1024, mlp_width=4096, stage_depths=(12, 4, 3, 1)),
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
    "resnet50": ResNetSpec(bottleneck=True, time_kernels=_FLAT),
}
