"""Class-balanced kernel ridge regression, the closed-form head of both `focus` and `anchored`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

OUTLIER = -1  # the label of a row whose target is 0 for every class
_JITTER = 1e-5  # keeps the kernel of identical videos invertible
_ROWS_AT_ONCE = 4096


class KernelRidge:
    """Regresses rows to their classes. It is exact up to `most_landmarks` rows, and Nyström's approximation beyond.

    `points` gives the unit vectors [n, D] of some rows, so that those of all rows are never in memory at once.
    """

    def __init__(
        self,
        points: Callable[[np.ndarray], np.ndarray],
        labels: np.ndarray,
        classes: int,
        sharpness: float,
        ridge: float,
        most_landmarks: int,
    ) -> None:
        self._labels = labels
        self._classes = classes
        self._ridge = ridge
        self.landmark_rows = _landmark_rows(labels, most_landmarks)
        self.landmarks = points(self.landmark_rows)
        exact = self.landmarks.astype(np.float64)
        identity = np.eye(len(exact))
        factor = scipy.linalg.cholesky(kernel(exact, exact, sharpness) + _JITTER * identity)
        self._whitening = scipy.linalg.solve_triangular(factor, identity).astype(np.float32)
        # In these coordinates the kernel is a dot product, and the regression is linear.
        self._coordinates = np.empty((len(labels), len(exact)), np.float32)
        for rows in _chunks(np.arange(len(labels))):
            self._coordinates[rows] = kernel(points(rows), self.landmarks, sharpness) @ self._whitening

    def fit(self) -> np.ndarray:
        """Fits all rows, and returns the landmarks' coefficients [M, C]."""
        gram, moment = self._normal_equations(np.arange(len(self._labels)), balanced_weights(self._labels))
        return self._coefficients(gram + self._ridge * np.eye(len(gram)), moment)

    def cross_validate(self, used: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fits the rows that are `used` [N]. Also returns each row's outputs [N, C] from a fit without its fold."""
        weights = np.zeros(len(used), np.float32)
        weights[used] = balanced_weights(self._labels[used])
        members = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        equations = (self._normal_equations(rows[used[rows]], weights) for rows in members)
        grams, moments = zip(*equations, strict=True)
        gram = sum(grams) + self._ridge * np.eye(len(self.landmarks))
        moment = np.sum(moments, axis=0)
        held_out = np.empty((len(used), self._classes), np.float32)
        for rows, fold_gram, fold_moment in zip(members, grams, moments, strict=True):
            # A fold's own landmarks would fit its videos better than they fit any new one.
            own = self._whitening[np.isin(self.landmark_rows, rows)]
            held_out[rows] = self._coordinates[rows] @ _solve(gram - fold_gram, moment - fold_moment, own)
        return self._coefficients(gram, moment), held_out

    def _coefficients(self, gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
        return self._whitening @ _solve(gram, moment, self._whitening[:0])

    def _normal_equations(self, rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted Gram matrix [M, M] of some rows, and their product with the targets [M, C]."""
        gram = np.zeros((len(self.landmarks), len(self.landmarks)))
        moment = np.zeros((len(self.landmarks), self._classes))
        for chunk in _chunks(rows):
            roots = np.sqrt(weights[chunk, None], dtype=np.float32)
            scaled = roots * self._coordinates[chunk]
            gram += scaled.T @ scaled
            moment += scaled.T @ (roots * (self._labels[chunk, None] == np.arange(self._classes)))
        return gram, moment


class ExactRidge:
    """The same regression with every row as a landmark. Then one inverse gives the fits without each fold."""

    def __init__(self, points: np.ndarray, labels: np.ndarray, classes: int, sharpness: float, ridge: float) -> None:
        self._labels = labels
        self._targets = labels[:, None] == np.arange(classes)
        self._ridge = ridge
        self._kernel = kernel(points, points, sharpness)
        self.landmark_rows = np.arange(len(points))
        self.landmarks = points

    def cross_validate(self, used: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Does what `KernelRidge.cross_validate` does."""
        to_used = self._kernel[:, used].astype(np.float64)
        system = to_used[used] + np.diag(self._ridge / balanced_weights(self._labels[used]) + _JITTER)
        inverse = _inverse(system)
        solution = inverse @ self._targets[used]
        held_out = np.empty(self._targets.shape, np.float32)
        for fold in np.unique(folds):
            own = folds[used] == fold
            without = solution - inverse[:, own] @ np.linalg.solve(inverse[np.ix_(own, own)], solution[own])
            held_out[folds == fold] = to_used[folds == fold] @ without
        coefficients = np.zeros_like(held_out)
        coefficients[used] = solution
        return coefficients, held_out


def kernel(points: Any, landmarks: np.ndarray, sharpness: float) -> Any:
    """Computes a Gaussian of the distance between unit vectors [..., D] and [M, D], in NumPy or JAX."""
    return points.__array_namespace__().exp(sharpness * (points @ landmarks.T - 1))


def balanced_weights(labels: np.ndarray) -> np.ndarray:
    """Returns weights [N] with a mean of 1 and the same sum for every label."""
    _, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return counts.mean() / counts[inverse]


def _landmark_rows(labels: np.ndarray, most: int) -> np.ndarray:
    """Chooses rows at random, but so that the classes take turns. However few are taken, no class is left out."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[np.argsort(turns, kind="stable")][:most])


def _solve(gram: np.ndarray, moment: np.ndarray, barred: np.ndarray) -> np.ndarray:
    """Finds the best weights [M, C] among those that are orthogonal to the `barred` directions [K, M]."""
    if len(barred) == len(gram):
        return np.zeros_like(moment, np.float32)
    factor = scipy.linalg.cho_factor(gram)
    free = scipy.linalg.cho_solve(factor, moment)
    pulls = scipy.linalg.cho_solve(factor, barred.T)
    return (free - pulls @ np.linalg.solve(barred @ pulls, barred @ free)).astype(np.float32)


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix. LAPACK fills only one triangle."""
    if not matrix.size:
        return matrix
    upper, _ = scipy.linalg.lapack.dpotri(scipy.linalg.cholesky(matrix))
    return upper + np.triu(upper, 1).T


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]
