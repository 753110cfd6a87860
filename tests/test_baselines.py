"""The training terms of DEAR and BNN SVI, with their gradients, against PyTorch."""

import jax
import numpy as np
import pytest
import torch
from flax import nnx
from torch.nn import functional as F
from torch_reference import batch_norm, linear

from soar_jax.config import default_config
from soar_jax.config.options import LossOptions
from soar_jax.losses.dear import hsic
from soar_jax.models.bayesian import BayesianLinear
from soar_jax.models.debiasing import DebiasingBranches
from soar_jax.training.methods import METHODS, Forward

LABELS, KEY = np.array([0, 1, 2, 0, 1, 2]), jax.random.key(3)


def check(method, module, inputs, reference, progress=0.25):
    """`reference` gives the weighted terms from tensors of the module's parameters and of the inputs."""
    config = default_config()
    config.model.dropout = 0.0
    graph, params, rest = nnx.split(module, nnx.Param, ...)

    def loss(params, inputs):
        module = nnx.merge(graph, params, rest, copy=True)
        maps, features, logits = (inputs.get(name) for name in ("map", "features", "logits"))
        given = {"feature_map": maps, "features": features, "logits": logits, "labels": LABELS, "key": KEY}
        given |= {"head": module, "auxiliary": module, "progress": progress, "options": LossOptions.of(config)}
        forward = Forward(**dict.fromkeys(Forward._fields) | given)
        terms = {name: loss for term in METHODS[method].terms for name, loss in term(forward).items()}
        terms = {name: weight * values.mean() for name, (weight, values) in terms.items()}
        return sum(terms.values()), terms

    def named(params, inputs):
        return {".".join(path): variable[...] for path, variable in nnx.to_flat_state(params)} | inputs

    gradients, terms = jax.jit(jax.grad(loss, argnums=(0, 1), has_aux=True))(params, inputs)
    tensors = {
        name: torch.tensor(np.float64(value), requires_grad=True) for name, value in named(params, inputs).items()
    }
    expected = reference(tensors)
    assert jax.tree.map(float, terms) == pytest.approx({name: term.item() for name, term in expected.items()}, rel=1e-4)
    sum(expected.values()).backward()
    for name, found in named(*gradients).items():
        assert np.linalg.norm(found - tensors[name].grad.numpy()) < 1e-3 * tensors[name].grad.norm(), name


def evidential(alpha):
    return (alpha.sum(1) / alpha[range(6), LABELS]).log().mean()


def biased_hsic(x, y):
    k, m = (torch.exp(-((z[:, None] - z[None]) ** 2).sum(2) / (2 * z.shape[1])) for z in (x, y))
    centring = torch.eye(len(x)).double() - 1 / len(x)
    return torch.trace(k @ centring @ m @ centring) / (len(x) - 1) ** 2


def test_dear():
    rng, branches = np.random.default_rng(0), DebiasingBranches(4, 3, rngs=nnx.Rngs(0))
    for branch in (branches.ordered, branches.shuffled, branches.still):
        branch.head.kernel[...] *= 100  # or the dependence terms would be too small to notice
    order = np.array(jax.random.permutation(jax.random.split(KEY)[0], 5))
    assert order.tolist() != sorted(order)

    def reference(tensors):
        def branch(name, x, span):
            kernel = tensors[f"{name}.unit.conv.kernel"].reshape(3, 3, span, 4, 8).permute(4, 3, 2, 0, 1)
            x = batch_norm(F.conv3d(x, kernel, None, (1, 2, 2), (0, 1, 1)), tensors, f"{name}.unit.bn")
            return linear(tensors, f"{name}.head", x.relu().mean((2, 3, 4))).exp() + 1

        x, alpha = tensors["map"].movedim(-1, 1), tensors["logits"].exp() + 1
        alphas = branch("ordered", x, 3), branch("shuffled", x[:, :, order], 3), branch("still", x, 1)
        (p, answers), u, annealing = (alpha / alpha.sum(1, keepdim=True)).max(1), 3 / alpha.sum(1), 0.01**0.75
        right = (answers == torch.tensor(LABELS)).double()
        assert 0 < right.sum() < 6
        calibration = -annealing * right * p * (1 - u).log() - (1 - annealing) * (1 - right) * (1 - p) * u.log()
        debiasing = sum(map(evidential, alphas)) - biased_hsic(*alphas[:2]) - biased_hsic(*alphas[::2])
        return {"action": evidential(alpha), "calibration": calibration.mean(), "debiasing": 0.1 * debiasing}

    inputs = {
        "map": rng.normal(size=(6, 5, 3, 4, 4)) + rng.normal(size=(6, 1, 1, 1, 4)),
        "logits": rng.normal(size=(6, 3)),
    }
    check("dear", branches, inputs, reference)
    assert hsic(np.eye(3), np.eye(3)) == 0


def test_bnn():
    head = BayesianLinear(4, 3, rngs=nnx.Rngs(0))
    assert np.abs(head.kernel[...]).max() <= 0.2 and np.abs(head.kernel_rho[...] + 4.5).max() <= 0.5
    head.kernel[...] = head.kernel[...].at[0].set(0)  # near zero, the prior's narrow part counts
    head.kernel_rho[...] = head.kernel_rho[...].at[0].set(-6)
    noise = torch.tensor(np.float64([jax.random.normal(key, (5, 3)) for key in jax.random.split(KEY)]))

    def reference(tensors):
        normal = torch.distributions.Normal
        mean, rho = (torch.cat([tensors[f"kernel{part}"], tensors[f"bias{part}"][None]]) for part in ("", "_rho"))
        weights = mean + F.softplus(rho) * noise
        prior = (normal(0, 1).log_prob(weights).exp() + normal(0, np.exp(-6)).log_prob(weights).exp()) / 2
        complexity = (normal(mean, F.softplus(rho)).log_prob(weights) - prior.log()).sum() / 2
        logits = (tensors["features"] @ weights[:, :4] + weights[:, 4:]).mean(0)
        return {"action": F.cross_entropy(logits, torch.tensor(LABELS)), "complexity": 1e-6 * complexity}

    check("bnn", head, {"features": np.random.default_rng(0).normal(size=(6, 4))}, reference)
