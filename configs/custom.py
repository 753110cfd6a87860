"""The method `anchored` on your own videos, from ImageNet weights. docs/results.md has the figures of `small`.

python launch/train.py --config=configs/custom.py[:small] --config.data.train=SOURCE
    [--config.data.test=SOURCE] [--config.data.unknown=SOURCE]

Without a variant it trains an I3D-R50 and wants an accelerator. `small` suits a laptop.
"""

from ml_collections import ConfigDict

from soar_jax.config import default_config
from soar_jax.runtime.errors import SoarError


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.method = "anchored"
    # Direction can define a class, so mirroring is left to those who know that theirs does not.
    config.clip.update(sampler="centred", flip=False)
    # Phones and cameras differ in their frame rates and shapes.
    config.clip.update(seconds=2.56, whole_frame=True)
    config.calibration.holdout = 0.2
    config.model.weights = "hf:timm/resnet50.tv_in1k"
    config.scenes.update(source="clusters", weights="hf:timm/resnet18.tv_in1k")
    # In a small set the scenes largely follow the classes, and at full strength the scene head costs accuracy.
    config.adascls.reversal = 0.1
    config.train.update(epochs=30, batch_size=16, optimizer="adamw", learning_rate=0.0003)
    config.train.update(schedule="cosine", warmup_epochs=0.5, balanced=True)
    config.test.update(clips=3, crops=1)
    if variant == "small":
        config.clip.update(frames=8, seconds=1.28, short_side=128, size=112)
        config.model.update(backbone="resnet18", weights="hf:timm/resnet18.tv_in1k", frozen_stages=3)
        config.train.update(epochs=5)
        config.test.update(clips=2)
    elif variant:
        raise SoarError(f"The config custom has no variant {variant!r}. Its only one is small.")
    return config
