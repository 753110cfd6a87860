"""95% intervals that stay honest with few videos, few groups or no mistakes, where a bootstrap has no width.

Videos of one group are alike, so each set is first counted as the number of independent videos that it is worth. The
intervals are Clopper and Pearson's for that many.
"""

import math

import numpy as np
import scipy.stats
from scipy.special import betaincinv

from soar_jax.scoring.metrics import detection_metrics

_TAIL = 0.025
_TAIL_OF_EACH_SIDE = 0.08  # two independent errors of this size add up to about `_TAIL`
_DOUBT = 1.5  # as if this many more groups had shown that a group's videos all fare alike


def accuracy_interval(right: np.ndarray, groups: np.ndarray) -> list[float]:
    """Returns the interval of the share of videos that are `right`. A video without a group is a group of its own."""
    return _share_interval(float(right.mean()), independent_videos(right, groups))


def auroc_interval(
    known: np.ndarray, unknown: np.ndarray, known_groups: np.ndarray, unknown_groups: np.ndarray
) -> list[float]:
    """Returns the interval of the AUROC, from DeLong's placements: each video's share of pairs in the right order."""
    known_places = 1 - _share_below(known, unknown)
    unknown_places = _share_below(unknown, known)
    known_count = independent_videos(known_places, known_groups)
    unknown_count = independent_videos(unknown_places, unknown_groups)
    auroc = float(unknown_places.mean())
    variance = known_places.var() / known_count + unknown_places.var() / unknown_count
    # A share of N videos has the variance A(1 - A) / N. The bound on N holds where few placements happen to agree.
    bound = (3 - (2 * auroc - 1) ** 2) / (1 / known_count + 1 / unknown_count)
    return _share_interval(auroc, min(bound, auroc * (1 - auroc) / variance) if variance > 0 else bound)


def detection_intervals(
    known: np.ndarray, unknown: np.ndarray, known_groups: np.ndarray, unknown_groups: np.ndarray
) -> dict[str, list[float]]:
    """Returns the interval of each of `detection_metrics`."""
    known_count = independent_videos(scipy.stats.rankdata(known), known_groups)
    unknown_count = independent_videos(scipy.stats.rankdata(unknown), unknown_groups)
    # FPR95 mirrors TPR@10: one less the share of known videos that are accepted where 5% of the unknown ones are.
    accepted = _caught_interval(-unknown, -known, 0.05, unknown_count, known_count)
    return {
        "auroc": auroc_interval(known, unknown, known_groups, unknown_groups),
        "fpr95": [1 - accepted[1], 1 - accepted[0]],
        "tpr10": _caught_interval(known, unknown, 0.1, known_count, unknown_count),
        "aupr": _share_interval(detection_metrics(known, unknown)["aupr"], min(known_count, unknown_count)),
    }


def independent_videos(values: np.ndarray, groups: np.ndarray) -> float:
    """Estimates how many independent videos would pin the mean of `values` down as well as these do.

    It lies between the number of groups and the number of videos, and nears the second only as the groups show that
    they do not differ.
    """
    names = np.unique(groups, return_inverse=True)[1]
    members = np.unique(np.where(groups == "", -1 - np.arange(len(groups)), names), return_inverse=True)[1]
    sizes = np.bincount(members)
    companions = np.square(sizes).sum() / len(values) - 1  # that a video has in its group, on average
    if companions == 0:
        return float(len(values))

    # Only groups with a value that is not the commonest one can show how alike a group's videos are.
    distinct, counts = np.unique(values, return_counts=True)
    commonest = distinct[counts.argmax()]
    witnesses = min(len(sizes) - 1, len(np.unique(members[values != commonest])))
    seen = 0.0
    if witnesses:
        totals = np.bincount(members, values - values.mean())
        design_effect = np.square(totals).sum() * len(sizes) / (len(sizes) - 1) / (len(values) * values.var())
        seen = float(np.clip((design_effect - 1) / companions, 0, 1))
    correlation = (witnesses * seen + _DOUBT) / (witnesses + _DOUBT)
    return float(len(values) / (1 + companions * correlation))


def _share_interval(share: float, count: float, tail: float = _TAIL) -> list[float]:
    hits = share * count
    misses = (1 - share) * count
    low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1
    return [float(low), float(high)]


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each score, the share of the `others` that lie below it. Ties count half."""
    ranked = np.sort(others)
    return (np.searchsorted(ranked, scores, "left") + np.searchsorted(ranked, scores, "right")) / (2 * len(others))


def _caught_interval(
    kept: np.ndarray, caught: np.ndarray, rate: float, kept_count: float, caught_count: float
) -> list[float]:
    """The share of `caught` above the threshold that a `rate` of `kept` exceeds. That threshold is uncertain too."""
    trials = math.ceil(kept_count)
    fewest, most = scipy.stats.binom.ppf([_TAIL_OF_EACH_SIDE, 1 - _TAIL_OF_EACH_SIDE], trials, rate)
    highest = np.quantile(kept, 1 - fewest / trials, method="higher") if fewest else np.inf
    lowest = np.quantile(kept, 1 - (most + 1) / trials, method="lower") if most < trials else -np.inf
    low = _share_interval(float(np.mean(caught > highest)), caught_count, _TAIL_OF_EACH_SIDE)[0]
    high = _share_interval(float(np.mean(caught >= lowest)), caught_count, _TAIL_OF_EACH_SIDE)[1]
    return [low, high]


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    """Returns Student's 95% interval for the mean of two or more independent values, such as one for each seed."""
    reach = scipy.stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values))
    return values.mean() - reach, values.mean() + reach
