"""Training and measuring from Python, and measuring and calibrating an export."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import soar
from recordings import CLASSES, RATE, with_rests, write_at_rate
from runs import metrics_of

import soar_jax
from soar_jax import SoarError
from soar_jax.config.settings import SETTINGS
from soar_jax.scoring.threshold import conformal_threshold

pytestmark = pytest.mark.usefixtures("no_more_reports")


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    """New clips of the studio's classes, and of another action."""
    root = tmp_path_factory.mktemp("camera")
    for action in [*CLASSES, "circle"]:
        for seed in range(30, 33):
            folder = root / ("other" if action == "circle" else f"known/{action}")
            write_at_rate(folder / f"{seed}.mp4", with_rests(action, [seed, len(action)], 3, 3))
    return root


@pytest.fixture
def export(studio, tmp_path):
    assert soar("export", "--workdir", studio / "run", "--out", tmp_path / "export")[0] == 0
    return tmp_path / "export"


def scores_of(model, videos):
    return np.array([answer.score for answer in model.predict_all(videos)])


def test_a_list_gives_the_model_that_its_folder_gives(studio, studio_model, camera, tmp_path):
    files = sorted((studio / "clips").rglob("*.mp4"))
    pairs = [(path.read_bytes() if number % 2 else path, path.parent.name) for number, path in enumerate(files)]
    settings = {"focus.weights": studio / "encoder", "test.scene_bias": False}
    model = soar_jax.train(pairs, tmp_path / "run", settings=settings)
    np.testing.assert_allclose(scores_of(model, camera / "known"), scores_of(studio_model, camera / "known"), atol=0.05)

    arrays = [(with_rests("circle", seed, 3, 3)[:, :95], "round, and round") for seed in range(3)]
    model = soar_jax.train(pairs + arrays, tmp_path / "run", settings=settings, fps=RATE)
    assert {answer.label for answer in model.predict_all(camera / "other")} == {"round, and round"}
    known = [(path, path.parent.name) for path in (camera / "known").rglob("*.mp4")]
    metrics = soar_jax.evaluate(model, known, unknown=[with_rests("stand", 0)])
    assert metrics == metrics_of(tmp_path / "run") and (metrics["accuracy"], metrics["videos"]["test"]) == (1, 9)
    assert metrics["rejected"]["unknown/unknown"] == 1


@pytest.mark.parametrize(
    ("videos", "message"),
    [
        ([], "train lists no videos"),
        ([("a.mp4", "run"), (3, "sit")], r"train\[1\] must be a video"),
        (["a.mp4"], "have no class"),
        ([(np.zeros((4, 8, 8)), "run")], "must be uint8 RGB"),
        (None, "data.train"),
    ],
)
def test_faulty_videos_raise_an_error_and_leave_no_run(videos, message, tmp_path):
    with pytest.raises(SoarError, match=message):
        soar_jax.train(videos, tmp_path)
    assert not (tmp_path / "run.json").exists()


def test_bytes_get_their_files_answer_and_features_tell_classes_apart(studio_model, camera):
    files = sorted((camera / "known").rglob("*.mp4"))
    assert studio_model.predict(files[0].read_bytes()) == studio_model.predict(files[0])
    with pytest.raises(SoarError, match="not a video"):
        studio_model.predict(b"text")
    likeness = (features := studio_model.features(files)) @ features.T
    np.testing.assert_allclose(likeness.diagonal(), 1, atol=1e-5)
    assert (np.argsort(likeness)[:, -2] // 3 == np.arange(9) // 3).all()


def test_an_export_is_measured_as_its_run_is(studio, export, camera, tmp_path):
    run = shutil.copytree(studio / "run", tmp_path / "run")
    expected = soar_jax.evaluate(run, camera / "known", unknown=camera / "other")
    found = soar_jax.evaluate(export, camera / "known", unknown=camera / "other", recordings=studio / "truth.csv")
    assert found == metrics_of(export / "evaluation")
    assert all(found[key] == expected[key] for key in ("accuracy", "rejected", "classes", "intervals", "events"))
    assert "An exported model of 3 classes" in (export / "evaluation" / "report.html").read_text()

    status, output = soar("evaluate", "--workdir", export, **{"data.test": studio / "clips"})
    assert status == 0 and "was fitted on 12 video(s) of test" in output
    assert soar_jax.evaluate(export, recordings=studio / "truth.csv")["videos"] == {"test": 2}
    assert "--config.data.test=SOURCE" in soar("evaluate", "--workdir", export)[1]


def test_an_export_gets_the_threshold_of_another_camera(studio, export, camera):
    def calibrate(**settings):
        return soar("calibrate", "--workdir", export, **settings)

    before = (export / "model.json").read_bytes()
    assert "was fitted on" in calibrate(**{"data.calibration": studio / "clips"})[1]
    assert "does not apply to an export" in calibrate(**{"calibration.score": "knn"})[1]
    assert "--config.data.calibration=SOURCE" in calibrate()[1] and (export / "model.json").read_bytes() == before

    scores = scores_of(soar_jax.load(export), camera / "known")
    status, output = calibrate(**{"data.calibration": camera / "known", "data.unknown": camera / "other"})
    assert status == 0 and "Called unknown, of 3 unknown videos" in output
    assert soar_jax.load(export).threshold == pytest.approx(scores.max(), abs=1e-4)
    assert "9 calibration videos" in (export / "README.md").read_text()
    assert calibrate(**{"calibration.rejection": 0.3})[0] == 0
    assert soar_jax.load(export).threshold == pytest.approx(conformal_threshold(scores, 0.3), abs=1e-4)
    old, new = (json.loads(text)["calibration"] for text in (before, (export / "model.json").read_text()))
    assert new["window_threshold"] - new["threshold"] == pytest.approx(old["window_threshold"] - old["threshold"])


def test_the_export_of_a_network_is_measured_and_calibrated_too(finished, data, tmp_path):
    assert soar("export", "--workdir", finished[0], "--out", tmp_path)[0] == 0
    found, expected = soar_jax.evaluate(tmp_path, data / "test", unknown=data / "unknown"), metrics_of(finished[0])
    assert found["accuracy"] == expected["accuracy"] and found["intervals"] == expected["intervals"]
    scores = scores_of(soar_jax.load(tmp_path), data / "train")
    assert soar("calibrate", "--workdir", tmp_path, **{"data.calibration": data / "train"})[0] == 0
    assert soar_jax.load(tmp_path).threshold == pytest.approx(scores.max(), rel=1e-3)


def test_the_python_page_of_the_docs_runs(studio, camera, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(SETTINGS, "focus.weights", (str(studio / "encoder"), SETTINGS["focus.weights"][1]))
    monkeypatch.setitem(SETTINGS, "test.scene_bias", (False, SETTINGS["test.scene_bias"][1]))
    for name, source in {"train": studio / "clips", "test": camera / "known", "other": camera / "other"}.items():
        shutil.copytree(source, f"clips/{name}")
    shutil.copy(studio / "day.mp4", "long.mp4")
    shutil.copy(camera / "known" / "left" / "30.mp4", "clip.mp4")
    page = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert soar_jax.load("runs/mine").classes == [*CLASSES, "wave"] and "\nleft " in capsys.readouterr().out
