"""The logits of the method `anchored`: the trained head's, plus a kernel regression on the anchor's features."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from soar_jax.runtime.storage import Arrays
from soar_jax.scoring.ridge import KernelRidge, kernel

STREAM_WEIGHTS = (1.0, 1.5)  # of appearance and of foreground
_RIDGE = 0.05  # for each view of a video
_FEWEST_CENTRES, _CENTRES_PER_CLASS = 2048, 16
_USUAL_GAINS = np.array([0.25, 10.0], np.float32)
_GAIN_STEPS = 2.0 ** np.arange(-4, 3.1, 0.5)


class Labelled(NamedTuple):
    """The encoders' features [N, views, ...] of known videos, and their class numbers [N]."""

    features: Arrays
    labels: np.ndarray


class AnchoredHead(NamedTuple):
    """A weighted sum of the trained head's logits and a regression on the anchor's features."""

    mean: np.ndarray  # [2, D]: of each stream's features
    streams: np.ndarray  # [2]: their weights
    centres: np.ndarray  # [M, 2D]: training views, of unit length
    weights: np.ndarray  # [M, C]
    gains: np.ndarray  # [2]: of the trained head and of the regression

    def __call__(self, features: Mapping[str, Any]) -> Any:
        """Computes logits [..., C] from the encoders' features, in NumPy or JAX."""
        return self.gains[0] * features["logits"] + self.gains[1] * self.regression(features["anchor_features"])

    def complete(self, features: Arrays) -> Arrays:
        """Computes the final logits from the encoders' features [N, views, ...]."""
        return {"logits": self(features)}

    def to_arrays(self) -> Arrays:
        """Returns its values by name, for storing."""
        return self._asdict()

    def describe(self) -> dict[str, Any]:
        """Returns its entries in metrics.json."""
        return {"gains": dict(zip(("trained", "anchor"), self.gains.tolist(), strict=True))}

    def regression(self, anchor_features: Any) -> Any:
        """Computes [..., C]: near 1 for the class whose training videos these resemble, and near 0 for the others."""
        return kernel(_points(anchor_features, self.mean, self.streams), self.centres, 1.0) @ self.weights


HeadFitter = Callable[[int, Labelled, Labelled | None], AnchoredHead]


def fit_anchored_head(classes: int, train: Labelled, held_out: Labelled | None) -> AnchoredHead:
    """Fits the regression on the training videos, and the two gains on any that were held out."""
    head = fit_regression(train.features["anchor_features"], train.labels, classes)
    if held_out is None:
        return head
    return balance_gains(head, held_out.features["logits"], held_out.features["anchor_features"], held_out.labels)


def fit_regression(
    anchor_features: np.ndarray, labels: np.ndarray, classes: int, streams: tuple[float, float] = STREAM_WEIGHTS
) -> AnchoredHead:
    """Fits a ridge regression from the training views [N, views, 2D] to their classes, which all weigh the same.

    With more views than centres, this is Nyström's approximation.
    """
    views = anchor_features.shape[1]
    weighting = np.array(streams, np.float32)
    rows = anchor_features.reshape(-1, anchor_features.shape[-1])
    labels = labels.repeat(views)
    mean = rows.mean(0, dtype=np.float64).reshape(2, -1).astype(np.float32)
    most = max(_FEWEST_CENTRES, _CENTRES_PER_CLASS * classes)
    ridge = KernelRidge(lambda some: _points(rows[some], mean, weighting), labels, classes, 1.0, _RIDGE * views, most)
    weights = ridge.fit()
    return AnchoredHead(mean, weighting, ridge.landmarks, weights, _USUAL_GAINS)


def balance_gains(
    head: AnchoredHead, logits: np.ndarray, anchor_features: np.ndarray, labels: np.ndarray
) -> AnchoredHead:
    """Takes the likeliest gains for held-out known videos, so that the trained head leads where only motion tells."""
    parts = np.stack([logits, np.stack(list(map(head.regression, anchor_features)))], axis=-1)

    def cost(steps: np.ndarray) -> float:
        by_view = log_softmax(parts @ (steps * _USUAL_GAINS), axis=-1)[np.arange(len(labels)), :, labels]
        misfit = -logsumexp(by_view, axis=1).sum()
        return float(misfit + np.square(np.log(steps)).sum() / 2)  # a log-normal prior, for when the videos are few

    best = min(np.array(list(itertools.product(_GAIN_STEPS, repeat=2))), key=cost)
    return head._replace(gains=(best * _USUAL_GAINS).astype(np.float32))


def _points(features: Any, mean: np.ndarray, streams: np.ndarray) -> Any:
    """Each stream is centred and has its weight as its length, and together they have a length of 1."""
    centred = features.reshape(*features.shape[:-1], *mean.shape).astype(np.float32) - mean
    lengths = ((centred**2).sum(-1, keepdims=True) + 1e-12) ** 0.5
    return (centred / lengths * (streams / np.linalg.norm(streams))[:, None]).reshape(features.shape)
