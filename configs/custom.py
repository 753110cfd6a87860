"""The method `focus` on your own videos. docs/results.md has its figures.

python launch/train.py --config=configs/custom.py[:small|:scratch|:vjepa2] --config.data.train=SOURCE
    [--config.data.test=SOURCE] [--config.data.unknown=SOURCE]

`focus` trains no network, and is the same in all variants. The other settings are for --config.method=anchored and
the papers' methods. Those train an I3D-R50 from ImageNet weights, for an accelerator; in `small` a ResNet-18; in
`scratch` a tiny network from random weights; and in `vjepa2` the last block of a transformer that has seen video.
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
    config.adascls.reversal = 0.1  # at 1, a small set loses its actions along with its scenes
    config.train.update(epochs=30, batch_size=16, optimizer="adamw", learning_rate=0.0003)
    config.train.update(schedule="cosine", warmup_epochs=0.5, balanced=True)
    config.test.update(clips=3, crops=1)
    if variant == "small":
        config.clip.update(frames=8, seconds=1.28, short_side=128, size=112)
        config.model.update(backbone="resnet18", weights="hf:timm/resnet18.tv_in1k", frozen_stages=3)
        config.train.update(epochs=5)
        config.test.update(clips=2)
    elif variant == "scratch":
        # A network from scratch has seen only one size, so it is tested at that.
        config.clip.update(frames=4, seconds=1.28, short_side=64, size=64)
        config.model.update(backbone="tiny", weights="")
        config.train.update(epochs=12, learning_rate=0.003)
        config.finetune.update(optimizer="adamw", learning_rate=0.001)
        config.test.update(clips=1)
    elif variant == "vjepa2":
        config.clip.update(frames=8, seconds=1.28, short_side=112, size=112)
        config.model.update(backbone="vjepa2", weights=config.focus.weights, frozen_stages=3)
        config.train.update(epochs=5)
        config.test.update(clips=1)
    elif variant:
        raise SoarError(f"The config custom has no variant {variant!r}. Choose small, scratch or vjepa2.")
    return config
