import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from soar_jax import SoarError, detection_metrics
from soar_jax.config import default_config
from soar_jax.evaluation.scores import decide

tied_scores = st.lists(st.integers(0, 12), min_size=1, max_size=40).map(np.array)


@given(tied_scores, tied_scores)
def test_metrics_equal_their_definitions(known, unknown):
    points = [(0.0, 0.0)] + [(np.mean(known >= t), np.mean(unknown >= t)) for t in range(12, -1, -1)]
    assert detection_metrics(known, unknown) == pytest.approx(
        {
            "auroc": np.mean(np.sign(unknown[:, None] - known) + 1) / 2,
            "fpr95": min(fpr for fpr, tpr in points if tpr >= 0.95),
            "tpr10": max(tpr for fpr, tpr in points if fpr <= 0.1),
            "aupr": np.mean([np.sum(unknown >= s) / (np.sum(unknown >= s) + np.sum(known >= s)) for s in unknown]),
        }
    )


def test_unknown_is_the_positive_class():
    # With known as the positive class, FPR95 would be 0.1 here, and the average precision below 0.9.
    assert detection_metrics(np.arange(1, 21), [0] + [30] * 9)["fpr95"] == 1
    assert detection_metrics(np.ones(90), np.ones(10))["aupr"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("name", "expected"), [("hmdb51", [78.537, 91.911, 68.431, 71.819]), ("mit", [86.036, 87.682, 79.302, 98.083])]
)
def test_published_scores_give_the_published_metrics(shared, name, expected):
    scores = np.load(shared / "data" / "scores" / f"dear_tsm_{name}.npz")
    metrics = detection_metrics(scores["ind_unctt"], scores["ood_unctt"])
    assert [100 * value for value in metrics.values()] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("unknown", [[], [np.nan], [[1.0, 2.0]]])
def test_unusable_scores_are_refused(unknown):
    with pytest.raises(SoarError, match="unknown_scores"):
        detection_metrics([0.5], unknown)


@pytest.mark.parametrize(
    ("method", "confident"), [("soar", 2 / (np.exp(3) + 3)), ("softmax", 1 - (1 / (1 + np.exp(-6)) + 0.5) / 2)]
)
def test_views_are_combined_and_flat_logits_score_as_more_unknown(method, confident):
    config = default_config()
    config.method = method
    decisions = decide(np.array([[[0, 6], [0, 0]], [[-1, -1], [-1, -1]]], np.float32), config)
    assert decisions.classes[0] == 1
    assert decisions.scores[0] == pytest.approx(confident, rel=1e-5)
    assert decisions.scores[1] > decisions.scores[0]
