import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from soar_jax import SoarError
from soar_jax.config import default_config, flatten, from_flat, load_config, override
from soar_jax.config.options import OptimizerOptions
from soar_jax.experiment.choices import check_config
from soar_jax.losses.evidential import EVIDENCE
from soar_jax.models.backbones import BACKBONES
from soar_jax.training.optimizer import learning_rate, make_optimizer


@pytest.mark.parametrize(
    "name",
    [
        "demo",
        "demo:biased",
        "custom",
        "custom:small",
        "mimetics",
        "atypical",
        "soar",
        *(f"soar:{v}" for v in ("literal", "released", "pod", "tsm", "slowfast", "tpn", "r3d")),
    ],
)
def test_bundled_configs_are_valid_and_survive_json(name):
    config = load_config(name)
    config.data.train = "clips"
    check_config(config)
    assert from_flat(json.loads(json.dumps(flatten(config)))) == config


def test_every_backbone_and_evidence_function_can_be_chosen():
    config = load_config("demo")
    for key, choices in {"model.backbone": BACKBONES, "model.evidence": EVIDENCE}.items():
        for choice in choices:
            override(config, key, choice)
            check_config(config)
            assert config[key] == choice


def test_the_docs_list_exactly_the_settings():
    page = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text().partition("## Settings")[2]
    assert set(re.findall(r"^\| `([\w.]+)` \|", page, re.MULTILINE)) == set(flatten(default_config()))


def test_overrides_are_read_by_the_type_of_the_setting():
    config = default_config()
    for key, text in {"clip.flip": "False", "clip.crop_scales": "(1, 0.5)", "adrecon.weight": "2", "seed": "7"}.items():
        override(config, key, text)
    assert (config.clip.flip, config.clip.crop_scales, config.adrecon.weight, config.seed) == (False, (1, 0.5), 2, 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("train.epoch=3", r"Did you mean config\.train\.epochs"),
        ("train.epochs=2.5", "config.train.epochs must be a whole number"),
        ("clip.flip=maybe", "True or False"),
        ("model.backbone=i3d", "backbone must be one of i3d_r50"),
        ("method=sore", "one of focus, anchored, soar, edl, softmax"),
        ("train.learning_rate=nan", "learning_rate must be above 0"),
        ("train.batch_size=24", "multiple of config.train.microbatch_size"),
        ("model.backbone=i3d_r50 clip.frames=4", "at least 5"),
        ("model.backbone=slowfast_r50 clip.frames=6", "a multiple of 4"),
        ("calibration.score=mc_dropout", "does not apply to soar"),
        ("calibration.score=best", "There is no score"),
        ("data.group_pattern=(", "a regular expression"),
        ("data.outliers=noise:gaussian exposure.mix=1,2", "one weight for each of the 1"),
        ("finetune.baseline=runs/a", "needs config.data.outliers"),
        ("extension=absent.py", "not a file"),
        ("model.frozen_stages=2", "random weights"),
        ("data.test=", "Set config.data.test"),
        ("data.train=", "config.data.train must be a source"),
        ("scenes.source=clusters", "needs config.scenes.weights"),
    ],
)
def test_bad_settings_are_named(settings, message):
    config = load_config("demo")
    with pytest.raises(SoarError, match=message):
        for setting in settings.split():
            override(config, *setting.split("="))
        check_config(config)


def test_the_papers_optimiser_follows_pytorch_through_both_decays():
    config = load_config("soar")
    config.train.weight_decay = 0.1  # large enough to see
    optimizer, _ = make_optimizer(OptimizerOptions.of(config), steps_per_epoch=2)
    ours = np.array([1.0, -2.0], np.float32)
    state, theirs = optimizer.init(ours), torch.tensor(ours, requires_grad=True)
    sgd = torch.optim.SGD([theirs], lr=0.001, momentum=0.9, nesterov=True, weight_decay=0.1)
    decay = torch.optim.lr_scheduler.MultiStepLR(sgd, [2 * 20, 2 * 40], 0.1)
    for gradient in np.random.default_rng(0).normal(0, 30, (100, 2)).astype(np.float32):
        updates, state = optimizer.update(gradient, state, ours)
        ours = ours + updates
        theirs.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_([theirs], 40)
        sgd.step(), decay.step()
    np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-5)


def test_the_cosine_schedule_warms_up_and_ends_at_zero():
    train = default_config().train
    train.update(schedule="cosine", epochs=10, warmup_epochs=1.0, learning_rate=2.0)
    rates = [learning_rate(train, steps_per_epoch=4)(step) for step in (0, 20, 40)]
    assert rates == pytest.approx([0.5, 1.0, 0.0], abs=1e-6)


def test_finetuning_follows_the_atypical_paper_whatever_trained_the_baseline():
    config = load_config("demo")
    config.data.outliers = "noise:gaussian"
    config.finetune.epochs = 5
    optimizer, _ = make_optimizer(OptimizerOptions.of(config), steps_per_epoch=4)
    ours = np.array([100.0, -200.0], np.float32)
    state, theirs = optimizer.init(ours), torch.tensor(ours, requires_grad=True)
    sgd = torch.optim.SGD([theirs], lr=0.001, momentum=0.9, nesterov=True, weight_decay=5e-4)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, 20)
    for gradient in np.random.default_rng(0).normal(0, 1, (20, 2)).astype(np.float32):
        updates, state = optimizer.update(gradient, state, ours)
        ours, theirs.grad = ours + updates, torch.tensor(gradient)
        sgd.step(), decay.step()
    np.testing.assert_allclose(ours, theirs.detach(), atol=2e-4)


def test_tsm_has_its_own_rates_and_decays():
    config = load_config("soar:tsm")
    config.train.weight_decay = 0.5
    params = {part: {"kernel": np.ones((1, 1)), "bias": np.ones(1)} for part in ("backbone", "head")}
    optimizer, _ = make_optimizer(OptimizerOptions.of(config), steps_per_epoch=2)
    updates, _ = optimizer.update(params, optimizer.init(params), params)
    steps = [-updates[part][name].item() / 0.001 for part in params for name in ("kernel", "bias")]
    assert steps == pytest.approx([1.5, 1, 7.5, 10])
