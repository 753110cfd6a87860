"""The method `focus` through the commands, with a small random encoder."""

import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from actors import act, save_small_encoder, write_actions
from commands import soar
from PIL import Image
from runs import metrics_of
from videos import write_video

import soar_jax
from soar_jax.experiment.encoded.twins import FROZEN
from soar_jax.inference import feature_cache
from soar_jax.models.encoders.focus import Flow

CLASSES = ["bounce", "left", "right"]


def fit(root, workdir="run", **settings):
    given = {"data.train": root / "clips", "focus.weights": root / "encoder", "test.scene_bias": False}
    return soar("train", "--config=custom:small", f"--workdir={root / workdir}", **given | settings)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A folder with three clips a class, their run and what it printed."""
    root = tmp_path_factory.mktemp("focus")
    write_actions(root / "clips", CLASSES, 3)
    write_actions(root / "test", CLASSES, 2, first_seed=10, scene=7)
    write_actions(root / "unknown", ["circle"], 3, first_seed=20)
    save_small_encoder(root / "encoder")
    status, output = fit(root, **{"data.unknown": root / "unknown"})
    assert status == 0, output
    return root, output


@pytest.fixture
def root(fitted, tmp_path):
    return shutil.copytree(fitted[0], tmp_path / "copy")


@pytest.fixture(scope="module")
def model(fitted):
    return soar_jax.load(fitted[0] / "run")


def test_three_clips_a_class_all_train_and_give_a_report(fitted):
    root, output = fitted
    metrics = metrics_of(root / "run")
    assert (metrics["videos"]["train"], metrics["videos"]["test"], metrics["accuracy"]) == (9, 9, 1)
    assert metrics["calibration"]["source"] == "cross_validation" and metrics["overlap"] == []
    assert metrics["unknown"]["unknown"]["strangeness"]["auroc"] > 0.9
    page = (root / "run" / "report.html").read_text()
    assert "judged by a model without its group" in page and "without its group" in output and 'alt="Middle"' in page
    assert not list((root / "run").rglob("*encoder*")) and not (root / "run" / "checkpoints").exists()


def test_evaluation_prediction_and_an_offline_export_agree_in_another_scene(root, no_more_reports):
    run, out = root / "run", root / "exported"
    assert fit(root)[0] == 0  # the copy's encoder
    assert soar("evaluate", "--workdir", run, **{"data.test": root / "test"})[0] == 0
    assert metrics_of(run)["accuracy"] == 1 and metrics_of(run)["notes"] == []
    assert soar("export", "--workdir", run, "--out", out)[0] == 0
    shutil.rmtree(root / "encoder")
    assert "needs its encoder" in soar("predict", "--workdir", run, root / "test")[1]
    lines = [json.loads(line) for line in soar("predict", "--workdir", out, "--json", root / "test")[1].splitlines()]
    scores = np.array([line["score"] for line in lines])
    np.testing.assert_allclose(scores, np.load(run / "scores" / "test.npz")["score/strangeness"], atol=1e-3)
    known = np.load(run / "scores" / "calibration.npz")["score/strangeness"]
    assert [line["stranger"] for line in lines] == pytest.approx((known > scores[:, None]).mean(1))

    files = {file.name: file.read_bytes() for file in out.iterdir() if file.name != ".lock"}
    assert set(files) == {"README.md", "model.json", "weights.safetensors", "encoder.safetensors"}
    assert b"Accuracy on 6 known videos: 100.0%" in files["README.md"] and b"unused" not in files["encoder.safetensors"]
    assert not any(str(root).encode() in content for content in files.values())
    assert soar("export", "--workdir", out, "--out", root / "again")[0] == 0


def test_a_frozen_or_empty_video_is_idle_also_in_a_timeline(model):
    action = act("bounce", 30)
    for still in (action[[3] * 8], np.median(act("right", 30), axis=0)[None].astype(np.uint8), 0 * action):
        answer = model.predict(still)
        assert (answer.idle, answer.unknown, answer.stranger) == (True, True, 0) and answer.score > answer.threshold
    frames = np.concatenate([action[[0] * 16], action, action[[-1] * 8]])
    segments = [(s.start, s.end, s.idle) for s in model.timeline(frames, fps=2.5)]
    assert segments == [(0, 6.4, True), (6.4, 9.2, False), (9.2, 12.8, True)]


def test_a_motionless_class_is_learned_and_other_stillness_stays_idle(root, no_more_reports):
    def lying(seed):
        frames = act("stand", seed)
        frames[:, 70:88, 20:108] = 250 - seed
        return frames

    for seed in range(5):
        write_video(root / "clips" / "plank" / f"{seed}.mp4", lying(seed))
    assert fit(root)[0] == 0
    model = soar_jax.load(root / "run")
    answers = list(model.predict_all([lying(seed) for seed in range(5, 10)]))
    assert {answer.label for answer in answers} == {"plank"} and sum(answer.unknown for answer in answers) <= 1
    assert all(answer.idle for answer in model.predict_all([act(action, 40)[[4] * 8] for action in CLASSES]))


def test_the_same_command_updates_the_model_from_cached_features(root, fitted, model, monkeypatch, no_more_reports):
    encoded, encode_all = [], feature_cache.encode_all
    monkeypatch.setattr(
        feature_cache, "encode_all", lambda *given: (encoded.append(1) or r for r in encode_all(*given))
    )
    assert "have not changed" in fit(root)[1] and not encoded and not (root / "run" / "previous").exists()
    write_actions(root / "clips", ["circle"], 3, first_seed=50)
    (root / "clips" / "left" / "0.mp4").unlink()
    status, output = fit(root)
    # The new videos, their three twins each, and the pasted twins of the few that got another backdrop.
    assert status == 0 and 4 * 3 <= len(encoded) <= 4 * 3 + 8, output
    assert "New classes (1): circle" in output and "have gone in train (1): left/0.mp4" in output
    video = root / "unknown" / "circle" / "20.mp4"
    assert soar_jax.load(root / "run").predict(video).label == "circle"
    assert soar_jax.load(root / "run" / "previous").predict(video) == model.predict(video)
    assert "holds a model of other videos" in fit(root, **{"data.train": root / "test"})[1]


def test_an_update_that_is_cut_short_leaves_the_run_as_it_was(root, fitted, monkeypatch, no_more_reports):
    def interrupted(*_):
        raise KeyboardInterrupt

    write_actions(root / "clips", ["circle"], 2, first_seed=50)
    with monkeypatch.context() as patch:
        patch.setattr("soar_jax.experiment.encoded.focus.fit_focus", interrupted)
        assert fit(root)[0] == 130
    for name in ("run.json", "model/model.json", "metrics.json"):
        assert (root / "run" / name).read_bytes() == (fitted[0] / "run" / name).read_bytes()
    assert soar("evaluate", "--workdir", root / "run", **{"data.train": root / "clips"})[0] == 0
    assert metrics_of(root / "run")["calibration"] == metrics_of(fitted[0] / "run")["calibration"]
    assert "New classes (1): circle" in fit(root)[1]


def test_outliers_and_calibration_change_the_threshold_and_stay(root, model, no_more_reports):
    unknown = root / "unknown" / "circle" / "20.mp4"
    outliers = {"data.outliers": write_actions(root / "odd", ["circle"], 3, first_seed=50)}
    assert fit(root, **outliers)[0] == 0
    assert soar_jax.load(root / "run").predict(unknown).score > model.predict(unknown).score
    status, output = soar("calibrate", "--workdir", root / "run", **{"calibration.rejection": 0.4})
    assert status == 0 and "Before" in output, output
    known = np.load(root / "run" / "scores" / "calibration.npz")["score/strangeness"]
    assert fit(root, **outliers)[0] == 0
    assert (
        json.loads((root / "run" / "model" / "model.json").read_text())["calibration"]["threshold"] == np.sort(known)[5]
    )


def test_an_explanation_shows_the_tokens_and_names_the_nearest_videos(fitted, model, tmp_path):
    explanation = model.explain(fitted[0] / "clips" / "left" / "1.mp4", tmp_path / "drawn.gif")
    assert explanation.nearest[0] == "left/1.mp4" and explanation.nearest[1].startswith("left/")
    with Image.open(tmp_path / "drawn.gif") as gif:
        lit = np.asarray(gif.convert("L"))[:256] > 110
    assert 0.01 < lit.mean() < 0.3 and np.flatnonzero(lit.any(0)).mean() > lit.shape[1] / 2  # it starts on the right
    output = soar("predict", "--workdir", fitted[0] / "run", "--explain", f"--out={tmp_path}", fitted[0] / "unknown")[1]
    assert output.count("It is most like") == 3 and "look stranger" in output


def test_a_run_with_the_flow_of_format_2_is_evaluated_after_its_videos_have_gone(root, monkeypatch, no_more_reports):
    with monkeypatch.context() as older:
        older.setattr(Flow, "version", 1)
        older.setattr(Flow, "__call__", lambda _, clips, dtype: {"flow": clips.flow[:, :2], "is_still": clips.is_still})
        older.setattr("soar_jax.experiment.encoded.twins._MOST", {FROZEN: 100})
        assert fit(root, "older")[0] == 0
    shutil.rmtree(root / "clips")
    status, output = soar("evaluate", "--workdir", root / "older", **{"data.test": root / "test"})
    assert status == 0 and metrics_of(root / "older")["accuracy"] == 1, output
    assert soar_jax.load(root / "older").predict(root / "test" / "left" / "10.mp4").label == "left"


def test_two_hosts_share_the_papers_config_and_fit_what_one_does(fitted, tmp_path):
    root = fitted[0]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"]
    settings = {"method": "focus", "focus.weights": root / "encoder", "test.scene_bias": False}
    settings |= {"data.train": root / "clips", "data.test": root / "test", "data.unknown": root / "unknown"}
    command = [sys.executable, "-c", "from soar_jax.cli import run; run()", "train", "--config=soar", *meeting]
    command += [f"--workdir={tmp_path / 'run'}", *(f"--config.{key}={value}" for key, value in settings.items())]
    hosts = [
        subprocess.Popen([*command, f"--process-id={n}"], env=os.environ | {"SOAR_CACHE": str(tmp_path / f"cache{n}")})
        for n in range(2)
    ]
    assert [host.wait(300) for host in hosts] == [0, 0]
    assert all(any((tmp_path / f"cache{n}" / "features").iterdir()) for n in range(2))
    shared, alone = (np.load(run / "run" / "scores" / "train.npz")["score/strangeness"] for run in (tmp_path, root))
    np.testing.assert_allclose(shared, alone, atol=1e-3)
