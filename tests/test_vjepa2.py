"""The V-JEPA 2 encoder against the one in `transformers`."""

import huggingface_hub
import jax
import numpy as np
import pytest
import torch
import transformers
from flax import nnx
from runs import logged, train, weights

from soar_jax import SoarError
from soar_jax.config import default_config
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.backbones.transformer import TransformerSpec
from soar_jax.models.encoders.focus import pool_tokens
from soar_jax.models.encoders.vjepa2 import Vjepa2
from soar_jax.models.variables import assign
from soar_jax.weights.reading import read_weights

STEPS, SIDE = 3, 4
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    sizes = {"hidden_size": 128, "num_hidden_layers": 3, "num_attention_heads": 2, "mlp_ratio": 2}
    predictor = {"pred_hidden_size": 12, "pred_num_attention_heads": 1, "pred_num_hidden_layers": 1}
    torch.manual_seed(0)
    model = transformers.VJEPA2Model(transformers.VJEPA2Config(**sizes, **predictor, crop_size=16 * SIDE))
    # The initial weights are too small for positions to matter, and their biases are zero.
    for parameter in model.eval().requires_grad_(False).parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder := tmp_path_factory.mktemp("vjepa2"))
    return model, str(folder)


def error(model, location, blocks, count, dtype="float32"):
    """The relative error on `count` random tokens of each of two random clips."""
    rng, side = np.random.default_rng(0), model.config.crop_size // 16
    clips = rng.integers(256, size=(2, 2 * STEPS, 16 * side, 16 * side, 3), dtype=np.uint8)
    chosen = np.stack([rng.permutation(STEPS * side**2)[:count] for _ in clips])
    with torch.no_grad():
        tokens = model.encoder.embeddings(torch.tensor((clips / np.float32(255) - MEAN) / STD).movedim(-1, 2))
        tokens = tokens[torch.arange(2)[:, None], chosen]
        for layer in model.encoder.layer[:blocks]:
            tokens = layer(tokens, torch.tensor(chosen))[0]

    given = read_weights(location, "focus.weights")
    network = Vjepa2.sized_for(given.shapes, blocks, given.origin)
    assign(network, network.import_weights(given.state_dict))
    step, row, column = positions = np.unravel_index(chosen, (STEPS, side, side))
    tubelets = clips.reshape(2, STEPS, 2, side, 16, side, 16, 3)[np.arange(2)[:, None], step, :, row, :, column]
    graph, variables = nnx.split(network)
    encode = jax.jit(lambda variables, *inputs: nnx.merge(graph, variables)(*inputs, dtype))
    found = encode(variables, tubelets.reshape(2, count, -1), np.stack(positions, axis=-1))
    assert found.dtype == np.float32
    return np.linalg.norm(found - tokens.numpy()) / tokens.norm().item()


@pytest.mark.parametrize(("blocks", "count"), [(20, STEPS * SIDE**2), (20, 11), (2, 11)])
def test_any_tokens_after_any_block_match(small, blocks, count):
    assert error(*small, blocks, count) < 1e-5


def test_bfloat16_stays_close(small):
    assert 1e-4 < error(*small, 3, 11, "bfloat16") < 0.03


def test_the_published_weights_match():
    location = default_config().focus.weights
    repository, revision = location.removeprefix("hf:").split("@")
    for name in ("model.safetensors", "config.json"):
        if not isinstance(huggingface_hub.try_to_load_from_cache(repository, name, revision=revision), str):
            pytest.skip(f"{name} of {repository} is not in the hub's cache")
    found = error(transformers.VJEPA2Model.from_pretrained(repository, revision=revision), location, 20, 96)
    assert found < 1e-4


SMALL_BACKBONE = TransformerSpec(width=128, mlp_width=256, stage_depths=(1, 1, 1))


@pytest.mark.parametrize("frozen_stages", [0, 2])
def test_the_backbone_maps_all_tubelets_as_transformers_does(small, frozen_stages):
    model, location = small
    clips = np.random.default_rng(0).standard_normal((2, 4, 16 * SIDE, 16 * SIDE, 3), np.float32)
    with torch.no_grad():
        tokens = model.encoder.embeddings(torch.tensor(clips).movedim(-1, 2))
        for layer in model.encoder.layer:
            tokens = layer(tokens, None)[0]
    backbone = nnx.eval_shape(lambda: SMALL_BACKBONE.build(frozen_stages, rngs=nnx.Rngs(0)))
    assign(backbone, backbone.import_weights(read_weights(location, "model.weights").state_dict, ""))
    expected = torch.nn.functional.layer_norm(tokens, (128,), eps=1e-6).reshape(2, 2, SIDE, SIDE, 128)
    np.testing.assert_allclose(nnx.jit(lambda network: network(clips, train=False))(backbone), expected, atol=2e-4)


def test_soar_with_exposure_trains_only_its_last_block(small, data, tmp_path, monkeypatch, no_more_reports):
    monkeypatch.setitem(BACKBONES, "vjepa2", SMALL_BACKBONE)
    settings = {"model.backbone": "vjepa2", "model.weights": small[1], "model.frozen_stages": 2, "train.epochs": 1}
    status, output = train(data, tmp_path, **settings | {"data.outliers": data / "outliers", "train.batch_size": 4})
    assert status == 0 and {"reconstruction_loss", "exposure_loss"} < set(logged(tmp_path)[0]), output
    start = SMALL_BACKBONE.build(rngs=nnx.Rngs(0)).import_weights(read_weights(small[1], "").state_dict, "")
    end = weights(tmp_path)
    moved = {path[:2] for path, x in start.items() if x.size and (end["recognizer", "backbone", *path] != x).any()}
    assert moved == {("stages", 2)}


def test_other_weights_are_refused(small):
    shapes = dict(read_weights(small[1], "focus.weights").shapes) | {"encoder.layer.1.norm1.bias": (7,)}
    del shapes["encoder.layer.2.attention.key.weight"]
    with pytest.raises(
        SoarError, match=r"missing: encoder.layer.2.attention.key.weight\n  wrong shape: .*1.norm1.bias"
    ):
        Vjepa2.sized_for(shapes, 20, "")
    with pytest.raises(SoarError, match="as V-JEPA 2 has it"):
        Vjepa2.sized_for({"fc.weight": (2, 2)}, 20, "")


def test_pooling_keeps_the_order_in_time_and_cancels_what_stays():
    rng = np.random.default_rng(0)
    tokens, weights, steps = rng.normal(size=(16, 8)), rng.dirichlet(np.ones(16)), np.arange(16) // 2
    forward, backward = (np.asarray(pool_tokens(tokens, order, weights)) for order in (steps, 7 - steps))
    normalised = torch.nn.functional.layer_norm(torch.tensor(tokens), (8,), eps=0).numpy()
    np.testing.assert_allclose(forward[0], weights @ normalised, atol=1e-6)
    np.testing.assert_allclose(backward, forward * [[1], [-1], [1]], atol=1e-6)
    np.testing.assert_allclose(pool_tokens(tokens[[0] * 16], steps, weights)[1:], 0, atol=1e-6)
