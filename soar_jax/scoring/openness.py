"""Open macro F1: recognition among the known classes and "unknown", as ever more unknown classes join the test."""

from typing import NamedTuple

import numpy as np

_DRAWS = 10


class OpenF1(NamedTuple):
    """Open macro F1 over the levels of openness."""

    mean: float  # weighted by openness
    spread: float  # the draws' standard deviation, weighted alike
    openness: np.ndarray  # with 1, 2, ... and at last all unknown classes
    f1: np.ndarray


def training_thresholds(scores: np.ndarray) -> dict[str, float]:
    """Returns the released code's threshold and the paper's. A video is rejected if its score is strictly above."""
    ranked = np.sort(scores)[::-1]
    return {"train_95": float(ranked[int(0.05 * len(ranked))]), "train_max": float(ranked[0])}


def open_macro_f1(
    labels: np.ndarray, answers: np.ndarray, unknown_labels: np.ndarray, unknown_answers: np.ndarray, classes: int
) -> OpenF1:
    """Computes it over 10 seeded draws of the unknown classes. Answers are class numbers, or `classes` for unknown."""
    kinds = np.unique(unknown_labels, return_inverse=True)[1]
    count = int(kinds.max()) + 1
    answered = np.bincount(kinds * (classes + 1) + unknown_answers, minlength=count * (classes + 1)).reshape(count, -1)
    ranks = np.random.default_rng(0).permuted(np.broadcast_to(np.arange(count), (count, _DRAWS, count)), axis=-1)
    added = (ranks <= np.arange(count)[:, None, None]).astype(float) @ answered.astype(float)  # [levels, draws, C + 1]

    is_unknown = np.arange(classes + 1) == classes
    hits = np.bincount(labels[labels == answers], minlength=classes + 1) + added * is_unknown
    truths = np.bincount(labels, minlength=classes + 1) + added.sum(-1, keepdims=True) * is_unknown
    sizes = truths + np.bincount(answers, minlength=classes + 1) + added
    f1 = (2 * hits / np.maximum(sizes, 1)).sum(-1) / (sizes > 0).sum(-1)  # over the classes that occur
    openness = 1 - np.sqrt(2 * classes / (2 * classes + np.arange(1, count + 1)))
    mean, spread = (float(np.average(values, weights=openness)) for values in (f1.mean(1), f1.std(1)))
    return OpenF1(mean, spread, openness, f1.mean(1))
