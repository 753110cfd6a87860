"""The logits of the method `anchored`: the trained head's, plus a kernel regression on the anchor's features."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import log_softmax, logsumexp

from soar_jax.runtime.storage import Arrays
from soar_jax.sources.classes import class_numbers

STREAM_WEIGHTS = (1.0, 1.5)  # of appearance and of foreground
_RIDGE = 0.05  # for each view of a video
_FEWEST_CENTRES, _CENTRES_PER_CLASS = 2048, 16
_ROWS_AT_ONCE = 4096
_USUAL_GAINS = np.array([0.25, 10.0], np.float32)
_GAIN_STEPS = 2.0 ** np.arange(-4, 3.1, 0.5)


class Fusion(NamedTuple):
    mean: np.ndarray  # [2, D]: of each stream's features
    streams: np.ndarray  # [2]: their weights
    centres: np.ndarray  # [M, 2D]: training views, of unit length
    weights: np.ndarray  # [M, C]
    gains: np.ndarray  # [2]: of the trained head and of the regression

    def __call__(self, logits: Any, anchor_features: Any) -> Any:
        """From [..., C] and [..., 2D], in NumPy or JAX."""
        return self.gains[0] * logits + self.gains[1] * self.regression(anchor_features)

    def regression(self, anchor_features: Any) -> Any:
        """[..., C]: near 1 for the class whose training videos these resemble, and near 0 for the others."""
        return _kernel(_points(anchor_features, self.mean, self.streams), self.centres) @ self.weights


def fusion_for(saved: dict[str, Arrays], classes: list[str]) -> Fusion | None:
    """Fits the head on the features of "train" and any "calibration", if they include an anchor's."""
    if "anchor_features" not in saved["train"]:
        return None

    def labels(name: str) -> np.ndarray:
        return np.array(class_numbers(saved[name]["labels"].tolist(), classes))

    fusion = fit_fusion(saved["train"]["anchor_features"], labels("train"), len(classes))
    if held_out := saved.get("calibration"):
        fusion = balance_gains(fusion, held_out["logits"], held_out["anchor_features"], labels("calibration"))
    return fusion


def fit_fusion(
    anchor_features: np.ndarray, labels: np.ndarray, classes: int, streams: tuple[float, float] = STREAM_WEIGHTS
) -> Fusion:
    """Ridge regression from the training views [N, views, 2D] to their classes, which all weigh the same.

    With more views than centres, this is Nyström's approximation.
    """
    views, weighting = anchor_features.shape[1], np.array(streams, np.float32)
    rows, labels = anchor_features.reshape(-1, anchor_features.shape[-1]), labels.repeat(views)
    mean = rows.mean(0, dtype=np.float64).reshape(2, -1).astype(np.float32)
    count = min(len(rows), max(_FEWEST_CENTRES, _CENTRES_PER_CLASS * classes))
    centres = _points(rows[_spread_over_classes(labels)[:count]], mean, weighting)
    exact, sizes = centres.astype(np.float64), np.bincount(labels)
    factor = np.linalg.cholesky(_kernel(exact, exact) + 1e-6 * np.eye(count))  # the jitter is for identical views
    normal, target = _RIDGE * views * np.eye(count), np.zeros((count, classes))
    for part in (np.s_[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)):
        balance = np.sqrt(len(rows) / classes / sizes[labels[part]])[:, None]
        similarities = balance * _kernel(_points(rows[part], mean, weighting), exact)
        basis = scipy.linalg.solve_triangular(factor, similarities.T, lower=True)
        normal += basis @ basis.T
        target += basis @ (balance * np.eye(classes)[labels[part]])
    weights = scipy.linalg.solve_triangular(factor.T, scipy.linalg.solve(normal, target, assume_a="pos"))
    return Fusion(mean, weighting, centres, weights.astype(np.float32), _USUAL_GAINS)


def balance_gains(fusion: Fusion, logits: np.ndarray, anchor_features: np.ndarray, labels: np.ndarray) -> Fusion:
    """Takes the likeliest gains for held-out known videos, so that the trained head leads where only motion tells."""
    parts = np.stack([logits, np.stack(list(map(fusion.regression, anchor_features)))], axis=-1)

    def cost(steps: np.ndarray) -> float:
        by_view = log_softmax(parts @ (steps * _USUAL_GAINS), axis=-1)[np.arange(len(labels)), :, labels]
        misfit = -logsumexp(by_view, axis=1).sum()
        return float(misfit + np.square(np.log(steps)).sum() / 2)  # a log-normal prior, for when the videos are few

    best = min(np.array(list(itertools.product(_GAIN_STEPS, repeat=2))), key=cost)
    return fusion._replace(gains=(best * _USUAL_GAINS).astype(np.float32))


def _spread_over_classes(labels: np.ndarray) -> np.ndarray:
    """Orders rows at random, but so that the classes take turns. However few are taken, no class is left out."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(turns, kind="stable")]


def _points(features: Any, mean: np.ndarray, streams: np.ndarray) -> Any:
    """Each stream is centred and has its weight as its length, and together they have a length of 1."""
    centred = features.reshape(*features.shape[:-1], *mean.shape).astype(np.float32) - mean
    lengths = ((centred**2).sum(-1, keepdims=True) + 1e-12) ** 0.5
    return (centred / lengths * (streams / np.linalg.norm(streams))[:, None]).reshape(features.shape)


def _kernel(points: Any, centres: np.ndarray) -> Any:
    """A Gaussian of the distance between unit vectors."""
    return points.__array_namespace__().exp(points @ centres.T - 1)
