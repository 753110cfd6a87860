"""How well a score tells unknown videos from known ones. Unknown is the positive class."""

from typing import NamedTuple

import numpy as np
import sklearn.metrics
from numpy.typing import ArrayLike

from soar_jax.runtime.errors import SoarError

_ROUNDING = 1e-12


def detection_metrics(known_scores: ArrayLike, unknown_scores: ArrayLike) -> dict[str, float]:
    """Computes four fractions, from scores that are higher for videos that look more unknown.

    - `auroc`: the area under the ROC curve; ties count half.
    - `fpr95`: the share of known videos rejected at the first threshold that catches 95% of the unknown ones.
    - `tpr10`: the share of unknown videos caught at the last threshold that rejects at most 10% of the known ones.
    - `aupr`: the average precision.
    """
    known = _checked(known_scores, "known_scores")
    unknown = _checked(unknown_scores, "unknown_scores")
    fpr, tpr = roc_curve(known, unknown)
    return {
        "auroc": float(np.clip(np.trapezoid(tpr, fpr), 0, 1)),
        "fpr95": float(fpr[tpr >= 0.95 - _ROUNDING][0]),
        "tpr10": float(tpr[fpr <= 0.1 + _ROUNDING][-1]),
        "aupr": aupr_at_ratio(known, unknown, len(known) / len(unknown)),
    }


def roc_curve(known: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the shares of known and of unknown videos that are rejected as the threshold falls."""
    fpr, tpr, _ = sklearn.metrics.roc_curve(*_labelled(known, unknown), drop_intermediate=False)
    return fpr, tpr


def aupr_at_ratio(known: np.ndarray, unknown: np.ndarray, known_per_unknown: float) -> float:
    """Returns the average precision with the unknown videos weighted to that ratio, in place of a draw of them."""
    is_unknown, scores = _labelled(known, unknown)
    weights = np.where(is_unknown, len(known) / known_per_unknown / len(unknown), 1)
    return min(float(sklearn.metrics.average_precision_score(is_unknown, scores, sample_weight=weights)), 1.0)


def oscr(known: np.ndarray, right: np.ndarray, unknown: np.ndarray) -> float:
    """Computes the area under the share of known videos accepted and named rightly, over that of unknown accepted."""
    return float(right.mean() * detection_metrics(known[right], unknown)["auroc"]) if right.any() else 0.0


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """Computes the expected gap between confidence and accuracy, over equally wide bins."""
    places = np.clip(np.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)
    return float(np.abs(np.bincount(places, confidence - right)).sum() / len(right))


def symmetric_kl(known: np.ndarray, unknown: np.ndarray, bins: int = 50) -> float:
    """Computes KL(p, q) + KL(q, p) in nats, of histograms over the joint range, with half a video added to each bin."""
    low = min(known.min(), unknown.min())
    high = max(known.max(), unknown.max())
    if low == high:
        return 0.0
    p, q = (np.histogram((scores - low) / (high - low), bins, (0, 1))[0] + 0.5 for scores in (known, unknown))
    p = p / p.sum()
    q = q / q.sum()
    return float(((p - q) * np.log(p / q)).sum())


def _labelled(known: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(len(known) + len(unknown)) >= len(known), np.concatenate([known, unknown])


def _checked(scores: ArrayLike, name: str) -> np.ndarray:
    values = np.asarray(scores, np.float64)
    if values.ndim != 1 or values.size == 0:
        raise SoarError(f"{name} must hold one score for each of one or more videos, but has shape {values.shape}.")
    if not np.isfinite(values).all():
        raise SoarError(f"{name} must be finite, but {np.sum(~np.isfinite(values))} of them are not.")
    return values


class Doubt(NamedTuple):
    """What a model that has not seen a training video makes of it."""

    row: int
    rival: int  # the best class besides its own
    margin: float  # by how much that one's logit leads; above 0, the model disagrees with the label


def doubts(held_out_logits: np.ndarray, labels: np.ndarray) -> list[Doubt]:
    """Orders videos by how much their cross-validated logits [N, C] speak against their class numbers [N]."""
    is_own = labels[:, None] == np.arange(held_out_logits.shape[1])
    rivals = np.where(is_own, -np.inf, held_out_logits)
    margins = rivals.max(1) - held_out_logits[is_own]
    # The only video of a class has nothing to speak for it, and a still one has no answer at all.
    is_judged = (np.bincount(labels)[labels] > 1) & held_out_logits.any(1)
    order = np.argsort(-margins, kind="stable")
    return [Doubt(row, int(rivals[row].argmax()), float(margins[row])) for row in order[is_judged[order]].tolist()]
