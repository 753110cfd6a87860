"""Turns encoded views into answers. Evaluation, prediction and timelines all ask one `Judge`."""

import dataclasses
from typing import NamedTuple

import numpy as np

from soar_jax.runtime.storage import Arrays
from soar_jax.scoring import rules
from soar_jax.scoring.anchored import Fusion
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.threshold import Calibration


class Verdicts(NamedTuple):
    """A judge's answers for N videos."""

    scores: np.ndarray  # [N]
    unknown: np.ndarray  # bool [N]
    ranking: np.ndarray  # [N, C]: class numbers, best first
    probabilities: np.ndarray  # [N, C]
    threshold: float


@dataclasses.dataclass(frozen=True)
class Judge:
    """All that stands between the encoders' features and an answer."""

    classes: list[str]
    fusion: Fusion | None  # the closed-form head on the anchor's features, if the method has one
    evidence: str | None  # the evidence function, or None if the logits mean a softmax
    scorer: rules.Scorer
    calibration: Calibration

    def __call__(self, features: Arrays, are_windows: bool = False) -> Verdicts:
        """Judges videos, or single windows of a long one, by their features [N, views, ...]."""
        outputs = Outputs.unnamed(logits_of(features, self.fusion), features["view_features"])
        return self.decide(outputs, are_windows)

    def decide(self, outputs: Outputs, are_windows: bool = False) -> Verdicts:
        """Does the same from outputs whose logits are final."""
        threshold = self.calibration.window_threshold if are_windows else self.calibration.threshold
        scores = np.asarray(self.scorer(outputs), np.float64)
        unknown = ~(scores <= threshold)  # a score that is not a number must not pass for known
        probabilities = rules.probabilities(outputs, self.evidence)
        return Verdicts(scores, unknown, rules.ranking(outputs, self.evidence), probabilities, threshold)


def logits_of(features: Arrays, fusion: Fusion | None) -> np.ndarray:
    """Returns the logits [N, views, C] that a model answers with."""
    if fusion is None:
        return features["logits"]
    # Video by video, so that memory stays small and no video's rounding depends on the others.
    return np.stack([fusion(*video) for video in zip(features["logits"], features["anchor_features"], strict=True)])
