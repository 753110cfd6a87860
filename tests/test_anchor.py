"""The method `anchored`: its frozen network, its regression, and a whole run."""

import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
from commands import soar
from flax import nnx
from runs import metrics_of, train, weights
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import normalize
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn import functional as F

import soar_jax
from soar_jax.models.encoders import dinov2
from soar_jax.models.encoders.anchor import Anchor
from soar_jax.models.pixels import IMAGENET
from soar_jax.models.variables import assign
from soar_jax.scoring import anchored
from soar_jax.scoring.judge import outputs_of


@pytest.fixture(scope="module")
def state_dict():
    """Seeded, in the layout of facebook/dinov2-small."""
    rng, tensors = np.random.default_rng(0), {"embeddings.mask_token": np.zeros((1, 384), np.float32)}
    for key, shape in dinov2.SHAPES.items():
        shape = (*shape[:-3:-1], *shape[:-2]) if key.endswith("weight") else shape
        spread = 0.04 if len(shape) in (2, 4) else 0.3
        tensors[key] = spread * rng.standard_normal(shape, np.float32) + ("norm" in key and "weight" in key)
    return tensors


@torch.no_grad()
def class_tokens(state_dict, images):
    """With PyTorch's own encoder layer, into whose projections the layer scales are folded."""
    given, grid = {key: torch.tensor(value) for key, value in state_dict.items()}, images.shape[-1] // 14
    x = F.conv2d(images, *(given[f"embeddings.patch_embeddings.projection.{leaf}"] for leaf in ("weight", "bias")), 14)
    first, places = given["embeddings.position_embeddings"].split([1, 37 * 37], 1)
    x = x + F.interpolate(places.mT.unflatten(2, (37, 37)), grid, mode="bicubic")
    x = torch.cat([(given["embeddings.cls_token"] + first).expand(len(x), 1, -1), x.flatten(2).mT], 1)
    layer = torch.nn.TransformerEncoderLayer(384, 6, 1536, 0, "gelu", 1e-6, batch_first=True, norm_first=True)
    for number in range(12):
        own, state = {key.removeprefix(f"encoder.layer.{number}."): value for key, value in given.items()}, {}
        for leaf in ("weight", "bias"):
            scales = [own[f"layer_scale{n}.lambda1"].reshape(-1, *[1] * (leaf == "weight")) for n in (1, 2)]
            projections = [own[f"attention.attention.{name}.{leaf}"] for name in ("query", "key", "value")]
            state |= {f"{name}.{leaf}": own[f"{name}.{leaf}"] for name in ("norm1", "norm2")} | {
                f"self_attn.in_proj_{leaf}": torch.cat(projections),
                f"self_attn.out_proj.{leaf}": scales[0] * own[f"attention.output.dense.{leaf}"],
                f"linear1.{leaf}": own[f"mlp.fc1.{leaf}"],
                f"linear2.{leaf}": scales[1] * own[f"mlp.fc2.{leaf}"],
            }
        layer.load_state_dict(state)
        x = layer(x)
    return F.layer_norm(x[:, 0], (384,), given["layernorm.weight"], given["layernorm.bias"], 1e-6)


def test_both_streams_match_pytorch(state_dict):
    anchor, clips = nnx.eval_shape(Anchor), np.random.default_rng(1).standard_normal((2, 5, 40, 40, 3), np.float32)
    clips[1] = clips[1, 0]  # nothing moves
    assign(anchor, anchor.import_weights(state_dict, "test"))
    frames = torch.tensor(clips).movedim(-1, 2)
    moving = frames[:, 2] - frames.median(1).values
    moving = (0.7 * moving / (moving.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.02)).clamp(-3, 3)
    streams = (F.interpolate(x, side, mode="bilinear") for x, side in ((frames[:, 2], 168), (moving, 126)))
    expected = torch.cat([class_tokens(state_dict, images) for images in streams], 1)
    found = nnx.jit(Anchor.__call__, static_argnums=2)(anchor, IMAGENET.restore(clips), "float32")
    np.testing.assert_allclose(found["anchor_features"], expected, atol=2e-4)


def test_other_weights_are_refused(state_dict):
    changed = state_dict | {"layernorm.bias": np.zeros(768), "register_tokens": np.zeros(4)}
    del changed["layernorm.weight"]
    faults = "missing: layernorm.weight\n  unexpected: register_tokens\n  wrong shape: layernorm.bias"
    with pytest.raises(soar_jax.SoarError, match=faults):
        dinov2.translate_dinov2(changed, "big.pth")


def clusters(labels, seed, spread=1.0):
    means = np.random.default_rng(0).standard_normal((3, 16))
    return (
        3 + means[labels, None] + spread * np.random.default_rng(seed).standard_normal((len(labels), 2, 16))
    ).astype("f2")


def test_the_regression_is_scikit_learns_and_few_centres_come_close(monkeypatch):
    labels = np.repeat([0, 1, 2], [60, 20, 10])
    features, queries = clusters(labels, 1), clusters(np.arange(30) % 3, 2)
    features[1] = features[0]
    mean = features.astype(float).mean((0, 1))

    def points(views):
        look, motion = np.split(views.reshape(-1, 16) - mean, 2, axis=1)
        return normalize(np.hstack([normalize(look), 1.5 * normalize(motion)]))

    balance = compute_sample_weight("balanced", labels.repeat(2))
    ridge = KernelRidge(0.1, kernel="rbf", gamma=0.5).fit(points(features), np.eye(3)[labels.repeat(2)], balance)
    expected = ridge.predict(points(queries)).reshape(30, 2, 3)
    monkeypatch.setattr("soar_jax.scoring.ridge._ROWS_AT_ONCE", 50)
    np.testing.assert_allclose(anchored.fit_regression(features, labels, 3).regression(queries), expected, atol=5e-4)
    monkeypatch.setattr(anchored, "_FEWEST_CENTRES", 90)
    fitted = anchored.fit_regression(features, labels, 3)
    assert len(fitted.centres) == 90 and np.abs(fitted.regression(queries) - expected).mean() < 0.05


@pytest.mark.parametrize("telling", ["head", "anchor"])
def test_whichever_part_tells_the_classes_apart_leads(telling):
    labels, spread = np.arange(120) % 3, 0.7 if telling == "anchor" else 30

    def outputs(seed):
        logits = np.random.default_rng(seed).normal(0, 3, (120, 2, 3))
        logits = 0.1 * logits + 3 * np.eye(3)[labels, None] if telling == "head" else logits
        return {"view_features": logits, "logits": logits, "anchor_features": clusters(labels, seed + 9, spread)}

    saved = {name: outputs(seed) for seed, name in enumerate(("train", "calibration", "test"))}
    fitted = anchored.fit_anchored_head(
        3, *(anchored.Labelled(saved[name], labels) for name in ("train", "calibration"))
    )
    trained, anchor = fitted.gains
    assert (trained / anchor > 0.25) if telling == "head" else (trained / anchor < 0.025)
    assert np.mean(outputs_of(saved["test"], fitted).logits.mean(1).argmax(1) == labels) > 0.97


def test_a_run_trains_edls_weights_and_gives_one_score_everywhere(data, state_dict, tmp_path, no_more_reports):
    safetensors.numpy.save_file(state_dict, file := tmp_path / "dinov2.safetensors")
    held = shutil.copytree(data / "test", tmp_path / "held")
    settings = {"anchor.weights": file, "train.epochs": 1, "data.unknown": "", "data.test": ""}
    assert train(data, tmp_path / "edl", **settings, method="edl")[0] == 0
    status, output = train(
        data, run := tmp_path / "anchored", **settings | {"data.calibration": held}, method="anchored"
    )
    assert status == 0, output
    np.testing.assert_equal(weights(run), weights(tmp_path / "edl"))

    file.unlink()  # the run has its own copy
    assert soar("evaluate", "--workdir", run, **{"data.test": data / "test"})[0] == 0
    assert soar("export", "--workdir", run, "--out", tmp_path / "exported")[0] == 0
    evaluated, model = np.load(run / "scores" / "test.npz"), soar_jax.load(tmp_path / "exported")
    answers = list(model.predict_all(files := [data / "test" / name for name in evaluated["ids"]]))
    np.testing.assert_allclose([answer.score for answer in answers], evaluated["score/max_logit"], rtol=1e-4)
    assert (
        np.mean([a.label == f.parent.name for a, f in zip(answers, files, strict=True)]) == metrics_of(run)["accuracy"]
    )
    assert model.threshold == metrics_of(run)["calibration"]["threshold"]
    network = jax.export.deserialize(bytearray((tmp_path / "exported" / "network.jaxexport").read_bytes()))
    logits = network.call(model.clips(files[0]))["logits"]
    assert -logits.mean(0).max() == pytest.approx(answers[0].score, rel=0.01)  # its features are not rounded
    assert jax.nn.softmax(logits).mean(0).max() == pytest.approx(answers[0].top[answers[0].label], abs=0.01)
