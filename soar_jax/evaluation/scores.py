"""From per-view logits [videos, views, C] to a class and a score for each video."""

from typing import NamedTuple

import numpy as np
import scipy.special
from ml_collections import ConfigDict

from soar_jax.config import is_evidential
from soar_jax.losses.evidential import dirichlet, uncertainty


class Decisions(NamedTuple):
    classes: np.ndarray  # [videos]
    score_name: str
    scores: np.ndarray  # [videos], higher for more unknown


def decide(logits: np.ndarray, config: ConfigDict) -> Decisions:
    """As in DEAR and SOAR, an evidential head averages its views' logits, and a softmax head their probabilities."""
    if is_evidential(config):
        mean = logits.mean(1)
        return Decisions(
            mean.argmax(-1), "uncertainty", np.asarray(uncertainty(dirichlet(mean, config.model.evidence)))
        )
    probabilities = scipy.special.softmax(logits.astype(np.float64), axis=-1).mean(1)
    return Decisions(probabilities.argmax(-1), "max_probability", 1 - probabilities.max(-1))
