"""Table 3 of the SOAR paper: 10 Kinetics classes, tested in their usual scenes and mimed out of context.

python launch/sweep.py table3 --config=configs/mimetics.py

It has not been run on these data sets here.
"""

from ml_collections import ConfigDict

from soar_jax.config import PLACES365, default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.train = config.data.test = "kinetics400:data/kinetics400::only=@kinetics10"
    config.data.shifted = "mimetics:data/mimetics::only=@kinetics10"
    config.data.tolerance = 0.5  # many Mimetics clips have left YouTube
    config.model.weights = "hf:timm/resnet50.tv_in1k"
    config.scenes.weights = PLACES365
    return config
