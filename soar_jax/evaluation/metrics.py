"""How well a score tells unknown videos from known ones. Unknown is the positive class."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from soar_jax.errors import SoarError


def detection_metrics(known_scores: ArrayLike, unknown_scores: ArrayLike) -> dict[str, float]:
    """Four fractions, from scores that are higher for videos that look more unknown.

    - `auroc`: the area under the ROC curve; ties count half.
    - `fpr95`: the share of known videos rejected at the first threshold that catches 95% of the unknown ones.
    - `tpr10`: the share of unknown videos caught at the last threshold that rejects at most 10% of the known ones.
    - `aupr`: the average precision.
    """
    known, unknown = _checked(known_scores, "known_scores"), _checked(unknown_scores, "unknown_scores")
    scores, is_unknown = np.concatenate([known, unknown]), np.repeat([False, True], [len(known), len(unknown)])
    fpr, tpr, _ = metrics.roc_curve(is_unknown, scores, drop_intermediate=False)
    return {
        "auroc": float(metrics.auc(fpr, tpr)),
        "fpr95": float(fpr[tpr >= 0.95][0]),
        "tpr10": float(tpr[fpr <= 0.1][-1]),
        "aupr": float(metrics.average_precision_score(is_unknown, scores)),
    }


def _checked(scores: ArrayLike, name: str) -> np.ndarray:
    values = np.asarray(scores, np.float64)
    if values.ndim != 1 or values.size == 0:
        raise SoarError(f"{name} must hold one score for each of one or more videos, but has shape {values.shape}.")
    if not np.isfinite(values).all():
        raise SoarError(f"{name} must be finite, but {np.sum(~np.isfinite(values))} of them are not.")
    return values
