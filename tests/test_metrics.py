import numpy as np
import pytest
import scipy.stats
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from soar_jax import SoarError, detection_metrics
from soar_jax.scoring import metrics
from soar_jax.scoring.metrics import aupr_at_ratio
from soar_jax.scoring.openness import open_macro_f1, training_thresholds

tied_scores = st.lists(st.integers(0, 12), min_size=1, max_size=40).map(np.array)


@given(tied_scores, tied_scores)
def test_detection_metrics_equal_their_definitions(known, unknown):
    rates = [(np.mean(known > threshold), np.mean(unknown > threshold)) for threshold in range(-1, 13)]
    precisions = [np.sum(unknown >= score) / np.sum(np.r_[known, unknown] >= score) for score in unknown]
    assert detection_metrics(known, unknown) == pytest.approx(
        {
            "auroc": np.mean(np.sign(unknown[:, None] - known) + 1) / 2,
            "fpr95": min(false for false, true in rates if true >= 0.95),
            "tpr10": max(true for false, true in rates if false <= 0.1),
            "aupr": np.mean(precisions),
        }
    )


def test_unknown_is_the_positive_class():
    # With known as the positive class, FPR95 would be 0.1 here, and the average precision below would be 0.9.
    assert detection_metrics(np.arange(1, 21), [0] + [30] * 9)["fpr95"] == 1
    assert detection_metrics(np.ones(90), np.ones(10)) == pytest.approx(
        {"auroc": 0.5, "fpr95": 1, "tpr10": 0, "aupr": 0.1}
    )


@pytest.mark.parametrize("unknown", [[], [np.nan], [[1.0, 2.0]]])
def test_unusable_scores_are_refused(unknown):
    with pytest.raises(SoarError, match="unknown_scores"):
        detection_metrics([0.5], unknown)


@pytest.mark.parametrize(
    ("name", "expected", "open_f1"),
    [
        ("hmdb51", [78.537, 91.911, 68.431, 71.819], (86.80, 0.20)),
        ("mit", [86.036, 87.682, 79.302, 98.083], (71.46, 0.33)),
    ],
)
def test_published_scores_give_the_published_metrics(shared, name, expected, open_f1, record_property):
    saved = np.load(shared / "data" / "scores" / f"dear_tsm_{name}.npz")
    found = detection_metrics(saved["ind_unctt"], saved["ood_unctt"])
    assert [100 * value for value in found.values()] == pytest.approx(expected, abs=1e-3)
    known, unknown = (np.where(saved[f"{kind}_unctt"] > 0.005, 101, saved[f"{kind}_pred"]) for kind in ("ind", "ood"))
    f1 = open_macro_f1(saved["ind_label"], known, saved["ood_label"], unknown, 101)
    record_property("open F1", str(f1[:2]))
    assert 100 * f1.mean == pytest.approx(open_f1[0], abs=0.1) and 100 * f1.spread == pytest.approx(
        open_f1[1], abs=0.05
    )


@given(st.integers(0, 1000))
def test_open_f1_equals_scikit_learn_at_each_openness(seed):
    rng = np.random.default_rng(seed)
    labels, answers = rng.integers(4, size=20), rng.choice([0, 1, 2, 5], 20)  # class 4 never occurs
    # Three unknown classes that are answered alike, so that it does not matter which are drawn.
    unknown_answers = rng.choice([0, 3, 5], 6)
    found = open_macro_f1(labels, answers, np.repeat(["a", "b", "c"], 6), np.tile(unknown_answers, 3), 5)
    expected = [
        sk.f1_score(np.r_[labels, [5] * 6 * n], np.r_[answers, np.tile(unknown_answers, n)], average="macro")
        for n in (1, 2, 3)
    ]
    openness = 1 - np.sqrt(10 / np.array([11, 12, 13]))
    np.testing.assert_allclose([found.openness, found.f1], [openness, expected])
    assert found[:2] == pytest.approx((openness @ expected / openness.sum(), 0))


def test_open_f1_draws_are_seeded_and_end_with_the_whole_set():
    labels, unknown_answers = np.array([0, 1, 1]), np.array([0, 0, 2, 1, 2, 2])
    first, second = (open_macro_f1(labels, labels, np.arange(6) // 2, unknown_answers, 2) for _ in range(2))
    assert first.mean == second.mean and first.spread > 0
    assert first.f1[-1] == pytest.approx(
        sk.f1_score(np.r_[labels, [2] * 6], np.r_[labels, unknown_answers], average="macro")
    )
    assert training_thresholds(np.arange(100.0)) == {"train_95": 94, "train_max": 99}


@given(tied_scores, tied_scores, st.integers(0, 99))
def test_oscr_is_the_area_under_its_curve(known, unknown, seed):
    right = np.random.default_rng(seed).random(len(known)) < 0.6
    curve = [(np.mean(unknown <= t), np.mean((known <= t) & right)) for t in range(-1, 13)]
    assert metrics.oscr(known, right, unknown) == pytest.approx(sk.auc(*np.transpose(curve)))


def test_calibration_error_and_divergence_by_hand():
    confidence, right = np.array([1.0, 0.96, 0.5, 0.5]), np.array([True, False, True, True])
    assert metrics.calibration_error(confidence, right) == pytest.approx(0.5 * 0.48 + 0.5 * 0.5)
    p, q = np.array([3.5, 0.5]), np.array([1.5, 1.5])
    expected = scipy.stats.entropy(p, q) + scipy.stats.entropy(q, p)
    assert metrics.symmetric_kl(np.array([0, 1, 2.0]), np.array([3, 10.0]), bins=2) == pytest.approx(expected)
    assert metrics.symmetric_kl(np.ones(3), np.ones(90)) == 0


def test_aupr_at_one_to_five_is_that_of_a_set_with_that_ratio():
    rng = np.random.default_rng(0)
    known, unknown = rng.normal(0, 1, 200), rng.normal(1, 1, 40)
    expected = sklearn.metrics.average_precision_score(np.arange(240) >= 200, np.r_[known, unknown])
    assert aupr_at_ratio(known, np.tile(unknown, 7), 5) == pytest.approx(expected)
    assert aupr_at_ratio(np.tile(known, 3), unknown, 5) == pytest.approx(expected)
