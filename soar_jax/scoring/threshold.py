"""The threshold above which a video is called unknown, and what it does to the test videos."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.rules import Scorer


class Calibration(NamedTuple):
    """A threshold, and how it was set."""

    score: str
    threshold: float
    window_threshold: float  # for a window of a long video, which is one clip alone and may be partly off its action
    rejection: float  # the share of known videos that it should reject
    videos: int
    source: str  # "held_out", "cross_validation", "calibration" or "test"

    @property
    def independent(self) -> bool:
        """Tells whether the test videos had no part in it."""
        return self.source != "test"

    def describe(self) -> str:
        """Says what the threshold is, and what to expect of it."""
        kind = {
            "held_out": "held-out",
            "cross_validation": "cross-validated",
            "calibration": "calibration",
            "test": "test",
        }[self.source]
        text = (
            f"A video is unknown if its score, {self.score}, is above {self.threshold:.4g}. That is set on "
            f"{self.videos} {kind} videos, to reject {100 * self.rejection:g}% of known ones."
        )
        if (needed := math.ceil(1 / self.rejection) - 1) > self.videos:
            expected = 1 / (self.videos + 1)
            text += f" That rate needs at least {needed} videos; with {self.videos}, expect about {expected:.0%}."
        return text


def conformal_threshold(scores: np.ndarray, rejection: float) -> float:
    """Returns the value that a new video like those behind `scores` exceeds with a chance of at most `rejection`.

    With too few scores for that promise, it is the largest.
    """
    rank = math.ceil((len(scores) + 1) * (1 - Fraction(str(rejection))))
    return float(np.sort(scores)[min(rank, len(scores)) - 1])


def calibrate(videos: Outputs, source: str, score: str, scorer: Scorer, rejection: float, crops: int) -> Calibration:
    """Sets the thresholds for whole videos and for single windows on some known videos."""
    whole, windows = (np.asarray(scorer(each), np.float64) for each in (videos, videos.windows(crops)))
    thresholds = (conformal_threshold(scores, rejection) for scores in (whole, windows))
    return Calibration(score, next(thresholds), next(thresholds), rejection, len(whole), source)


def by_class(rejected: np.ndarray, answers: np.ndarray, truths: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """Counts each class's test videos, the share named rightly, and the share called unknown."""
    return {
        classes[number]: {
            "videos": int((ours := truths == number).sum()),
            "recall": float((answers[ours] == number).mean()),
            "rejected": float(rejected[ours].mean()),
        }
        for number in np.unique(truths)
    }
