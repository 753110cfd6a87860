"""ResNet3D-50, TSM, SlowFast and TPN."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from flax import nnx
from test_objective import dotted, make
from test_pretrained import evaluate, load, relative_error
from torch_reference import ImageResNet, save_mmaction

from soar_jax import SoarError
from soar_jax.experiment.choices import architecture_of
from soar_jax.models import BACKBONES
from soar_jax.training.methods import METHODS
from soar_jax.training.networks import TrainedNetworks
from soar_jax.training.objective import objective
from soar_jax.weights.reading import read_weights

NAMES = ("r3d_50", "tsm_r50", "slowfast_r50", "tpn_r50")


@pytest.fixture
def slim(monkeypatch):
    """The same kinds of network with one narrow block in each stage, which compile in a fraction of the time."""
    for name in NAMES:
        blocks = tuple(stage[:1] for stage in BACKBONES[name].time_kernels)
        monkeypatch.setitem(BACKBONES, name, dataclasses.replace(BACKBONES[name], time_kernels=blocks, width=8))


def batch():
    rng = np.random.default_rng(0)
    return rng.standard_normal((2, 8, 64, 64, 3), np.float32), np.array([4, 0]), rng.dirichlet(np.ones(4), 2)


def differentiate(config, model):
    graph, params, statistics = nnx.split(model, nnx.Param, ...)

    @jax.jit
    @functools.partial(jax.grad, has_aux=True)
    def gradient(params, statistics, batch):
        model = nnx.merge(graph, params, statistics, copy=True)
        loss, metrics = objective(model, *batch, jax.random.key(0), architecture_of(config, 5, 4))
        return loss, (metrics, nnx.state(model, nnx.BatchStat))

    return gradient(params, statistics, batch())


@pytest.mark.parametrize("name", NAMES)
def test_a_backbone_matches_its_original_through_the_importer(name, shared, seeded, tmp_path, record_property):
    reference = np.load(shared / "reference" / f"{name}.npz")
    save_mmaction(seeded.state_dict(name), tmp_path / "model.pth", legacy=True)
    state_dict = read_weights(str(tmp_path / "model.pth"), "model.weights").state_dict
    model = load(state_dict, BACKBONES[name], reference["logits"].shape[1])
    feature_map, logits = evaluate(model, seeded.clips(tuple(reference["input_shape"])))
    if name == "slowfast_r50":
        expected = np.concatenate([reference["fast_map"].reshape(1, 8, 4, 2, 3, -1).mean(2), reference["slow_map"]], -1)
    else:
        expected = reference["feature_map"]
    errors = relative_error(feature_map, expected), relative_error(logits, reference["logits"])
    record_property("relative errors", str(errors))
    assert max(errors) < 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_all_of_soars_heads_train_every_parameter(name, slim):
    gradients, (metrics, _) = differentiate(*make(f"model.backbone={name}")[:2])
    terms = {key.removesuffix("_loss") for key, value in metrics.items() if key.endswith("_loss") and value > 0}
    assert terms == {"action", "reconstruction", "scene", "guide", *["side"] * (name == "tpn_r50")}
    assert [key for key, value in dotted(gradients).items() if not 0 < np.linalg.norm(value) < np.inf] == []


@pytest.mark.parametrize("name", NAMES)
def test_every_method_fits_with_outliers(name, slim):
    clips, labels, _ = batch()
    for method in sorted(set(METHODS) - {"soar", "edl", "focus"}):
        config = make(f"model.backbone={name} method={method}")[0]

        def terms(config=config):
            model = TrainedNetworks(architecture_of(config, 5), rngs=nnx.Rngs(0))
            return objective(model, clips, labels, None, jax.random.key(0), architecture_of(config, 5), clips)[1]

        own = {"dear": "debiasing_loss", "bnn": "complexity_loss", "softmax": "action_loss", "anchored": "action_loss"}
        assert {own[method], "exposure_loss"} < set(jax.eval_shape(terms))


def test_rematerialising_changes_neither_gradients_nor_statistics():
    plain, again = (differentiate(*make(f"method=edl model.remat={remat}")[:2]) for remat in (False, True))
    for ours, theirs in zip(jax.tree.leaves(again), jax.tree.leaves(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_frozen_stages_reach_both_of_slowfasts_paths_and_spare_the_pyramid():
    def frozen(name):
        backbone = nnx.eval_shape(lambda: BACKBONES[name].build(1, rngs=nnx.Rngs(0)))
        paths = [path for path, _ in nnx.to_flat_state(nnx.state(backbone)) if backbone.is_frozen(path)]
        return {".".join(map(str, path[: 3 if "stages" in path else 2])) for path in paths}

    assert frozen("tpn_r50") == {"trunk.stem", "trunk.stages.0"}
    assert frozen("slowfast_r50") == {"laterals.0"} | {
        f"{p}_path.{s}" for p in ("slow", "fast") for s in ("stem", "stages.0")
    }


def test_image_weights_are_refused_where_they_would_leave_layers_random():
    with pytest.raises(SoarError, match="only a plain ResNet"):
        load(ImageResNet(18, 10).state_dict(), BACKBONES["slowfast_r50"], 10)
