"""Scores the events that were found in recordings against the true ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

LEAST_OVERLAP = 0.3  # intersection over union: people mark an action's lead-in, in which nothing moves yet


class Span(NamedTuple):
    """An event, in seconds."""

    start: float
    end: float
    label: str | None  # a known class, or None for an unknown action


class Comparison(NamedTuple):
    """One recording's true events, and those that a model found."""

    name: str
    seconds: float
    true: list[Span]
    found: list[Span]

    def right(self) -> np.ndarray:
        """Tells for each found event [F] whether it is a true one. A true event counts once, for its best match."""
        overlaps = _overlaps(self.found, self.true)
        is_right = np.zeros(len(self.found), bool)
        is_taken = np.zeros(len(self.true), bool)
        pairs = np.argwhere(overlaps >= LEAST_OVERLAP).tolist()
        for found, true in sorted(pairs, key=lambda pair: -overlaps[tuple(pair)]):
            if self.found[found].label == self.true[true].label and not (is_right[found] or is_taken[true]):
                is_right[found] = is_taken[true] = True
        return is_right


def event_metrics(recordings: Sequence[Comparison]) -> dict[str, Any]:
    """Returns `events` in metrics.json. Precision, recall and F1 count named events. A share of nothing is None."""
    named = right = in_idle_time = caught = 0
    for recording in recordings:
        is_named = np.array([span.label is not None for span in recording.found], bool)
        is_right = recording.right()
        named += int(is_named.sum())
        right += int((is_right & is_named).sum())
        caught += int((is_right & ~is_named).sum())
        in_idle_time += int((is_named & ~_overlaps(recording.found, recording.true).any(1)).sum())
    labels = [span.label for recording in recordings for span in recording.true]
    unknown = labels.count(None)
    known = len(labels) - unknown
    seconds = sum(recording.seconds for recording in recordings)
    return {
        "precision": _share(right, named),
        "recall": _share(right, known),
        "f1": _share(2 * right, named + known),
        "false_per_hour": _share(3600 * (named - right), seconds),
        "unknown_caught": _share(caught, unknown),
        "named_in_idle_time": in_idle_time,
        "counts": {"known": known, "unknown": unknown, "named": named, "right": right},
        "recordings": len(recordings),
        "seconds": seconds,
        "least_overlap": LEAST_OVERLAP,
    }


def _overlaps(rows: Sequence[Span], columns: Sequence[Span]) -> np.ndarray:
    """The intersection over the union of each pair, [rows, columns]."""
    first, second = (np.array([span[:2] for span in spans], float).reshape(-1, 2) for spans in (rows, columns))
    shared = np.minimum(first[:, 1:], second[:, 1]) - np.maximum(first[:, :1], second[:, 0])
    hull = np.maximum(first[:, 1:], second[:, 1]) - np.minimum(first[:, :1], second[:, 0])
    return shared.clip(0) / np.maximum(hull, 1e-9)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
