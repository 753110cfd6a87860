"""The loss terms. The classifier's, the adversaries' and outlier exposure's all have one form."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from soar_jax.config.options import LossOptions
from soar_jax.losses.background import temporal_median
from soar_jax.losses.dear import calibration_loss, hsic
from soar_jax.losses.evidential import dirichlet, evidential_loss, uncertainty
from soar_jax.losses.exposure import no_evidence_loss, uniform_loss
from soar_jax.losses.reconstruction import reconstruction_loss
from soar_jax.losses.scene import SceneBalance, guide_loss, scene_loss
from soar_jax.models.backbones.base import BackboneSpec
from soar_jax.models.decoder import Decoder
from soar_jax.models.heads import SceneHead, action_head, dropout, pool
from soar_jax.models.norm import EPSILON
from soar_jax.models.reversal import reverse_gradient

# By name: a weight, and values whose mean is the loss. With None for the weight, the mean is only logged.
Losses = dict[str, tuple[float | None, jax.Array]]
_SIDE_WEIGHT = 0.5  # of TPN's auxiliary classifier


class Forward(NamedTuple):
    """What a term can use of one microbatch. The arrays are those of its B known clips, but for `outlier_logits`."""

    clips: jax.Array  # [B, T, H, W, 3], normalised
    labels: jax.Array  # [B]
    scenes: jax.Array | None  # [B, N] soft scene labels, if a term needs them
    scene_balance: SceneBalance | None  # with adrecon.balanced or adascls.balanced
    feature_map: jax.Array  # [B, T', H', W', D']; as in DEAR, SlowFast's slow path and TPN's third stage
    final_map: jax.Array  # [B, T', H', W', D], which the classifier reads
    side_map: jax.Array | None  # TPN's, for its auxiliary classifier
    features: jax.Array  # [B, D], pooled, before dropout
    dropped_features: jax.Array  # the same after dropout
    logits: jax.Array  # [B, C], after dropout
    outlier_logits: jax.Array | None  # [B, C]
    head: Any
    auxiliary: Any  # the term's own module, if it has one
    key: jax.Array
    progress: jax.Array | float  # the share of the epochs that are done
    options: LossOptions

    def uncertainty_map(self) -> jax.Array:
        """Computes U, the uncertainty of each cell of the final map, [B, T', H', W']."""
        return uncertainty(dirichlet(self.head(self.final_map.astype(jnp.float32)), self.options.evidence))


class Sizes(NamedTuple):
    """What a term's module must fit."""

    backbone: BackboneSpec
    classes: int
    scenes: int


@dataclasses.dataclass(frozen=True)
class Term:
    """A function that gives losses, and the module that it trains, if any. A term that is off has no parameters."""

    losses: Callable[[Forward], Losses]
    module_name: str = ""  # also that of its item in a checkpoint
    make_module: Callable[[Sizes, nnx.Rngs], nnx.Module] | None = None
    is_on: Callable[[LossOptions], bool] = lambda _: True
    needs_scenes: bool = False


def softmax_terms(forward: Forward) -> Losses:
    """Gives the cross-entropy."""
    return {"action": (1.0, optax.softmax_cross_entropy_with_integer_labels(forward.logits, forward.labels))}


def evidential_terms(forward: Forward) -> Losses:
    """Gives the evidential loss, Eq. 3."""
    return {"action": (1.0, evidential_loss(dirichlet(forward.logits, forward.options.evidence), forward.labels))}


def bayesian_terms(forward: Forward) -> Losses:
    """Gives the cross-entropy of two draws of a Bayesian head, and the draws' complexity."""
    keys = jax.random.split(forward.key)
    logits, complexity = jax.vmap(lambda key: forward.head.sample(forward.features, key))(keys)
    return softmax_terms(forward._replace(logits=logits.mean(0))) | {"complexity": (1e-6, complexity)}


def dear_terms(forward: Forward) -> Losses:
    """Gives DEAR's calibration and debiasing losses. As released, the second rewards dependence between branches."""
    evidence = forward.options.evidence
    labels = forward.labels
    shuffling, dropping = jax.random.split(forward.key)
    order = jax.random.permutation(shuffling, forward.feature_map.shape[1])
    logits = forward.auxiliary(forward.feature_map, order, forward.options.dropout, dropping)
    ordered, shuffled, still = (dirichlet(each, evidence) for each in logits)
    fit = jnp.stack([evidential_loss(alpha, labels) for alpha in (ordered, shuffled, still)]).sum(0)
    return {
        "calibration": (1.0, calibration_loss(dirichlet(forward.logits, evidence), labels, forward.progress)),
        "debiasing": (0.1, fit - hsic(ordered, shuffled) - hsic(ordered, still)),
    }


def _reconstruction(forward: Forward) -> Losses:
    """AdRecon, Eqs. 4 and 5."""
    options = forward.options.adrecon
    prediction = forward.auxiliary(reverse_gradient(forward.final_map, options.reversal), train=True)
    target = temporal_median(forward.clips) if options.background else forward.clips
    weighting = forward.uncertainty_map() if options.uncertainty_weighting else None
    losses = reconstruction_loss(prediction, target, weighting)
    if options.balanced:
        assert forward.scene_balance
        losses *= forward.scene_balance.weights
    return {"reconstruction": (options.weight, losses)}


def _scene(forward: Forward) -> Losses:
    """AdaScls, Eqs. 6 and 7."""
    assert forward.scenes is not None
    options = forward.options.adascls
    dtype = forward.final_map.dtype
    scene = forward.scenes.argmax(-1)
    hidden = reverse_gradient(forward.features, options.reversal)
    hidden_map = reverse_gradient(forward.final_map, options.reversal)
    if options.standardise:  # or the backbone could fool the head just by shifting and scaling its features
        mean = hidden.mean(0)
        scale = jax.lax.rsqrt(hidden.var(0) + EPSILON)
        hidden = (hidden - mean) * scale
        hidden_map = ((hidden_map - mean) * scale).astype(dtype)
    losses: Losses = {}
    if options.guide:
        logits, activation_map = forward.auxiliary.with_map(hidden.astype(dtype), hidden_map, scene)
        losses["guide"] = options.guide_weight, guide_loss(forward.uncertainty_map(), activation_map)
    else:
        logits = forward.auxiliary(hidden.astype(dtype))
    losses["scene_accuracy"] = None, logits.argmax(-1) == scene
    if options.balanced:
        assert forward.scene_balance
        logits += forward.scene_balance.offsets
    losses["scene"] = options.weight, scene_loss(logits, forward.scenes, options.divide_by_scenes)
    return losses


def _side(forward: Forward) -> Losses:
    assert forward.side_map is not None
    features = dropout(pool(forward.side_map), forward.options.dropout, jax.random.fold_in(forward.key, 2))
    losses = optax.softmax_cross_entropy_with_integer_labels(forward.auxiliary(features), forward.labels)
    return {"side": (_SIDE_WEIGHT, losses)}


def _uniform_exposure(forward: Forward) -> Losses:
    if forward.outlier_logits is None:
        return {}
    return {"exposure": (forward.options.exposure_weight, uniform_loss(forward.outlier_logits))}


def _evidential_exposure(forward: Forward) -> Losses:
    if forward.outlier_logits is None:
        return {}
    alpha = dirichlet(forward.outlier_logits, forward.options.evidence)
    return {"exposure": (forward.options.exposure_weight, no_evidence_loss(alpha))}


RECONSTRUCTION = Term(
    _reconstruction,
    "decoder",
    lambda sizes, rngs: Decoder(sizes.backbone.features, sizes.backbone.strides, rngs=rngs),
    is_on=lambda options: options.adrecon.enabled,
)
SCENE_ADVERSARY = Term(
    _scene,
    "scene_head",
    lambda sizes, rngs: SceneHead(sizes.backbone.features, sizes.scenes, rngs=rngs),
    is_on=lambda options: options.adascls.enabled,
    needs_scenes=True,
)
SIDE_CLASSIFIER = Term(
    _side, "side_head", lambda sizes, rngs: action_head(sizes.backbone.side_features, sizes.classes, rngs=rngs)
)
UNIFORM_EXPOSURE = Term(_uniform_exposure)
EVIDENTIAL_EXPOSURE = Term(_evidential_exposure)
