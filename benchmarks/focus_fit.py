"""Times the fit of the method `focus`, with its cross-validation, on generated features.

python benchmarks/focus_fit.py [VIDEOS [CLASSES]]
"""

import resource
import sys
import time

import numpy as np

from soar_jax.data.motion.flow import PARTS, WIDTH, mirrored
from soar_jax.scoring.focus import Rows, fit_focus

_APPEARANCE = (3, 1024)
_NOISE = 3
_GROUP_SIZE = 5
_TWINS = 100


def features_around_centres(labels: np.ndarray, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Draws noisy copies [N, *shape] of a centre for each class, in float16 as a run stores them."""
    features = np.empty((len(labels), *shape), np.float16)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        features[rows] = rng.standard_normal(shape) + _NOISE * rng.standard_normal((len(rows), *shape), np.float32)
    return features


def main(videos: int = 100_000, classes: int = 400) -> None:
    """Prints the time, the peak memory and the cross-validated accuracy."""
    rng = np.random.default_rng(0)
    groups = np.arange(videos) // _GROUP_SIZE
    labels = groups % classes
    appearance, flow = (features_around_centres(labels, shape, rng) for shape in (_APPEARANCE, (PARTS, WIDTH)))
    rows = Rows(appearance, flow, np.zeros(videos, bool), labels, groups, np.zeros(videos, bool), np.ones(videos, bool))
    start = time.perf_counter()
    _, held_out = fit_focus(rows, classes, appearance[:_TWINS], mirrored)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    accuracy = np.mean(held_out["logits"][:, 0].argmax(1) == labels)
    print(f"{videos} videos of {classes} classes: {seconds:.0f} s, {peak:.1f} GB, accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
