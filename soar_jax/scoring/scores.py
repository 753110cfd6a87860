"""The scores, which are higher for videos that look more unknown: where each applies, and what it fits.

A score is called with what it may fit on. It returns the function that scores videos, or None if it does not apply.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from soar_jax.runtime.errors import SoarError
from soar_jax.scoring import rules
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.rules import Scorer

Fitted = dict[str, Any]  # a rule's keyword arguments: arrays, and values that JSON can hold
_WEIBULL_TAIL = 20


class HeadKind(NamedTuple):
    """What is known of a classifier before it is trained."""

    variables: frozenset[str]  # none, if the method trains no network
    evidence: str | None
    dropout: float


@dataclasses.dataclass(frozen=True)
class Reference:
    """All that a score may be fitted on. It holds nothing of the test or unknown videos."""

    train: Outputs
    classes: np.ndarray  # [N]: the training videos' class numbers
    head: dict[str, np.ndarray]  # the classifier's variables: `kernel` [D, C] and `bias` [C] if it is linear
    evidence: str | None  # the evidence function, or None for a softmax head
    dropout: float

    def class_means(self, chosen: np.ndarray | None = None) -> dict[int, np.ndarray]:
        """Returns each class's mean feature, over all training videos or over those that a mask has `chosen`."""
        chosen = np.ones(len(self.classes), bool) if chosen is None else chosen
        numbers = np.unique(self.classes[chosen]).tolist()
        return {c: self.train.features[chosen & (self.classes == c)].mean(0, dtype=np.float64) for c in numbers}


ScoreMaker = Callable[[Reference], Scorer | None]


@dataclasses.dataclass(frozen=True)
class Score:
    """A built-in score. Its rule and its fitted arguments stay apart, so that a stored model can keep the second."""

    rule: Callable[..., np.ndarray]
    fit: Callable[[Reference], Fitted] = lambda _: {}
    applies: Callable[[HeadKind], bool] = lambda _: True

    def __call__(self, reference: Reference) -> Scorer | None:
        """Fits the score, if it applies."""
        kind = HeadKind(frozenset(reference.head), reference.evidence, reference.dropout)
        return functools.partial(self.rule, **self.fit(reference)) if self.applies(kind) else None


def fit_score(makers: Mapping[str, ScoreMaker], name: str, reference: Reference) -> Scorer:
    """Fits the score of that name, which must apply."""
    if (scorer := makers[name](reference)) is None:
        raise SoarError(f"The score {name} does not apply to this method's head. Set another config.calibration.score.")
    return scorer


def _fit_evidence(reference: Reference) -> Fitted:
    return {"evidence": reference.evidence}


def _fit_knn(reference: Reference) -> Fitted:
    mean_class_size = len(reference.classes) // len(np.unique(reference.classes))
    return {"bank": reference.train.features, "k": min(50, mean_class_size)}


def _fit_mahalanobis(reference: Reference) -> Fitted:
    means = reference.class_means()
    spread = reference.train.features - np.stack([means[c] for c in reference.classes.tolist()])
    variances, directions = np.linalg.eigh(spread.T @ spread / len(spread))
    kept = variances > 1e-10 * variances.max()  # a pseudo-inverse: there may be fewer videos than features
    whitening = directions[:, kept] / np.sqrt(variances[kept])
    centres = np.stack(list(means.values()))
    origin = centres.mean(0)
    return {"origin": origin, "whitening": whitening, "centres": (centres - origin) @ whitening}


def _fit_vim(reference: Reference) -> Fitted:
    origin = -np.linalg.pinv(reference.head["kernel"].T.astype(np.float64)) @ reference.head["bias"]
    train = reference.train.features - origin
    strongest_first = np.linalg.eigh(train.T @ train).eigenvectors[:, ::-1]
    dimensions = min(256, min(train.shape) // 2)
    subspace = strongest_first[:, :dimensions].copy()
    residual = max(rules.residual(reference.train, origin, subspace).mean(), 1e-12)
    gain = float(reference.train.mean_logits.max(1).mean() / residual)
    return {"origin": origin, "subspace": subspace, "gain": gain}


def _fit_linear(reference: Reference) -> Fitted:
    return {"kernel": reference.head["kernel"], "bias": reference.head["bias"]}


def _fit_openmax(reference: Reference) -> Fitted:
    train = reference.train
    right = train.mean_logits.argmax(1) == reference.classes
    classes = train.logits.shape[-1]
    means = np.zeros((classes, train.features.shape[1]))
    tails = np.tile([-1.0, -10.0, 1.0], (classes, 1))  # a class that was never recognised gives all of its logit away
    for c, mean in reference.class_means(right).items():
        means[c] = mean
        tails[c] = _weibull(rules.openmax_distances(train.features[right & (reference.classes == c)], mean[None]))
    return {"means": means, "tails": tails}


def _fit_dropout(reference: Reference) -> Fitted:
    return _fit_linear(reference) | {"keep": 1 - reference.dropout}


def _has_kernel(head: HeadKind) -> bool:
    return {"kernel", "bias"} <= head.variables


def _has_dropout(head: HeadKind) -> bool:
    return head.evidence is None and head.variables == {"kernel", "bias"} and head.dropout > 0


SCORES: dict[str, Score] = {
    score.rule.__name__: score
    for score in (
        Score(rules.strangeness, applies=lambda head: not head.variables),
        Score(rules.uncertainty, _fit_evidence, applies=lambda head: head.evidence is not None),
        Score(rules.max_probability, _fit_evidence),
        Score(rules.max_logit),
        Score(rules.energy),
        Score(rules.knn, _fit_knn),
        Score(rules.mahalanobis, _fit_mahalanobis),
        Score(rules.vim, _fit_vim, applies=_has_kernel),
        Score(rules.scale, _fit_linear, applies=_has_kernel),
        Score(rules.openmax, _fit_openmax, applies=lambda head: head.evidence is None and bool(head.variables)),
        Score(rules.mc_dropout, _fit_dropout, applies=_has_dropout),
        Score(rules.bnn_svi, lambda reference: reference.head, applies=lambda head: "kernel_rho" in head.variables),
    )
}


def _weibull(distances: np.ndarray) -> tuple[float, float, float]:
    """The distribution of the largest distances, which are first shifted to start at 1, as libMR does."""
    import scipy.stats  # slow to import, and `predict` fits nothing

    tail = np.sort(distances)[-_WEIBULL_TAIL:]
    if np.ptp(tail) < 1e-6:
        return tail[-1] - 1, 1e-6, 1e-9  # a step just above them
    # The logarithm of a Weibull variable is Gumbel, which SciPy fits reliably however narrow the tail is.
    return tail[0] - 1, *scipy.stats.gumbel_l.fit(np.log(tail - tail[0] + 1))
