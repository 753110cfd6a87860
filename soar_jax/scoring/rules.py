"""How each score is computed from a video's outputs. What a rule has fitted arrives as its keyword arguments."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import entr, logsumexp

from soar_jax.scoring.outputs import Outputs, kth_similarity, unit_rows

Scorer = Callable[[Outputs], np.ndarray]
_PASSES = 10
# Beyond these, exp would vanish beside the 1 in alpha, or overflow.
_LOWEST_LOGIT, _HIGHEST_LOGIT = -20.0, 500.0


def probabilities(videos: Outputs, evidence: str | None) -> np.ndarray:
    """Computes [N, C]. As in DEAR, an evidential head averages its views' logits, and a softmax head probabilities."""
    if evidence is None:
        return videos.mean_softmax
    alpha = _dirichlet(videos.mean_logits, evidence)
    return alpha / alpha.sum(1, keepdims=True)


def ranking(videos: Outputs, evidence: str | None) -> np.ndarray:
    """Orders the class numbers [N, C], best first. Logits settle the ties between classes without evidence."""
    return np.lexsort((-videos.mean_logits, -probabilities(videos, evidence)), axis=-1)


def uncertainty(videos: Outputs, evidence: str) -> np.ndarray:
    """Scores by u = C / S."""
    alpha = _dirichlet(videos.mean_logits, evidence)
    return alpha.shape[1] / alpha.sum(1)


def max_probability(videos: Outputs, evidence: str | None) -> np.ndarray:
    """Scores by one less the largest probability. It adds up the others, as the difference would round to 0."""
    return np.sort(probabilities(videos, evidence), axis=1)[:, :-1].sum(1)


def strangeness(videos: Outputs) -> np.ndarray:
    """Scores by minus the support that the streams of `focus` give to their best classes."""
    return -videos.encoded["support"].mean(1, dtype=np.float64)


def max_logit(videos: Outputs) -> np.ndarray:
    """Scores by minus the largest mean logit."""
    return -videos.mean_logits.max(1)


def energy(videos: Outputs) -> np.ndarray:
    """Scores by minus the log-sum-exp of the mean logits."""
    return -logsumexp(videos.mean_logits, axis=1)


def knn(videos: Outputs, bank: np.ndarray, k: int) -> np.ndarray:
    """Scores by the squared distance to the k-th nearest normalised training feature (Sun et al., 2022)."""
    return 2 - 2 * kth_similarity(videos.features, bank, k)


def mahalanobis(videos: Outputs, origin: np.ndarray, whitening: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Scores by the squared distance to the nearest class mean, under one shared covariance (Lee et al., 2018)."""
    points = (videos.features - origin) @ whitening
    return np.square(points).sum(1) + (np.square(centres).sum(1) - 2 * points @ centres.T).min(1)


def residual(videos: Outputs, origin: np.ndarray, subspace: np.ndarray) -> np.ndarray:
    """Measures each feature's distance from a subspace."""
    points = videos.features - origin
    return np.linalg.norm(points - points @ subspace @ subspace.T, axis=1)


def vim(videos: Outputs, origin: np.ndarray, subspace: np.ndarray, gain: float) -> np.ndarray:
    """Scores by the scaled distance from the training features' main subspace, plus the energy (Wang et al., 2022)."""
    return gain * residual(videos, origin, subspace) + energy(videos)


def scale(videos: Outputs, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Scores by the energy of features scaled by how little their top 15% hold of their sum (Xu et al., 2024)."""
    features = videos.features
    top = features.shape[1] - round(0.85 * features.shape[1])
    ratio = features.sum(1) / np.maximum(np.partition(features, -top, axis=1)[:, -top:].sum(1), 1e-12)
    return -logsumexp((features @ kernel) * np.exp(ratio, dtype=np.float64)[:, None] + bias, axis=1)


def openmax_distances(features: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Measures the distance from each feature to the mean in the same row."""
    return np.linalg.norm(features - means, axis=1) / 200 + 1 - (unit_rows(features) * unit_rows(means)).sum(1)


def openmax(videos: Outputs, means: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """Scores by an extra class that gets a share of the top logit (Bendale and Boult, 2016), as in DEAR.

    `tails` [C, 3] has each class's Weibull distribution: its shift, the logarithm of its scale, and 1 / shape.
    """
    logits = videos.mean_logits.copy()
    best = videos.mean_logits.argmax(1)
    shift, location, spread = tails[best].T
    logs = np.log(np.maximum(openmax_distances(videos.features, means[best]) - shift, 1e-300))
    extra = -np.expm1(-np.exp(np.minimum((logs - location) / spread, 5))) * logits.max(1)
    logits[np.arange(len(best)), best] -= extra
    return np.exp(extra - np.logaddexp(extra, logsumexp(logits, axis=1)))


def mc_dropout(videos: Outputs, kernel: np.ndarray, bias: np.ndarray, keep: float) -> np.ndarray:
    """Scores by BALD over 10 passes of the head with its dropout on (Gal and Ghahramani, 2016)."""
    return _disagreement(videos, lambda rng: (kernel * (rng.random((len(kernel), 1)) < keep) / keep, bias))


def bnn_svi(
    videos: Outputs, kernel: np.ndarray, bias: np.ndarray, kernel_rho: np.ndarray, bias_rho: np.ndarray
) -> np.ndarray:
    """Scores by BALD over 10 passes of a Bayesian head. As in DEAR, a pass averages a draw with the posterior mean."""
    posterior = [(kernel, np.logaddexp(0, kernel_rho)), (bias, np.logaddexp(0, bias_rho))]
    return _disagreement(
        videos, lambda rng: tuple(mean + spread * rng.standard_normal(spread.shape) / 2 for mean, spread in posterior)
    )


def _dirichlet(logits: np.ndarray, evidence: str) -> np.ndarray:
    """Training's alpha, but in float64 and without its clip at 10, under which confident videos would all tie."""
    within = logits.clip(_LOWEST_LOGIT, _HIGHEST_LOGIT)
    logits = within + np.sign(logits - within) * np.log1p(np.abs(logits - within))  # squeezed, so still in order
    if evidence == "exp":
        return np.exp(logits) + 1
    return (np.maximum(logits, 0) if evidence == "relu" else np.logaddexp(logits, 0)) + 1


def _disagreement(videos: Outputs, draw: Callable[[np.random.Generator], tuple[np.ndarray, ...]]) -> np.ndarray:
    """H(mean p) - mean H(p) in nats. All videos meet the same draws, so that no score depends on the other videos."""
    rng = np.random.default_rng(0)
    (count, views, classes) = videos.logits.shape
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
