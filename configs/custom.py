"""The method `focus` on your own videos. docs/results.md has its figures.

python launch/train.py --config=configs/custom.py[:small] --config.data.train=SOURCE
    [--config.data.test=SOURCE] [--config.data.unknown=SOURCE]

`focus` trains no network, and is the same in both variants. The other settings are for --config.method=anchored and
the papers' methods, which start from ImageNet weights: an I3D-R50 for an accelerator, or in `small` a ResNet-18.
"""

from ml_collections import ConfigDict

from soar_jax.config import default_config
from soar_jax.runtime.errors import SoarError


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.method = "focus"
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
