"""Turns encoded views into answers. Evaluation, prediction and timelines all ask one `Judge`."""

import dataclasses
from typing import NamedTuple

import numpy as np

from soar_jax.runtime.storage import Arrays
from soar_jax.scoring import rules
from soar_jax.scoring.anchored import AnchoredHead
from soar_jax.scoring.focus import FocusHead
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.threshold import Calibration

Head = AnchoredHead | FocusHead
_VIDEOS_AT_ONCE = 256
_KEPT_SCORES = 1000


class Verdicts(NamedTuple):
    """A judge's answers for N videos."""

    scores: np.ndarray  # [N]
    unknown: np.ndarray  # bool [N]
    idle: np.ndarray  # bool [N]: nothing happens, which is unknown too
    stranger: np.ndarray | None  # [N]: the share of known videos with a higher score
    ranking: np.ndarray  # [N, C]: class numbers, best first
    probabilities: np.ndarray  # [N, C]
    threshold: float


@dataclasses.dataclass(frozen=True)
class Judge:
    """All that stands between the encoders' features and an answer."""

    classes: list[str]
    head: Head | None  # the closed-form head, if the trained one does not answer alone
    evidence: str | None  # the evidence function, or None if the logits mean a softmax
    scorer: rules.Scorer
    calibration: Calibration
    known_scores: np.ndarray | None = None  # from `kept_scores`; a model of format 1 has none

    def __call__(self, features: Arrays, are_windows: bool = False) -> Verdicts:
        """Judges videos, or single windows of a long one, by their features [N, views, ...]."""
        outputs = outputs_of(features, self.head)
        threshold = self.calibration.window_threshold if are_windows else self.calibration.threshold
        scores = np.asarray(self.scorer(outputs), np.float64)
        unknown = ~(scores <= threshold)  # a score that is not a number must not pass for known
        is_still = features["is_still"].all(1) if "is_still" in features else np.zeros(len(scores), bool)
        ranking = rules.ranking(outputs, self.evidence)
        if isinstance(self.head, FocusHead):
            unknown |= is_still & ~self.head.motionless[ranking[:, 0]]
        known = self.known_scores
        stranger = None if known is None else 1 - np.searchsorted(known, scores, "right") / len(known)
        probabilities = rules.probabilities(outputs, self.evidence)
        return Verdicts(scores, unknown, is_still & unknown, stranger, ranking, probabilities, threshold)


def kept_scores(scores: np.ndarray) -> np.ndarray:
    """Sorts the scores that set a threshold, and thins them out evenly if they are many."""
    places = np.linspace(0, len(scores) - 1, min(len(scores), _KEPT_SCORES))
    return np.sort(np.asarray(scores, np.float64))[places.round().astype(int)]


def outputs_of(features: Arrays, head: Head | None) -> Outputs:
    """Turns the encoders' features [N, views, ...] into outputs with the logits that a model answers with."""
    if head is None or "support" in features:  # cross-validation brings the answers of heads that had not seen them
        return Outputs.unnamed(**features)
    starts = range(0, len(next(iter(features.values()))), _VIDEOS_AT_ONCE)
    parts = [
        head.complete({name: x[start : start + _VIDEOS_AT_ONCE] for name, x in features.items()}) for start in starts
    ]
    return Outputs.unnamed(**features | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
