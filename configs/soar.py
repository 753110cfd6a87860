"""The SOAR paper's experiment: I3D-R50 on UCF101, against HMDB51 and Moments in Time v2.

python launch/train.py --config=configs/soar.py[:literal|:released|:pod]

It has not been run at full size here. docs/method.md lists where the paper and its released code disagree.
"""

from ml_collections import ConfigDict

from soar_jax.config import PLACES365, default_config
from soar_jax.errors import SoarError

KINETICS_I3D = (
    "https://download.openmmlab.com/mmaction/recognition/i3d/i3d_r50_dense_256p_32x2x1_100e_kinetics400_rgb/"
    "i3d_r50_dense_256p_32x2x1_100e_kinetics400_rgb_20200725-24eb54cc.pth"
)


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.train = config.data.test = "ucf101:data/ucf101"
    config.data.unknown = "hmdb51=hmdb51:data/hmdb51,mit=mit:data/mit"
    config.model.weights = KINETICS_I3D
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
    elif variant:
        raise SoarError(f"The config soar has no variant {variant!r}. Choose literal, released or pod.")
    return config
