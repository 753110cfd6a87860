"""How much open-set performance depends on the scene (section 3 of the SOAR paper)."""

from typing import Any, NamedTuple

import numpy as np

from soar_jax.scoring.metrics import detection_metrics
from soar_jax.scoring.outputs import kth_similarity, product

_MOST_SUBSETS, _VIDEOS_PER_SUBSET = 20, 30
_FEWEST_FOR_A_TREND = 4  # subsets; a line through two or three fits by luck


class Placement(NamedTuple):
    """Where a set's videos lie between familiar and unfamiliar scenes."""

    subsets: list[np.ndarray]  # video numbers, from the most familiar scenes to the least
    distances: list[float]  # Eq. 1, for each subset
    halves: list[np.ndarray]  # the same division into two


def place(scenes: np.ndarray, labels: np.ndarray, training_scenes: np.ndarray) -> Placement | None:
    """Divides each class evenly by its videos' distance to the nearest training scene. None if there are too few."""
    seen = np.flatnonzero(~np.isnan(scenes[:, 0]))
    members = [seen[labels[seen] == label] for label in np.unique(labels[seen])]
    if not members or max(map(len, members)) < 2:
        return None
    bank = training_scenes[~np.isnan(training_scenes[:, 0])]
    distances = np.maximum(1 - kth_similarity(np.nan_to_num(scenes), bank, 1), 0)
    ranked = [videos[np.argsort(distances[videos], kind="stable")] for videos in members]

    def divide(parts: int) -> list[np.ndarray]:
        places = np.concatenate([(2 * np.arange(len(videos)) + 1) * parts // (2 * len(videos)) for videos in ranked])
        return [np.concatenate(ranked)[places == part] for part in range(parts)]

    # Every subset gets every class, and enough videos for an AUROC.
    subsets = divide(max(min(_MOST_SUBSETS, len(seen) // _VIDEOS_PER_SUBSET, *map(len, members)), 2))
    return Placement(subsets, [float(distances[subset].mean()) for subset in subsets], divide(2))


def scene_bias(known: np.ndarray, unknown: np.ndarray, known_at: Placement, unknown_at: Placement) -> dict[str, Any]:
    """Measures the paper's two scenarios, and the AUROC where both hold at once."""

    def auroc(known: np.ndarray, unknown: np.ndarray) -> float:
        return detection_metrics(known, unknown)["auroc"]

    return {
        "known_in_unfamiliar": _trend(known_at.distances, [auroc(known[part], unknown) for part in known_at.subsets]),
        "unknown_in_familiar": _trend(
            unknown_at.distances, [auroc(known, unknown[part]) for part in unknown_at.subsets]
        ),
        "conflict_auroc": auroc(known[known_at.halves[1]], unknown[unknown_at.halves[0]]),
    }


def cka(features: np.ndarray, scenes: np.ndarray) -> float | None:
    """Computes linear centred kernel alignment, from 0 to 1. Returns None if either side is constant."""
    seen = ~np.isnan(scenes[:, 0])
    if seen.sum() < 2:
        return None
    x, y = (values[seen] - values[seen].mean(0, dtype=np.float64).astype(values.dtype) for values in (features, scenes))
    xy, xx, yy = (np.linalg.norm(product(a.T, b).astype(np.float64)) for a, b in ((x, y), (x, x), (y, y)))
    return float(min(xy**2 / (xx * yy), 1)) if xx * yy > 0 else None


def _trend(distances: list[float], aurocs: list[float]) -> dict[str, Any]:
    places = len(np.unique(np.round(distances, 6)))
    has_slope = len(aurocs) >= _FEWEST_FOR_A_TREND and places > 1
    has_correlation = has_slope and places > 2 and np.ptp(aurocs) > 1e-12
    return {
        "distances": distances,
        "aurocs": aurocs,
        "variance": float(np.var(aurocs)),
        "slope": float(np.polyfit(distances, aurocs, 1)[0]) if has_slope else None,
        "correlation": float(np.corrcoef(distances, aurocs)[0, 1]) if has_correlation else None,
    }
