"""The atypical-video paper: a ResNet3D-50 from scratch on 93 UCF101 classes, then 5 epochs with outlier exposure.

python launch/train.py --config=configs/atypical.py
python launch/train.py --config=configs/atypical.py --config.finetune.baseline=RUN --config.data.outliers=SOURCE

The second form fine-tunes any finished run, with that run's settings. It has not been run at full size here.
docs/exposure.md lists where the paper and its code disagree.
"""

from ml_collections import ConfigDict

from soar_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "softmax"
    config.data.train = config.data.test = "ucf101:data/ucf101::without=@ucf101_overlap"
    config.data.unknown = (
        "gaussian=noise:gaussian,bernoulli=noise:bernoulli,"
        "hmdb51=hmdb51:data/hmdb51::without=@hmdb51_overlap,mit=mit:data/mit::only=@mit33"
    )
    config.data.outliers = "atypical:data/atypical"
    config.clip.update(frames=8, interval=8, sampler="centred", test_size=224, crop="resized", crop_scales=(0.8, 1.0))
    config.model.update(backbone="r3d_50", dropout=0.0)
    # The baseline's microbatch is its batch of 16. In fine-tuning, 16 outliers join it.
    config.train.update(epochs=100, batch_size=16, microbatch_size=32)
    config.train.update(learning_rate=0.1, schedule="cosine", weight_decay=0.0005, clip_norm=1e6)
    config.finetune.epochs = 5
    config.test.update(clips=1, crops=1, scene_bias=False)
    return config
