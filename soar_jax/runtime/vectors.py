"""Arithmetic on feature vectors."""

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scales vectors [..., D] to length 1, and leaves those of length 0."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)
