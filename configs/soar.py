"""The SOAR paper's experiment: I3D-R50 on UCF101, against HMDB51 and Moments in Time v2.

python launch/train.py --config=configs/soar.py[:literal|:released|:pod|:tsm|:slowfast|:tpn|:r3d]

It has not been run at full size here. docs/method.md lists where the paper and its released code disagree.
"""

from ml_collections import ConfigDict

from soar_jax.config import PLACES365, default_config
from soar_jax.runtime.errors import SoarError

_MMACTION = "https://download.openmmlab.com/mmaction/recognition/"
KINETICS_WEIGHTS = {
    "i3d_r50": _MMACTION + "i3d/{0}/{0}_20200725-24eb54cc.pth".format("i3d_r50_dense_256p_32x2x1_100e_kinetics400_rgb"),
    "tsm_r50": _MMACTION + "tsm/{0}/{0}_20210701-e3e5e97f.pth".format("tsm_r50_dense_1x1x8_100e_kinetics400_rgb"),
    "slowfast_r50": _MMACTION
    + "slowfast/{0}/{0}_20200716-73547d2b.pth".format("slowfast_r50_8x8x1_256e_kinetics400_rgb"),
    "tpn_r50": _MMACTION
    + "tpn/{0}/{0}-44362b55.pth".format("tpn_imagenet_pretrained_slowonly_r50_8x8x1_150e_kinetics_rgb"),
    "r3d_50": "data/r3d50_K_200ep.pth",  # on Google Drive, so it has to be fetched by hand
}


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.train = config.data.test = "ucf101:data/ucf101"
    config.data.unknown = "hmdb51=hmdb51:data/hmdb51,mit=mit:data/mit"
    config.scenes.weights = PLACES365
    if variant == "literal":  # the paper to the letter
        config.model.evidence = "relu"
        config.adascls.update(divide_by_scenes=True, reversal=10.0)
    elif variant == "released":  # the released code's weights and learning rate
        config.adrecon.reversal = 0.2
        config.adascls.guide = False
        config.train.learning_rate = 0.008
    elif variant == "pod":  # four times the batch, for up to 256 devices
        config.train.update(batch_size=256, microbatch_size=256, learning_rate=0.004, warmup_epochs=5.0)
    elif variant == "tsm":  # this and the next two are DEAR's recipes
        config.model.backbone = "tsm_r50"
        config.clip.update(frames=8, interval=8, crop_scales=(1.0, 0.875, 0.75, 0.66), test_size=224)
        config.train.update(batch_size=8, optimizer="tsm_sgd", clip_norm=20.0)
        config.test.crops = 1
    elif variant == "slowfast":
        config.model.backbone = "slowfast_r50"
        config.clip.update(sampler="centred", crop="resized", crop_scales=(0.08, 1.0))
        config.train.update(batch_size=8, schedule="cosine", warmup_epochs=5.0)
    elif variant == "tpn":
        config.model.backbone = "tpn_r50"
        config.clip.update(frames=8, interval=8, sampler="centred", crop="resized", crop_scales=(0.08, 1.0), jitter=0.4)
        config.train.batch_size = 8
    elif variant == "r3d":  # the clips that Hara's weights were trained on
        config.model.update(backbone="r3d_50", dropout=0.0)
        config.clip.update(frames=16, interval=1, short_side=112, size=112, crop="resized", crop_scales=(0.25, 1.0))
        config.test.crops = 1
    elif variant:
        raise SoarError(
            f"The config soar has no variant {variant!r}. Choose literal, released, pod, tsm, slowfast, tpn or r3d."
        )
    config.model.weights = KINETICS_WEIGHTS[config.model.backbone]
    return config
