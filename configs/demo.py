"""SOAR on generated videos, with nothing to download. docs/results.md has its figures.

python launch/train.py --config=configs/demo.py[:biased]

In `biased` the scenes give nearly every action away, so plain EDL is fooled, and SOAR has something to gain.
"""

from ml_collections import ConfigDict

from soar_jax.config import default_config
from soar_jax.runtime.errors import SoarError


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(train="demo:train", test="demo:test", unknown="demo:unknown", calibration="demo:calibration")
    # A mirror image would turn one slide into the other.
    config.clip.update(frames=8, interval=1, sampler="centred", short_side=64, size=64, flip=False)
    config.model.update(backbone="tiny", dropout=0.1)
    # Scene and action nearly coincide here, so at full strength the scene head stops a new network from learning.
    config.adascls.reversal = 0.1
    config.scenes.source = "given"
    config.train.update(epochs=4, batch_size=16, optimizer="adamw", learning_rate=0.003, weight_decay=0.01)
    config.train.update(schedule="cosine", warmup_epochs=0.5)
    # This network finds evidence for its shapes in many real videos, whose features still lie far from theirs.
    config.calibration.score = "mahalanobis"
    config.test.update(clips=2, crops=1)
    if variant == "biased":
        config.data.train = "demo:biased"
        # The adversaries are told what the action says of the scene, and can then be much stronger.
        config.adrecon.update(balanced=True, reversal=10.0)
        config.adascls.update(balanced=True, standardise=True, reversal=1.0, rate=0.3, guide=False)
    elif variant:
        raise SoarError(f"The config demo has no variant {variant!r}. Its only one is biased.")
    return config
