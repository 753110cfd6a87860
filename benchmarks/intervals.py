"""How often the 95% intervals cover the truth, in a seeded simulation with few to many videos and groups.

python benchmarks/intervals.py [TRIALS]
"""

import itertools
import sys
from typing import NamedTuple

import numpy as np
import scipy.stats
from tabulate import tabulate

from soar_jax.scoring.intervals import accuracy_interval, auroc_interval

SIZES = [(videos, groups) for videos in (4, 10, 30, 200) for groups in (1, 2, 3, 5, 10, 20) if groups <= videos]
TRUTHS = (0.5, 0.8, 0.97)
LIKENESSES = (0.0, 0.3, 0.9)  # the share of a score's variance that a group's videos have in common


class Cell(NamedTuple):
    videos: int
    groups: int
    truth: float
    likeness: float


def draw(cell: Cell, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draws standard normal scores, and their groups, which have uneven sizes."""
    extra = rng.choice(cell.groups, cell.videos - cell.groups, p=rng.dirichlet(np.full(cell.groups, 3)))
    members = np.r_[np.arange(cell.groups), extra]
    common, own = rng.standard_normal(cell.groups)[members], rng.standard_normal(cell.videos)
    return np.sqrt(cell.likeness) * common + np.sqrt(1 - cell.likeness) * own, members.astype(str)


def coverage(cell: Cell, trials: int) -> np.ndarray:
    """Returns the shares of the accuracy's and of the AUROC's intervals that hold the truth, then their mean widths."""
    rng, level = np.random.default_rng([cell.videos, cell.groups]), scipy.stats.norm.ppf(cell.truth)
    intervals = np.empty((trials, 2, 2))
    for trial in range(trials):
        (known, known_groups), (unknown, unknown_groups) = draw(cell, rng), draw(cell, rng)
        spread = 1 + trial % 2  # unknown videos often vary more
        unknown = spread * unknown + level * np.hypot(1, spread)
        intervals[trial, 0] = accuracy_interval(known < level, known_groups)
        intervals[trial, 1] = auroc_interval(known, unknown, known_groups, unknown_groups)
    low, high = intervals[..., 0], intervals[..., 1]
    return np.r_[((low <= cell.truth) & (cell.truth <= high)).mean(0), (high - low).mean(0)]


def main(trials: int) -> None:
    rows = []
    for size in SIZES:
        found = np.array([coverage(Cell(*size, *case), trials) for case in itertools.product(TRUTHS, LIKENESSES)])
        rows.append([*size, *found[:, :2].min(0), *found[:, 2:].mean(0)])
    headings = ["Videos", "Groups", "Least coverage: accuracy", "AUROC", "Mean width: accuracy", "AUROC"]
    print(tabulate(rows, headings, "github", floatfmt=".3f"))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
