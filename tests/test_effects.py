"""The methods have their effects: the real step trains a small network on clips whose content is known."""

import dataclasses
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import Mesh
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from soar_jax.config import load_config
from soar_jax.config.options import StepOptions
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import RawClip
from soar_jax.experiment.choices import architecture_of
from soar_jax.losses.evidential import dirichlet, uncertainty
from soar_jax.losses.scene import balance_scenes
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.backbones.base import Backbone, BackboneSpec, Maps
from soar_jax.training.networks import TrainedNetworks
from soar_jax.training.step import Batch, Learner
from soar_jax.video.colour import Colours, colour_matrix

SIDE, STEPS, BATCH = 8, 400, 32
SEEDS = range(3)
AT_HOME = 0.5  # of the training clips
PATTERNS = np.random.default_rng(0).choice([-1, 1], (4, 2, SIDE, SIDE))  # of brightness, one for each action
MARK = np.random.default_rng(1).choice([-1, 1], (2, SIDE, SIDE))
TINTS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])  # of colour, one for each scene


@dataclasses.dataclass(frozen=True)
class DenseSpec(BackboneSpec):
    features = 16
    strides = ((2, 2, 2), (1, 2, 2), (1, 2, 2), (1, 1, 1), (1, 1, 1))

    def check_frames(self, frames):
        return None

    def build(self, frozen_stages=0, remat=False, *, rngs):
        return Dense(self, rngs)


class Dense(Backbone):
    """One layer over a clip's grey pixels, and one over its mean colour. It compiles and trains in seconds."""

    def __init__(self, spec, rngs):
        self.spec = spec
        self.pixels = nnx.Linear(2 * SIDE * SIDE, spec.features, rngs=rngs)
        self.colour = nnx.Linear(3, spec.features, rngs=rngs)

    def maps(self, clips, train):
        grey = clips[..., 1].reshape(len(clips), -1)
        grey -= grey.mean(1, keepdims=True)
        features = jnp.tanh(self.pixels(grey) + self.colour(clips.mean((1, 2, 3))))
        return Maps(features[:, None, None, None], features[:, None, None, None])

    def is_frozen(self, path):
        return False


def clips_of(patterns, scenes, rng):
    count = len(scenes)
    luma = 128 + 15 * patterns + rng.normal(0, 20, (count, 2, SIDE, SIDE))
    chroma = 128 + 20 * TINTS[scenes][:, None, :, None, None] + rng.normal(0, 20, (count, 2, 2, SIDE // 2, SIDE // 2))
    colour = np.tile(colour_matrix(Colours(1, False)), (count, 1, 1))
    span = np.tile(np.float32([0, SIDE]), (count, 2, 1))
    return RawClip(np.uint8(luma.clip(0, 255)), np.uint8(chroma.clip(0, 255)), colour, span, span[..., 1])


def known(count, rng, at_home=0.0):
    """That share of the clips is in the scene of its action's number, and the others are in any."""
    labels, scenes = rng.integers(len(PATTERNS), size=count, dtype=np.int32), rng.integers(len(TINTS), size=count)
    scenes = np.where(rng.random(count) < at_home, labels, scenes)
    return clips_of(PATTERNS[labels], scenes, rng), labels, scenes


def strange(count, rng):
    """Each is a known action with a foreign mark, which nothing in the known clips teaches to look for."""
    patterns = PATTERNS[rng.integers(len(PATTERNS), size=count)]
    return clips_of(patterns + MARK, rng.integers(len(TINTS), size=count), rng)


def trained(**settings):
    """Yields for each seed a function from clips to logits and features."""
    config = load_config("demo:biased")
    config.model.backbone = "dense"
    config.clip.update(frames=2, short_side=SIDE, size=SIDE)
    config.train.update(epochs=4, batch_size=BATCH, microbatch_size=2 * BATCH)
    config.update_from_flattened_dict(settings)
    shape = architecture_of(config, len(PATTERNS), len(TINTS))
    learner = Learner(shape, StepOptions.of(config), STEPS // 4, Mesh(np.array(jax.devices()[:1]), ("data",)))
    graph = nnx.graphdef(nnx.eval_shape(lambda: TrainedNetworks(shape, rngs=nnx.Rngs(0))))

    @jax.jit
    def answer(state, clips):
        recognizer = nnx.merge(graph, state.params, state.rest).recognizer
        return recognizer(shape.backbone.pixels.normalise(rgb_clips(clips, SIDE)))

    for seed in SEEDS:
        rng, state = np.random.default_rng(seed), learner.initial_state(seed, {})
        clips, labels, scenes = known(STEPS * BATCH, rng, AT_HOME)
        scenes = np.eye(len(TINTS), dtype=np.float32)[scenes]
        outliers = strange(STEPS * BATCH, rng) if config.data.outliers else None
        everything = Batch(clips, labels, scenes, outliers, balance_scenes(labels, scenes))
        for rows in np.split(np.arange(STEPS * BATCH), STEPS):
            state, _ = learner.step(state, learner.shard(jax.tree.map(operator.itemgetter(rows), everything)))
        yield lambda clips, state=state: jax.device_get(answer(state, clips))


def measured(**settings):
    """By seed: the accuracy, the AUROC against strange clips, and how often a fresh probe tells the scene."""
    rng = np.random.default_rng(99)
    (clips, labels, scenes), others = known(600, rng), strange(600, rng)
    rows = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKBONES, "dense", DenseSpec())
        for answer in trained(**settings):
            (logits, features), (other_logits, _) = answer(clips), answer(others)
            doubts = uncertainty(dirichlet(np.concatenate([logits, other_logits])))
            standard = (features - features.mean(0)) / features.std(0)
            probed = cross_val_score(LogisticRegression(C=100, max_iter=1000), standard, scenes, cv=3).mean()
            rows.append([np.mean(logits.argmax(1) == labels), roc_auc_score(np.arange(1200) >= 600, doubts), probed])
    return dict(zip(("accuracy", "auroc", "probe"), np.transpose(rows), strict=True))


@pytest.fixture(scope="module")
def plain():
    return measured(method="edl")


def test_training_learns(plain):
    assert plain["accuracy"].min() > 0.95


def test_exposure_raises_the_auroc_over_a_control():
    control = measured(method="edl", **{"data.outliers": "given", "exposure.weight": 0.0})
    exposed = measured(method="edl", **{"data.outliers": "given"})
    assert (exposed["auroc"] - control["auroc"]).min() > 0.2
    assert exposed["accuracy"].min() > 0.95


def test_the_scene_adversary_lowers_what_a_fresh_probe_can_tell(plain):
    opposed = measured(method="soar", **{"adrecon.enabled": False, "adascls.rate": 1.0})
    lowered = plain["probe"] - opposed["probe"]
    assert lowered.min() > 0 and lowered.mean() > 0.04
    assert opposed["accuracy"].min() > 0.95
