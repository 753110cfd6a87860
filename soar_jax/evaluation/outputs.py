"""What one backbone pass leaves of a set of videos. All scores, metrics and plots start from it."""

import dataclasses
import functools

import numpy as np


@dataclasses.dataclass(frozen=True)
class Outputs:
    ids: np.ndarray  # [N]
    labels: np.ndarray  # [N] class names, empty where there is none
    groups: np.ndarray  # [N], likewise
    logits: np.ndarray  # float32 [N, views, C]
    view_features: np.ndarray  # float16 [N, views, D]
    features: np.ndarray  # float32 [N, D]: the mean over the views
    scene_features: np.ndarray | None = None  # [N, D']

    @functools.cached_property
    def mean_logits(self) -> np.ndarray:
        return self.logits.mean(1, dtype=np.float64)


def unit_rows(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)


def kth_similarity(queries: np.ndarray, bank: np.ndarray, k: int) -> np.ndarray:
    """Each query's cosine similarity to its k-th nearest row of the bank, in bounded memory."""
    queries, bank = unit_rows(queries), unit_rows(bank)
    rows = max(2**24 // len(bank), 1)
    blocks = (queries[start : start + rows] @ bank.T for start in range(0, len(queries), rows))
    return np.concatenate(
        [block.max(1) if k == 1 else np.partition(block, -k, axis=1)[:, -k].copy() for block in blocks]
    )
