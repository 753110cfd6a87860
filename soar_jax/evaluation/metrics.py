"""How well a score tells unknown videos from known ones. Unknown is the positive class."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from soar_jax.errors import SoarError

_RESAMPLES, _AT_ONCE = 1000, 50
_ROUNDING = 1e-12


def detection_metrics(known_scores: ArrayLike, unknown_scores: ArrayLike) -> dict[str, float]:
    """Four fractions, from scores that are higher for videos that look more unknown.

    - `auroc`: the area under the ROC curve; ties count half.
    - `fpr95`: the share of known videos rejected at the first threshold that catches 95% of the unknown ones.
    - `tpr10`: the share of unknown videos caught at the last threshold that rejects at most 10% of the known ones.
    - `aupr`: the average precision.
    """
    known, unknown = _checked(known_scores, "known_scores"), _checked(unknown_scores, "unknown_scores")
    counts = _rejections(known, unknown)(np.ones((1, len(known))), np.ones((1, len(unknown))))
    return {name: float(values[0]) for name, values in _summarise(*counts).items()}


def roc_curve(known: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of known and of unknown videos that are rejected as the threshold falls."""
    false, true = _rejections(known, unknown)(np.ones((1, len(known))), np.ones((1, len(unknown))))
    return false[0] / len(known), true[0] / len(unknown)


def aupr_at_ratio(known: np.ndarray, unknown: np.ndarray, known_per_unknown: float) -> float:
    """The average precision with the unknown videos weighted to that ratio, in place of a random draw of them."""
    weight = len(known) / known_per_unknown / len(unknown)
    counts = _rejections(known, unknown)(np.ones((1, len(known))), np.full((1, len(unknown)), weight))
    return float(_summarise(*counts)["aupr"][0])


def oscr(known: np.ndarray, right: np.ndarray, unknown: np.ndarray) -> float:
    """The area under the share of known videos accepted and named rightly, over that of unknown ones accepted."""
    return float(right.mean() * detection_metrics(known[right], unknown)["auroc"]) if right.any() else 0.0


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """The expected gap between confidence and accuracy, over equally wide bins."""
    places = np.clip(np.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)
    return float(np.abs(np.bincount(places, confidence - right)).sum() / len(right))


def symmetric_kl(known: np.ndarray, unknown: np.ndarray, bins: int = 50) -> float:
    """KL(p, q) + KL(q, p) in nats, of histograms over the scores' joint range. Half a video is added to each bin."""
    low, high = min(known.min(), unknown.min()), max(known.max(), unknown.max())
    if low == high:
        return 0.0
    p, q = (np.histogram((scores - low) / (high - low), bins, (0, 1))[0] + 0.5 for scores in (known, unknown))
    p, q = p / p.sum(), q / q.sum()
    return float(((p - q) * np.log(p / q)).sum())


def accuracy_interval(right: np.ndarray, groups: np.ndarray) -> list[float]:
    """A bootstrap 95% interval. Videos of one group are drawn together, since they are not independent."""
    return _interval([weights @ right / weights.sum(1) for weights in _resamples(groups, seed=0)])


def detection_intervals(
    known: np.ndarray, unknown: np.ndarray, known_groups: np.ndarray, unknown_groups: np.ndarray
) -> dict[str, list[float]]:
    """Bootstrap 95% intervals of `detection_metrics`, drawn like `accuracy_interval`."""
    count = _rejections(known, unknown)
    draws = zip(_resamples(known_groups, seed=0), _resamples(unknown_groups, seed=1), strict=True)
    results = [_summarise(*count(*weights)) for weights in draws]
    return {name: _interval([result[name] for result in results]) for name in results[0]}


def _rejections(known: np.ndarray, unknown: np.ndarray) -> Callable[[np.ndarray, np.ndarray], list[np.ndarray]]:
    """A function from each group's weights [R, N] to the weight rejected [R, thresholds + 1], from none to all."""
    thresholds = np.unique(np.concatenate([-known, -unknown]))
    orders = [np.argsort(-scores) for scores in (known, unknown)]
    stops = [
        np.r_[0, np.searchsorted(-s[o], thresholds, "right")] for s, o in zip((known, unknown), orders, strict=True)
    ]
    return lambda *weights: [
        np.pad(w[:, order].cumsum(1), ((0, 0), (1, 0)))[:, stop]
        for w, order, stop in zip(weights, orders, stops, strict=True)
    ]


def _summarise(false: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    fpr, tpr = false / false[:, -1:], true / true[:, -1:]
    return {
        "auroc": np.trapezoid(tpr, fpr, axis=1).clip(0, 1),
        "fpr95": np.where(tpr >= 0.95 - _ROUNDING, fpr, 1).min(1),
        "tpr10": np.where(fpr <= 0.1 + _ROUNDING, tpr, 0).max(1),
        "aupr": (np.diff(tpr) * (true / np.maximum(true + false, _ROUNDING))[:, 1:]).sum(1).clip(0, 1),
    }


def _resamples(groups: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """How often each video is drawn, [R, N] at a time. A video without a group is a group of its own."""
    numbers = np.unique(groups, return_inverse=True)[1]
    numbers = np.unique(np.where(groups == "", -1 - np.arange(len(groups)), numbers), return_inverse=True)[1]
    if numbers.max() == 0:  # a single recording would give an interval of no width
        numbers = np.arange(len(groups))
    rng, count = np.random.default_rng(seed), numbers.max() + 1
    for _ in range(_RESAMPLES // _AT_ONCE):
        yield np.stack([np.bincount(draw, minlength=count) for draw in rng.integers(count, size=(_AT_ONCE, count))])[
            :, numbers
        ]


def _interval(parts: list[np.ndarray]) -> list[float]:
    return np.percentile(np.concatenate(parts), [2.5, 97.5]).tolist()


def _checked(scores: ArrayLike, name: str) -> np.ndarray:
    values = np.asarray(scores, np.float64)
    if values.ndim != 1 or values.size == 0:
        raise SoarError(f"{name} must hold one score for each of one or more videos, but has shape {values.shape}.")
    if not np.isfinite(values).all():
        raise SoarError(f"{name} must be finite, but {np.sum(~np.isfinite(values))} of them are not.")
    return values
