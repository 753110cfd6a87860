"""What the first release stored opens, and answers as it did then."""

import json
import shutil

import numpy as np
import pytest
from commands import soar
from PIL import Image
from runs import metrics_of
from videos import rgb_frames

import soar_jax
from soar_jax.sources.listing import read_source


@pytest.fixture
def released(shared, tmp_path):
    return shutil.copytree(shared / "released", tmp_path / "released")


def assert_answers_as_recorded(model, shared):
    for line in (shared / "released" / "answers.jsonl").read_text().splitlines():
        recorded = json.loads(line)
        found = soar_jax.load(model).predict(shared / "data" / recorded["path"])
        assert (found.label, found.unknown) == (recorded["label"], recorded["unknown"])
        assert (found.score, found.threshold) == pytest.approx((recorded["score"], recorded["threshold"]), rel=2e-3)
        assert found.top == pytest.approx(recorded["top"], rel=2e-3)


@pytest.mark.parametrize("name", ["run", "run/model", "export"])
def test_its_models_answer_as_recorded(released, shared, name):
    assert_answers_as_recorded(released / name, shared)


def test_its_run_is_compared_evaluated_and_exported(released, shared, tmp_path, no_more_reports):
    run, recorded = released / "run", metrics_of(released / "run")
    assert "94.8" in soar("compare", run, f"--out={tmp_path / 'comparison'}")[1]
    # Its saved outputs stand in for the training videos, which need not be there.
    status, output = soar("evaluate", "--workdir", run, **{"data.train": "gone"})
    assert status == 0, output
    found = metrics_of(run)
    assert (found["accuracy"], found["videos"], found["overlap"]) == (1, recorded["videos"], [])
    for score in ("uncertainty", "mahalanobis", "knn"):
        aurocs = [metrics["unknown"]["unknown"][score]["auroc"] for metrics in (found, recorded)]
        assert aurocs[0] == pytest.approx(aurocs[1], abs=2e-3), score
    assert soar("export", "--workdir", run, "--out", tmp_path / "again")[0] == 0
    assert_answers_as_recorded(tmp_path / "again", shared)


def test_its_pack_has_the_frames_of_its_source(released, shared):
    packed = read_source(f"tfds:{released / 'pack'}", "train")
    originals = read_source(str(shared / "data" / "faults" / "twice"), "train")
    assert [(video.id, video.label) for video in packed] == [(video.id, video.label) for video in originals]
    for before, after in zip(originals, packed, strict=True):
        ours, theirs = (
            [Image.fromarray(f).resize((80, 60)) for f in rgb_frames(v, [0, 7, 30])] for v in (after, before)
        )
        assert np.abs(np.array(ours, int) - np.array(theirs)).mean() < 3
