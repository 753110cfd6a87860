"""Eq. 8 as training computes it, against PyTorch in float64, for each row of the paper's Tables 2, 5 and 6."""

import functools

import jax
import numpy as np
import pytest
import torch
from flax import nnx
from torch_reference import channels_first, linear, loss_terms, scene_head, tiny_backbone

from soar_jax.config import default_config, override
from soar_jax.experiment.choices import architecture_of
from soar_jax.losses.scene import SceneBalance
from soar_jax.training.networks import TrainedNetworks
from soar_jax.training.objective import objective

ROWS = {
    "soar": "",
    "edl": "method=edl",
    "softmax": "method=softmax",
    "adrecon": "adascls.enabled=false",
    "adrecon, raw frames": "adascls.enabled=false adrecon.background=false",
    "adrecon, unweighted": "adascls.enabled=false adrecon.uncertainty_weighting=false",
    "adrecon, neither": "adascls.enabled=false adrecon.background=false adrecon.uncertainty_weighting=false",
    "adascls": "adrecon.enabled=false model.evidence=softplus",
    "adascls, no guide": "adrecon.enabled=false adascls.guide=false",
    "balanced": "adrecon.balanced=true adascls.balanced=true adascls.standardise=true adascls.guide=false",
    "literal": "model.evidence=relu adascls.divide_by_scenes=true adascls.reversal=10",
}
BALANCE = SceneBalance(np.float32([0.5, 2, 0.5]), np.log(np.random.default_rng(2).dirichlet(np.ones(4), 3)))


def dotted(state):
    return {".".join(map(str, path)): np.asarray(variable[...]) for path, variable in nnx.to_flat_state(state)}


def make(row):
    config = default_config()
    config.model.update(backbone="tiny", dropout=0.0)
    # All different, so that no weight can stand in for another.
    config.adrecon.update(weight=1.7, reversal=0.6)
    config.adascls.update(weight=0.8, guide_weight=0.3, reversal=2.5)
    for setting in row.split():
        override(config, *setting.split("="))
    rng = np.random.default_rng(0)
    model = nnx.eval_shape(lambda: TrainedNetworks(architecture_of(config, 5, 4), rngs=nnx.Rngs(0)))
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        inputs = variable.shape[0] if path[0] == "decoder" else np.prod(variable.shape[:-1])
        values = (
            rng.normal(0, inputs**-0.5, variable.shape)
            if len(variable.shape) > 1
            else rng.normal(0, 0.1, variable.shape)
        )
        variable.set_value((values + (path[-1] in ("scale", "var"))).astype(np.float32))
    # 10 frames slide the median's window, and 24x40 makes the decoder's output larger than its target.
    return config, model, (rng.standard_normal((3, 10, 24, 40, 3)), np.array([4, 0, 2]), rng.dirichlet(np.ones(4), 3))


def differentiate(config, model, batch):
    graph, params, statistics = nnx.split(model, nnx.Param, ...)

    @jax.jit
    @functools.partial(jax.grad, has_aux=True)
    def gradient(params, statistics, batch):
        model = nnx.merge(graph, params, statistics, copy=True)
        return objective(model, *batch, jax.random.key(0), architecture_of(config, 5, 4), scene_balance=BALANCE)

    return gradient(params, statistics, batch)


@pytest.mark.parametrize("row", ROWS)
def test_terms_and_gradients_match_pytorch(row):
    config, model, batch = make(ROWS[row])
    gradients, metrics = differentiate(config, model, batch)

    weights = {k: torch.tensor(v).double().requires_grad_() for k, v in dotted(nnx.state(model, nnx.Param)).items()}
    terms = loss_terms(weights, *batch, config, BALANCE)
    adrecon, adascls = config.adrecon, config.adascls
    # Each term's weight in Eq. 8, and the factor on the share of its gradient that reaches the backbone.
    factors = {
        "action": (1, 1),
        "reconstruction": (adrecon.weight, -adrecon.reversal),
        "scene": (adascls.weight, -adascls.reversal),
        "guide": (adascls.guide_weight, -adascls.reversal),
        "guide_through_u": (adascls.guide_weight, 1),
    }
    reported = {f"{name}_loss": term.item() for name, term in terms.items() if name != "guide_through_u"}
    reported["loss"] = sum(factors[name.removesuffix("_loss")][0] * value for name, value in reported.items())
    assert {name: float(metrics[name]) for name in metrics if "loss" in name} == pytest.approx(reported, rel=1e-4)

    expected = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    for term, value in terms.items():
        weight, reversal = factors[term]
        parts = torch.autograd.grad(value, list(weights.values()), retain_graph=True, materialize_grads=True)
        for name, part in zip(weights, parts, strict=True):
            expected[name] += weight * (reversal if "backbone" in name else 1) * part
    # In float32, a single pixel that lands on the other side of a kink moves a gradient by about 0.3%.
    for name, found in dotted(gradients).items():
        assert expected[name].norm() > 0, f"{name} exists, but nothing trains it"
        assert np.linalg.norm(found - expected[name].numpy()) < 1e-2 * expected[name].norm(), name


def test_bfloat16_keeps_losses_and_gradients_in_float32():
    _, exact = differentiate(*make(""))
    gradients, rounded = differentiate(*make("model.precision=bfloat16"))
    assert {leaf.dtype for leaf in jax.tree.leaves((gradients, rounded))} == {np.dtype("float32")}
    for name in ("action_loss", "reconstruction_loss", "scene_loss", "guide_loss"):
        assert rounded[name] != exact[name]
        assert rounded[name] == pytest.approx(float(exact[name]), rel=0.05)


@pytest.mark.parametrize(("method", "devices"), [("softmax", 1), ("soar", 4)])
def test_outliers_share_the_batch_statistics_and_get_only_the_exposure_loss(method, devices):
    config, model, _ = make(f"method={method} adrecon.enabled=false adascls.guide=false")
    rng = np.random.default_rng(1)
    clips, outliers = rng.standard_normal((2, 4, 4, 16, 16, 3)) + np.array([0, 2]).reshape(2, 1, 1, 1, 1, 1)
    labels, scenes = np.array([4, 0, 2, 2]), rng.dirichlet(np.ones(4), 4)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:devices]), ("data",))
    batch = jax.device_put((clips, labels, scenes, outliers), jax.NamedSharding(mesh, jax.P("data")))
    graph, variables = nnx.split(model)

    @jax.jit
    def run(variables, batch):
        return objective(
            nnx.merge(graph, variables, copy=True),
            *batch[:3],
            jax.random.key(0),
            architecture_of(config, 5, 4),
            batch[3],
        )

    loss, metrics = run(variables, batch)
    weights = {name: torch.tensor(value).double() for name, value in dotted(variables).items()}
    features = tiny_backbone(weights, channels_first(np.concatenate([clips, outliers]))).mean((2, 3, 4))
    known, outlying = linear(weights, "recognizer.head", features).split(4)
    if method == "softmax":
        action, exposure, scene = -known.log_softmax(1)[range(4), labels].mean(), -outlying.log_softmax(1).mean(), 0
    else:
        alpha = known.exp() + 1
        action = (alpha.sum(1) / alpha[range(4), labels]).log().mean()
        exposure = (outlying.exp() + 1).mean(1).log().mean()
        scene = torch.nn.functional.cross_entropy(scene_head(weights, features[:4]), torch.tensor(scenes))
    assert float(metrics["exposure_loss"]) == pytest.approx(float(exposure), rel=1e-4)
    assert float(loss) == pytest.approx(float(action + 0.5 * exposure + 0.8 * scene), rel=1e-4)
