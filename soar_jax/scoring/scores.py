"""Fits the scores, which are higher for videos that look more unknown.

A score is a function that is given what it may fit on, and returns the function that scores videos, or None if it
does not apply to the model. Ours return a rule with its fitted arguments, which a saved model can keep.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy.stats

from soar_jax.runtime.errors import SoarError
from soar_jax.scoring import rules
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.rules import Scorer

_WEIBULL_TAIL = 20


@dataclasses.dataclass(frozen=True)
class Reference:
    """All that a score may be fitted on. It holds nothing of the test or unknown videos."""

    train: Outputs
    classes: np.ndarray  # [N]: the training videos' class numbers
    head: dict[str, np.ndarray]  # the classifier's variables: `kernel` [D, C] and `bias` [C] if it is linear
    evidence: str | None  # the evidence function, or None for a softmax head
    dropout: float

    def class_means(self, chosen: np.ndarray | None = None) -> dict[int, np.ndarray]:
        chosen = np.ones(len(self.classes), bool) if chosen is None else chosen
        numbers = np.unique(self.classes[chosen]).tolist()
        return {c: self.train.features[chosen & (self.classes == c)].mean(0, dtype=np.float64) for c in numbers}


ScoreMaker = Callable[[Reference], Scorer | None]


def fit_score(makers: Mapping[str, ScoreMaker], name: str, reference: Reference) -> Scorer:
    if (scorer := makers[name](reference)) is None:
        raise SoarError(f"The score {name} does not apply to this method's head. Set another config.calibration.score.")
    return scorer


def uncertainty(reference: Reference) -> Scorer | None:
    return partial(rules.uncertainty, evidence=reference.evidence) if reference.evidence else None


def max_probability(reference: Reference) -> Scorer:
    return partial(rules.max_probability, evidence=reference.evidence)


def max_logit(_: Reference) -> Scorer:
    return partial(rules.max_logit)


def energy(_: Reference) -> Scorer:
    return partial(rules.energy)


def knn(reference: Reference) -> Scorer:
    """The squared distance to the 50th nearest normalised training feature (Sun et al., 2022)."""
    k = min(50, len(reference.classes) // len(np.unique(reference.classes)))  # at most the size of a mean class
    return partial(rules.knn, bank=reference.train.features, k=k)


def mahalanobis(reference: Reference) -> Scorer:
    """The squared distance to the nearest class mean, under one shared covariance (Lee et al., 2018)."""
    means = reference.class_means()
    spread = reference.train.features - np.stack([means[c] for c in reference.classes.tolist()])
    variances, directions = np.linalg.eigh(spread.T @ spread / len(spread))
    kept = variances > 1e-10 * variances.max()  # a pseudo-inverse: there may be fewer videos than features
    centres = np.stack(list(means.values()))
    origin, whitening = centres.mean(0), directions[:, kept] / np.sqrt(variances[kept])
    return partial(rules.mahalanobis, origin=origin, whitening=whitening, centres=(centres - origin) @ whitening)


def vim(reference: Reference) -> Scorer | None:
    """The scaled distance from the training features' main subspace, plus the energy (Wang et al., 2022)."""
    if not {"kernel", "bias"} <= set(reference.head):
        return None
    origin = -np.linalg.pinv(reference.head["kernel"].T.astype(np.float64)) @ reference.head["bias"]
    train = reference.train.features - origin
    subspace = np.linalg.eigh(train.T @ train)[1][:, ::-1][:, : min(256, min(train.shape) // 2)].copy()
    residual = max(rules.residual(reference.train, origin, subspace).mean(), 1e-12)
    gain = float(reference.train.mean_logits.max(1).mean() / residual)
    return partial(rules.vim, origin=origin, subspace=subspace, gain=gain)


def scale(reference: Reference) -> Scorer | None:
    """The energy after scaling the features by how little their top 15% hold of their sum (Xu et al., 2024)."""
    if not {"kernel", "bias"} <= set(head := reference.head):
        return None
    return partial(rules.scale, kernel=head["kernel"], bias=head["bias"])


def openmax(reference: Reference) -> Scorer | None:
    """The probability of an extra class that gets a share of the top logit (Bendale and Boult, 2016), as in DEAR."""
    if reference.evidence is not None:
        return None
    train = reference.train
    right, classes = train.mean_logits.argmax(1) == reference.classes, train.logits.shape[-1]
    # A class that was never recognised in training gives all of its logit away.
    means, tails = np.zeros((classes, train.features.shape[1])), np.tile([-1.0, -10.0, 1.0], (classes, 1))
    for c, mean in reference.class_means(right).items():
        means[c] = mean
        tails[c] = _weibull(rules.openmax_distances(train.features[right & (reference.classes == c)], mean[None]))
    return partial(rules.openmax, means=means, tails=tails)


def mc_dropout(reference: Reference) -> Scorer | None:
    """BALD over 10 passes of the head with its dropout on (Gal and Ghahramani, 2016)."""
    if reference.evidence is not None or set(head := reference.head) != {"kernel", "bias"} or not reference.dropout:
        return None
    return partial(rules.mc_dropout, kernel=head["kernel"], bias=head["bias"], keep=1 - reference.dropout)


def bnn_svi(reference: Reference) -> Scorer | None:
    """BALD over 10 passes of a Bayesian head. As in DEAR, a pass averages one draw with the posterior mean."""
    head: dict[str, Any] = reference.head
    return partial(rules.bnn_svi, **head) if "kernel_rho" in head else None


SCORES: dict[str, ScoreMaker] = {
    score.__name__: score
    for score in (
        uncertainty,
        max_probability,
        max_logit,
        energy,
        knn,
        mahalanobis,
        vim,
        scale,
        openmax,
        mc_dropout,
        bnn_svi,
    )
}


def _weibull(distances: np.ndarray) -> tuple[float, float, float]:
    """The distribution of the largest distances, which are first shifted to start at 1, as libMR does."""
    tail = np.sort(distances)[-_WEIBULL_TAIL:]
    if np.ptp(tail) < 1e-6:
        return tail[-1] - 1, 1e-6, 1e-9  # a step just above them
    # The logarithm of a Weibull variable is Gumbel, which SciPy fits reliably however narrow the tail is.
    return tail[0] - 1, *scipy.stats.gumbel_l.fit(np.log(tail - tail[0] + 1))
