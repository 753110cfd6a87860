"""A method is a classifier head and a set of loss terms."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from soar_jax.config.extension import extended
from soar_jax.config.settings import Config
from soar_jax.losses.dear import calibration_loss, hsic
from soar_jax.losses.evidential import dirichlet, evidential_loss
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.bayesian import BayesianLinear
from soar_jax.models.debiasing import DebiasingBranches
from soar_jax.models.heads import action_head
from soar_jax.models.recognizer import Architecture, ModuleMaker
from soar_jax.runtime.errors import SoarError

Terms = dict[str, tuple[float, jax.Array]]  # by name: the weight, and values whose mean is the term


class Forward(NamedTuple):
    """What a method's terms can use of one microbatch's known clips."""

    feature_map: jax.Array  # [B, T', H', W', D]; as in DEAR, SlowFast's slow path and TPN's third stage
    features: jax.Array  # [B, D], pooled, before dropout
    logits: jax.Array  # [B, C], after dropout
    labels: jax.Array  # [B]
    head: Any
    auxiliary: Any  # the method's own module, if it has one
    key: jax.Array
    progress: jax.Array | float  # the share of the epochs that are done
    config: Config


@dataclasses.dataclass(frozen=True)
class Method:
    terms: Callable[[Forward], Terms]
    score: str  # the name of its default score
    evidential: bool  # whether its head's logits mean evidence or a softmax
    adversaries: bool = False  # whether config.adrecon and config.adascls apply
    head: ModuleMaker = action_head
    auxiliary: ModuleMaker | None = None  # a module that is trained but not deployed
    anchored: bool = False  # whether a frozen image network joins in the answers


def softmax_terms(forward: Forward) -> Terms:
    return {"action": (1.0, optax.softmax_cross_entropy_with_integer_labels(forward.logits, forward.labels))}


def evidential_terms(forward: Forward) -> Terms:
    return {"action": (1.0, evidential_loss(dirichlet(forward.logits, forward.config.model.evidence), forward.labels))}


def bayesian_terms(forward: Forward) -> Terms:
    logits, complexity = jax.vmap(lambda key: forward.head.sample(forward.features, key))(jax.random.split(forward.key))
    return softmax_terms(forward._replace(logits=logits.mean(0))) | {"complexity": (1e-6, complexity)}


def dear_terms(forward: Forward) -> Terms:
    """The debiasing term is the released one, which rewards dependence between the branches' Dirichlet parameters."""
    model, (shuffling, dropping) = forward.config.model, jax.random.split(forward.key)
    order = jax.random.permutation(shuffling, forward.feature_map.shape[1])
    branches = [
        dirichlet(z, model.evidence) for z in forward.auxiliary(forward.feature_map, order, model.dropout, dropping)
    ]
    fit = jnp.stack([evidential_loss(alpha, forward.labels) for alpha in branches]).sum(0)
    return evidential_terms(forward) | {
        "calibration": (
            1.0,
            calibration_loss(dirichlet(forward.logits, model.evidence), forward.labels, forward.progress),
        ),
        "debiasing": (0.1, fit - hsic(branches[0], branches[1]) - hsic(branches[0], branches[2])),
    }


METHODS = {
    "anchored": Method(evidential_terms, "max_logit", evidential=True, anchored=True),
    "soar": Method(evidential_terms, "uncertainty", evidential=True, adversaries=True),
    "edl": Method(evidential_terms, "uncertainty", evidential=True),
    "softmax": Method(softmax_terms, "max_probability", evidential=False),
    "dear": Method(dear_terms, "uncertainty", evidential=True, auxiliary=DebiasingBranches),
    "bnn": Method(bayesian_terms, "bnn_svi", evidential=False, head=BayesianLinear),
}


def method_of(config: Config) -> Method:
    methods = extended(METHODS, "METHODS", config)
    if config.method not in methods:
        raise SoarError(
            f"config.method must be one of {', '.join(methods)}, not {config.method!r}. "
            "For a method of your own, pass its file as --config.extension=FILE."
        )
    return methods[config.method]


def evidence_of(config: Config) -> str | None:
    """The evidence function for the logits that a run answers with, or None if they mean a softmax."""
    method = method_of(config)
    return config.model.evidence if method.evidential and not method.anchored else None


def uses_scenes(config: Config) -> bool:
    return method_of(config).adversaries and config.adascls.enabled


def score_name(config: Config) -> str:
    """The score that gets the threshold."""
    return config.calibration.score or method_of(config).score


def architecture(config: Config, classes: int, scenes: int = 0) -> Architecture:
    method, spec = method_of(config), BACKBONES[config.model.backbone]
    decoder = method.adversaries and config.adrecon.enabled
    return Architecture(
        spec,
        classes,
        config.model.frozen_stages,
        decoder,
        scenes,
        method.head,
        method.auxiliary,
        config.model.remat,
        method.anchored,
    )
