"""Turns encoded views into answers. Evaluation, prediction and timelines all ask one `Judge`."""

import dataclasses
from typing import NamedTuple

import numpy as np

from soar_jax.runtime.storage import Arrays
from soar_jax.scoring import rules
from soar_jax.scoring.anchored import AnchoredHead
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
    head: AnchoredHead | None  # the closed-form head, if the trained one does not answer alone
    evidence: str | None  # the evidence function, or None if the logits mean a softmax
    scorer: rules.Scorer
    calibration: Calibration

    def __call__(self, features: Arrays, are_windows: bool = False) -> Verdicts:
        """Judges videos, or single windows of a long one, by their features [N, views, ...]."""
        outputs = outputs_of(features, self.head)
        threshold = self.calibration.window_threshold if are_windows else self.calibration.threshold
        scores = np.asarray(self.scorer(outputs), np.float64)
        unknown = ~(scores <= threshold)  # a score that is not a number must not pass for known
        probabilities = rules.probabilities(outputs, self.evidence)
        return Verdicts(scores, unknown, rules.ranking(outputs, self.evidence), probabilities, threshold)


def outputs_of(features: Arrays, head: AnchoredHead | None) -> Outputs:
    """Turns the encoders' features [N, views, ...] into outputs with the logits that a model answers with."""
    # Video by video, so that memory stays small and no video's rounding depends on the others.
    videos = ({name: values[row] for name, values in features.items()} for row in range(len(features["logits"])))
    logits = np.stack([head(video) for video in videos]) if head else features["logits"]
    return Outputs.unnamed(**features | {"logits": logits})
