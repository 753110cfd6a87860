"""A method is a classifier head and a list of loss terms."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
from flax import nnx

from soar_jax.config.options import LossOptions
from soar_jax.models.backbones.base import BackboneSpec
from soar_jax.models.bayesian import BayesianLinear
from soar_jax.models.debiasing import DebiasingBranches
from soar_jax.models.encoders import Encoder
from soar_jax.models.encoders.anchor import Anchor
from soar_jax.models.encoders.focus import Flow, MovingTokens
from soar_jax.models.heads import ModuleMaker, action_head
from soar_jax.scoring.anchored import HeadFitter, fit_anchored_head
from soar_jax.training.terms import (
    EVIDENTIAL_EXPOSURE,
    RECONSTRUCTION,
    SCENE_ADVERSARY,
    SIDE_CLASSIFIER,
    UNIFORM_EXPOSURE,
    Forward,
    Losses,
    Sizes,
    Term,
    bayesian_terms,
    dear_terms,
    evidential_terms,
    softmax_terms,
)

TermLike = Term | Callable[[Forward], Losses]  # a plain function gets the method's `auxiliary` module


@dataclasses.dataclass(frozen=True)
class Method:
    """How a network is trained, and how its answers are read."""

    terms: TermLike | Sequence[TermLike]
    score: str  # the name of its default score
    evidential: bool  # whether its head's logits mean evidence or a softmax
    adversaries: bool = False  # adds SOAR's two terms
    head: ModuleMaker = action_head
    auxiliary: ModuleMaker | None = None  # a module that is trained but not deployed
    augment: Callable[[jax.Array, jax.Array], jax.Array] | None = None  # from RGB clips and a random key, on the device
    encoders: Sequence[type[Encoder]] = ()  # frozen networks that see each evaluated view too
    fit_head: HeadFitter | None = None  # a closed-form head on their features, whose logits mean a softmax

    @property
    def trains_network(self) -> bool:
        """Tells whether it has any terms. Without, it is `focus`, and fits a head to its encoders in closed form."""
        return bool(self.terms)

    def active_terms(self, backbone: BackboneSpec, options: LossOptions) -> list[Term]:
        """Lists all terms that training adds up: the method's, the backbone's and outlier exposure."""
        listed = self.terms if isinstance(self.terms, Sequence) else [self.terms]
        terms = [term if isinstance(term, Term) else self._with_auxiliary(term) for term in listed]
        if backbone.side_features:
            terms.append(SIDE_CLASSIFIER)
        terms.append(EVIDENTIAL_EXPOSURE if self.evidential else UNIFORM_EXPOSURE)
        if self.adversaries:
            terms += [RECONSTRUCTION, SCENE_ADVERSARY]
        return [term for term in terms if term.is_on(options)]

    def _with_auxiliary(self, losses: Callable[[Forward], Losses]) -> Term:
        if (auxiliary := self.auxiliary) is None:
            return Term(losses)

        def make_module(sizes: Sizes, rngs: nnx.Rngs) -> nnx.Module:
            return auxiliary(sizes.backbone.motion_features, sizes.classes, rngs=rngs)

        return Term(losses, "auxiliary", make_module)


METHODS = {
    "focus": Method([], "strangeness", evidential=False, encoders=[MovingTokens, Flow]),
    "anchored": Method([evidential_terms], "max_logit", evidential=True, encoders=[Anchor], fit_head=fit_anchored_head),
    "soar": Method([evidential_terms, RECONSTRUCTION, SCENE_ADVERSARY], "uncertainty", evidential=True),
    "edl": Method([evidential_terms], "uncertainty", evidential=True),
    "softmax": Method([softmax_terms], "max_probability", evidential=False),
    "dear": Method([evidential_terms, dear_terms], "uncertainty", evidential=True, auxiliary=DebiasingBranches),
    "bnn": Method([bayesian_terms], "bnn_svi", evidential=False, head=BayesianLinear),
}
