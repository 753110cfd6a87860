import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from soar_jax.scoring.intervals import accuracy_interval, auroc_interval, detection_intervals

SIMULATION = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "intervals.py"))


@pytest.mark.parametrize(("right", "videos"), [(3, 3), (0, 3), (11, 18), (170, 200)])
def test_without_groups_the_interval_is_clopper_and_pearsons(right, videos):
    expected = scipy.stats.binomtest(right, videos).proportion_ci()
    assert accuracy_interval(np.arange(videos) < right, np.full(videos, "")) == pytest.approx(list(expected))


def test_few_groups_widen_it_and_copies_do_not_narrow_it():
    low, high = accuracy_interval(np.arange(18) < 11, (np.arange(18) % 3).astype(str))
    assert low < 0.39 and high > 0.8  # Wilson's for 18 independent videos
    right, groups = np.arange(80) < 50, np.arange(80).astype(str)
    assert accuracy_interval(right.repeat(5), groups.repeat(5)) == pytest.approx(accuracy_interval(right, groups))


def test_with_many_videos_the_aurocs_interval_nears_the_bootstraps():
    rng = np.random.default_rng(0)
    known, unknown, alone = rng.normal(0, 1, 150), rng.normal(1, 1, 150), np.full(150, "")

    def auroc(known, unknown, axis):
        return scipy.stats.mannwhitneyu(unknown, known, axis=axis).statistic / 150**2

    expected = scipy.stats.bootstrap((known, unknown), auroc, n_resamples=1000, method="percentile", rng=rng)
    assert auroc_interval(known, unknown, alone, alone) == pytest.approx(list(expected.confidence_interval), abs=0.015)


@pytest.mark.parametrize("size", SIMULATION["SIZES"], ids=str)
def test_intervals_cover_the_truth_in_every_cell(size):
    for case in itertools.product((0.5, 0.97), (0.0, 0.9)):
        assert SIMULATION["coverage"](SIMULATION["Cell"](*size, *case), trials=100)[:2].min() >= 0.9, case


@pytest.mark.parametrize("videos", [5, 40, 300])
def test_the_intervals_at_a_fixed_rate_cover_the_truth_too(videos):
    rng, alone, normal = np.random.default_rng(0), np.full(videos, ""), scipy.stats.norm
    truths = {"tpr10": normal.sf(normal.isf(0.1) - 2), "fpr95": normal.sf(2 + normal.ppf(0.05))}
    found = [detection_intervals(*rng.normal([[0], [2]], 1, (2, videos)), alone, alone) for _ in range(60)]
    for name, truth in truths.items():
        low, high = np.transpose([each[name] for each in found])
        assert np.mean((low <= truth) & (truth <= high)) >= 0.9 and (videos < 300 or np.mean(high - low) < 0.3)
