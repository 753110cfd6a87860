"""Sorts videos into groups of similar ones, so that a person can name a group at a time."""

import math
from collections.abc import Callable

import numpy as np
from scipy.cluster import hierarchy
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances, pairwise_distances_argmin, silhouette_score

from soar_jax.runtime.vectors import unit

_DIMENSIONS = 64
_MOST_FITTED = 1000  # videos that decide the directions and the groups; the others only join
_GROUPS_PER_KIND = 2  # a kind in two groups costs one more click, but two kinds in one group cost many


def condense(embed: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """Reduces `count` videos' embeddings to unit vectors [count, 64 at most]. `embed` gives those of some rows."""
    if count < 2:
        return np.ones((count, 1), np.float32)
    sample = embed(_spread(count))
    solver = PCA(min(_DIMENSIONS, *sample.shape), svd_solver="randomized", iterated_power=1, random_state=0)
    with np.errstate(invalid="ignore"):  # copies of one video have no variance
        solver.fit(sample)
    parts = np.array_split(np.arange(count), math.ceil(count / _MOST_FITTED))
    return unit(np.concatenate([solver.transform(embed(rows)) for rows in parts]))


def group(points: np.ndarray) -> list[np.ndarray]:
    """Divides points [N, D] by Ward's method. The largest group comes first, and in each its most typical rows."""
    if len(points) < 3:
        return [np.arange(len(points))] if len(points) else []
    sample = points[fitted := _spread(len(points))]
    tree = hierarchy.linkage(sample, "ward")
    distances = pairwise_distances(sample)
    most = math.ceil(math.sqrt(len(sample) / 2))

    def cut(count: int) -> np.ndarray:
        return np.unique(hierarchy.fcluster(tree, count, "maxclust"), return_inverse=True)[1]

    def clarity(count: int) -> float:
        return silhouette_score(distances, labels, metric="precomputed") if (labels := cut(count)).any() else 0

    kinds = max(range(2, most + 1), key=clarity)
    labels = cut(min(_GROUPS_PER_KIND * kinds, most))
    centres = np.stack([sample[labels == label].mean(0) for label in range(labels.max() + 1)])
    membership = pairwise_distances_argmin(points, centres)
    membership[fitted] = labels
    groups = [np.flatnonzero(membership == label) for label in range(len(centres))]
    ordered = [
        rows[np.argsort(-points[rows] @ centre, kind="stable")] for rows, centre in zip(groups, centres, strict=True)
    ]
    return sorted(ordered, key=len, reverse=True)


def most_like(points: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Orders the rows of `points` [N, D] by their likeness to the mean of the rows `examples`."""
    return np.argsort(-points @ points[examples].mean(0), kind="stable")


def _spread(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MOST_FITTED), dtype=int)
