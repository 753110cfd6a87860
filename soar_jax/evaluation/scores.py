"""Scores that are higher for videos that look more unknown.

A score is a function that is given what it may fit on, and returns the function that scores videos, or None if it
does not apply to the model.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from scipy.special import entr, logsumexp

from soar_jax.evaluation.outputs import Outputs, kth_similarity, unit_rows
from soar_jax.losses import evidential

Scorer = Callable[[Outputs], np.ndarray]
_PASSES = 10
_WEIBULL_TAIL = 20


@dataclasses.dataclass(frozen=True)
class Reference:
    """All that a score may be fitted on. It holds nothing of the test or unknown videos."""

    train: Outputs
    classes: np.ndarray  # [N]: the training videos' class numbers
    head: dict[str, np.ndarray]  # the classifier's variables: `kernel` [D, C] and `bias` [C] if it is linear
    evidence: str | None  # the evidence function, or None for a softmax head
    dropout: float

    def probabilities(self, videos: Outputs) -> np.ndarray:
        """[N, C]. As in DEAR, an evidential head averages its views' logits, and a softmax head their probabilities."""
        if self.evidence is None:
            return videos.mean_softmax
        alpha = np.asarray(evidential.dirichlet(videos.mean_logits, self.evidence), np.float64)
        return alpha / alpha.sum(1, keepdims=True)

    def ranking(self, videos: Outputs) -> np.ndarray:
        """Class numbers [N, C], best first. Logits settle the ties that clipped evidence leaves."""
        return np.lexsort((-videos.mean_logits, -self.probabilities(videos)), axis=-1)

    def class_means(self, chosen: np.ndarray | None = None) -> dict[int, np.ndarray]:
        chosen = np.ones(len(self.classes), bool) if chosen is None else chosen
        numbers = np.unique(self.classes[chosen]).tolist()
        return {c: self.train.features[chosen & (self.classes == c)].mean(0, dtype=np.float64) for c in numbers}


def uncertainty(reference: Reference) -> Scorer | None:
    if (evidence := reference.evidence) is None:
        return None
    return lambda videos: np.asarray(evidential.uncertainty(evidential.dirichlet(videos.mean_logits, evidence)))


def max_probability(reference: Reference) -> Scorer:
    return lambda videos: 1 - reference.probabilities(videos).max(1)


def max_logit(_: Reference) -> Scorer:
    return lambda videos: -videos.mean_logits.max(1)


def energy(_: Reference) -> Scorer:
    return lambda videos: -logsumexp(videos.mean_logits, axis=1)


def knn(reference: Reference) -> Scorer:
    """The squared distance to the 50th nearest normalised training feature (Sun et al., 2022)."""
    k = min(50, len(reference.classes) // len(np.unique(reference.classes)))  # at most the size of a mean class
    return lambda videos: 2 - 2 * kth_similarity(videos.features, reference.train.features, k)


def mahalanobis(reference: Reference) -> Scorer:
    """The squared distance to the nearest class mean, under one shared covariance (Lee et al., 2018)."""
    means = reference.class_means()
    spread = reference.train.features - np.stack([means[c] for c in reference.classes.tolist()])
    variances, directions = np.linalg.eigh(spread.T @ spread / len(spread))
    kept = variances > 1e-10 * variances.max()  # a pseudo-inverse: there may be fewer videos than features
    centres = np.stack(list(means.values()))
    origin, whitening = centres.mean(0), directions[:, kept] / np.sqrt(variances[kept])
    centres = (centres - origin) @ whitening

    def score(videos: Outputs) -> np.ndarray:
        points = (videos.features - origin) @ whitening
        return np.square(points).sum(1) + (np.square(centres).sum(1) - 2 * points @ centres.T).min(1)

    return score


def vim(reference: Reference) -> Scorer | None:
    """The scaled distance from the training features' main subspace, plus the energy (Wang et al., 2022)."""
    if not {"kernel", "bias"} <= set(reference.head):
        return None
    origin = -np.linalg.pinv(reference.head["kernel"].T.astype(np.float64)) @ reference.head["bias"]
    train = reference.train.features - origin
    main = np.linalg.eigh(train.T @ train)[1][:, ::-1][:, : min(256, min(train.shape) // 2)].copy()

    def residual(videos: Outputs) -> np.ndarray:
        points = videos.features - origin
        return np.linalg.norm(points - points @ main @ main.T, axis=1)

    gain = reference.train.mean_logits.max(1).mean() / max(residual(reference.train).mean(), 1e-12)
    return lambda videos: gain * residual(videos) - logsumexp(videos.mean_logits, axis=1)


def scale(reference: Reference) -> Scorer | None:
    """The energy after scaling the features by how little their top 15% hold of their sum (Xu et al., 2024)."""
    if not {"kernel", "bias"} <= set(reference.head):
        return None

    def score(videos: Outputs) -> np.ndarray:
        features = videos.features
        top = features.shape[1] - round(0.85 * features.shape[1])
        ratio = features.sum(1) / np.maximum(np.partition(features, -top, axis=1)[:, -top:].sum(1), 1e-12)
        logits = (features @ reference.head["kernel"]) * np.exp(ratio, dtype=np.float64)[:, None]
        return -logsumexp(logits + reference.head["bias"], axis=1)

    return score


def openmax(reference: Reference) -> Scorer | None:
    """The probability of an extra class that gets a share of the top logit (Bendale and Boult, 2016), as in DEAR."""
    if reference.evidence is not None:
        return None
    right = reference.train.mean_logits.argmax(1) == reference.classes
    means = reference.class_means(right)

    def distances(features: np.ndarray, c: int) -> np.ndarray:
        cosines = unit_rows(features) @ unit_rows(means[c][None])[0]
        return np.linalg.norm(features - means[c], axis=1) / 200 + 1 - cosines

    tails = {c: _weibull(distances(reference.train.features[right & (reference.classes == c)], c)) for c in means}

    def score(videos: Outputs) -> np.ndarray:
        logits, best = videos.mean_logits.copy(), videos.mean_logits.argmax(1)
        shares = np.ones(len(best))  # for a class that was never recognised in training
        for c, tail in tails.items():
            shares[best == c] = tail(distances(videos.features[best == c], c))
        extra = shares * logits.max(1)
        logits[np.arange(len(best)), best] -= extra
        return np.exp(extra - np.logaddexp(extra, logsumexp(logits, axis=1)))

    return score


def mc_dropout(reference: Reference) -> Scorer | None:
    """BALD over 10 passes of the head with its dropout on (Gal and Ghahramani, 2016)."""
    if reference.evidence is not None or set(reference.head) != {"kernel", "bias"} or not reference.dropout:
        return None
    kernel, keep = reference.head["kernel"], 1 - reference.dropout

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return kernel * (rng.random((len(kernel), 1)) < keep) / keep, reference.head["bias"]

    return lambda videos: _disagreement(videos, draw)


def bnn_svi(reference: Reference) -> Scorer | None:
    """BALD over 10 passes of a Bayesian head. As in DEAR, a pass averages one draw with the posterior mean."""
    if "kernel_rho" not in (head := reference.head):
        return None

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        deviations = {name: np.logaddexp(0, head[f"{name}_rho"]) for name in ("kernel", "bias")}
        return tuple(head[name] + spread * rng.standard_normal(spread.shape) / 2 for name, spread in deviations.items())

    return lambda videos: _disagreement(videos, draw)


SCORES: dict[str, Callable[[Reference], Scorer | None]] = {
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


def _weibull(distances: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The distribution function of the largest distances, which are first shifted to start at 1, as libMR does."""
    tail = np.sort(distances)[-_WEIBULL_TAIL:]
    if np.ptp(tail) < 1e-6:
        return lambda values: (values > tail[-1] + 1e-6).astype(float)
    logs = np.log(tail - tail[0] + 1)
    # The logarithm of a Weibull variable is Gumbel, which SciPy fits reliably however narrow the tail is.
    location, spread = scipy.stats.gumbel_l.fit(logs)
    return lambda values: scipy.stats.weibull_min.cdf(
        np.minimum(values - tail[0] + 1, np.exp(location + 5 * spread)), 1 / spread, scale=np.exp(location)
    )


def _disagreement(videos: Outputs, draw: Callable[[np.random.Generator], tuple[np.ndarray, ...]]) -> np.ndarray:
    """H(mean p) - mean H(p) in nats. All videos meet the same draws, so that no score depends on the other videos."""
    rng, (count, views, classes) = np.random.default_rng(0), videos.logits.shape
    total = jnp.zeros((count, _PASSES, classes))
    for view in range(views):
        kernels, biases = zip(*(draw(rng) for _ in range(_PASSES)), strict=True)
        total = _add_passes(total, videos.view_features[:, view], np.hstack(kernels), np.stack(biases))
    passes = np.asarray(total, np.float64)
    passes /= passes.sum(-1, keepdims=True)
    return entr(passes.mean(1)).sum(-1) - entr(passes).sum(-1).mean(1)


@functools.partial(jax.jit, donate_argnums=0)
def _add_passes(total: jax.Array, features: jax.Array, kernels: jax.Array, biases: jax.Array) -> jax.Array:
    logits = jnp.matmul(features.astype(jnp.float32), kernels, precision="highest")
    return total + jax.nn.softmax(logits.reshape(total.shape) + biases)
