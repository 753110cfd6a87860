"""What one backbone pass leaves of a set of videos. All scores, metrics and plots start from it."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax


@dataclasses.dataclass(frozen=True)
class Outputs:
    """The logits and features of N videos."""

    ids: np.ndarray  # [N]
    labels: np.ndarray  # [N] class names, empty where there is none
    groups: np.ndarray  # [N], likewise
    logits: np.ndarray  # float32 [N, views, C]
    view_features: np.ndarray  # float16 [N, views, D]
    features: np.ndarray  # float32 [N, D]: the mean over the views
    scene_features: np.ndarray | None = None  # [N, D']
    encoded: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # [N, views, ...], from frozen encoders

    @classmethod
    def unnamed(cls, logits: np.ndarray, view_features: np.ndarray, **encoded: np.ndarray) -> "Outputs":
        """Makes the outputs of videos that have no ids, classes or groups."""
        blank = np.full(len(logits), "")
        return cls(blank, blank, blank, logits, view_features, view_features.mean(1, dtype=np.float32), None, encoded)

    def windows(self, crops: int) -> "Outputs":
        """Makes each clip of each video, with its `crops` views, a video of its own."""
        arrays = {"logits": self.logits, "view_features": self.view_features, **self.encoded}
        return self.unnamed(**{name: x.reshape(-1, crops, *x.shape[2:]) for name, x in arrays.items()})

    @functools.cached_property
    def mean_logits(self) -> np.ndarray:
        """Averages the logits over the views, [N, C]."""
        return self.logits.mean(1, dtype=np.float64)

    @functools.cached_property
    def mean_softmax(self) -> np.ndarray:
        """Averages the softmax over the views, [N, C]."""
        return np.mean([softmax(view.astype(np.float64), axis=-1) for view in self.logits.swapaxes(0, 1)], axis=0)


def product(a: jax.typing.ArrayLike, b: jax.typing.ArrayLike) -> np.ndarray:
    """Computes a large float32 matrix product, on the accelerator if there is one."""
    return np.asarray(jnp.matmul(a, b, precision="highest"))


def unit_rows(x: np.ndarray) -> np.ndarray:
    """Scales each row to a length of 1."""
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)


def kth_similarity(queries: np.ndarray, bank: np.ndarray, k: int) -> np.ndarray:
    """Computes each query's cosine similarity to its k-th nearest row of the bank, in bounded memory."""
    queries = unit_rows(queries)
    columns = jnp.asarray(unit_rows(bank).T)
    rows = max(2**24 // len(bank), 1)
    blocks = (product(queries[start : start + rows], columns) for start in range(0, len(queries), rows))
    return np.concatenate(
        [block.max(1) if k == 1 else np.partition(block, -k, axis=1)[:, -k].copy() for block in blocks]
    )
