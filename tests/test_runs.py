"""Whole runs through the command line, on a few generated videos."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from commands import soar
from videos import damage_middle, waves, write_classes, write_video

from soar_jax import detection_metrics
from soar_jax.training import step as step_module
from soar_jax.training.checkpoints import latest_step
from soar_jax.training.logs import TrainingLog
from soar_jax.workdir import Workdir

ROOT = Path(__file__).parents[1]
SETTINGS = {
    "adascls.enabled": False,
    "clip.frames": 4,
    "clip.short_side": 32,
    "clip.size": 32,
    "train.batch_size": 4,
    "train.epochs": 3,
}


def train(data, workdir, **settings):
    sources = {f"data.{role}": data / role for role in ("train", "test", "unknown")}
    return soar("train", "--config=demo", f"--workdir={workdir}", **(SETTINGS | sources | settings))


def weights(workdir):
    folder = workdir / "checkpoints"
    with ocp.StandardCheckpointer() as checkpointer:
        return jax.device_get(checkpointer.restore(folder / str(latest_step(folder)) / "recognizer"))


def logged(workdir):
    return [json.loads(line) for line in (workdir / "log.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("my clips, 100%=é")
    write_classes(root / "train", ["jump", "run", "sit"], 2)
    write_classes(root / "test", ["run", "sit"], 3, seed=1)  # no "jump": classes must match by name
    write_classes(root / "unknown", [""], 3, seed=2)
    return root


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    status, output = train(data, workdir)
    assert status == 0, output
    return workdir, output


@pytest.fixture(autouse=True)
def no_more_reports(finished, monkeypatch):
    """`finished` has written one, and they are slow."""
    monkeypatch.setattr("soar_jax.evaluation.evaluate.write_report", lambda *_: None)


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def test_a_run_reports_the_metrics_of_its_saved_logits(finished):
    workdir, output = finished
    metrics = json.loads((workdir / "metrics.json").read_text())
    known, unknown = (np.load(workdir / "outputs" / name) for name in ("test.npz", "unknown/unknown.npz"))
    assert known["logits"].shape == (6, 2, 3) and list(unknown["ids"]) == ["0.mp4", "1.mp4", "2.mp4"]
    named = np.array(["jump", "run", "sit"])[known["logits"].mean(1).argmax(1)]
    assert metrics["accuracy"] == np.mean(named == known["labels"])
    scores = [3 / (np.exp(outputs["logits"].mean(1)) + 1).sum(1) for outputs in (known, unknown)]
    assert metrics["score"] == "uncertainty"
    expected = detection_metrics(*scores)
    assert {key: metrics["unknown"]["unknown"]["uncertainty"][key] for key in expected} == pytest.approx(expected)
    np.testing.assert_allclose(np.load(workdir / "scores" / "test.npz")["score/uncertainty"], scores[0], rtol=1e-5)
    assert (workdir / "report.html").read_text().count('alt="Reconstruction"') == 3
    assert "AUROC" in output and "clips/s" in output
    assert [record["step"] for record in logged(workdir)] == [1, 2, 3, 4, 5, 6]
    assert b"train/reconstruction_loss" in next((workdir / "tensorboard").iterdir()).read_bytes()


def test_an_interrupted_run_resumes_to_the_same_weights(data, finished, tmp_path, monkeypatch):
    write = TrainingLog.write

    def interrupt(self, step, metrics):
        write(self, step, metrics)
        if step == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TrainingLog, "write", interrupt)
        assert train(data, tmp_path / "run")[0] == 130
    (tmp_path / "run" / "checkpoints" / "4.orbax-checkpoint-tmp").mkdir()  # as a kill during a save leaves it
    status, output = train(shutil.copytree(data, tmp_path / "moved"), tmp_path / "run")
    assert status == 0 and "Resuming from step 2\n" in output
    np.testing.assert_equal(weights(tmp_path / "run"), weights(finished[0]))
    assert [record["loss"] for record in logged(tmp_path / "run")] == [record["loss"] for record in logged(finished[0])]


def test_the_launcher_evaluates_on_one_device_from_another_folder(finished, run, tmp_path):
    shutil.rmtree(run / "outputs")
    command = [sys.executable, ROOT / "launch" / "evaluate.py", "--workdir", "run"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    logits = [np.load(workdir / "outputs" / "test.npz")["logits"] for workdir in (run, finished[0])]
    np.testing.assert_allclose(*logits, atol=1e-5)


def test_saved_outputs_are_reused_only_for_the_same_videos_and_views(data, run, tmp_path):
    def saved(name):
        return (run / "outputs" / name).stat().st_mtime_ns, np.load(run / "outputs" / name)["logits"]

    before = saved("test.npz")
    other = shutil.copytree(data / "unknown", tmp_path / "other")
    sets = {"data.unknown": f"a={data / 'unknown'},b={other}"}
    assert soar("evaluate", "--workdir", run, **sets, **{"data.train": "gone"})[0] == 0
    write_video(other / "1.mp4", waves(10, seed=9))
    assert soar("evaluate", "--workdir", run, **sets)[0] == 0
    assert saved("test.npz")[0] == before[0]
    same = np.isclose(saved("unknown/a.npz")[1], saved("unknown/b.npz")[1], atol=1e-6).all((1, 2))
    assert list(same) == [True, False, True]
    assert "--config.data.train=" in soar("evaluate", "--workdir", run, **{"test.crops": 3, "data.train": other})[1]
    assert soar("evaluate", "--workdir", run, **{"test.crops": 3})[0] == 0
    assert saved("test.npz")[1].shape == (6, 6, 3)


def test_a_longer_run_that_diverges_stops_and_keeps_its_checkpoint(data, finished, run, monkeypatch):
    preprocess = step_module.preprocess
    monkeypatch.setattr(step_module, "preprocess", lambda *arguments: preprocess(*arguments) * np.nan)
    status, output = train(data, run, **{"train.epochs": 4})
    assert status == 1 and "Resuming from step 6" in output and "at step 7: action_loss" in output
    np.testing.assert_equal(weights(run), weights(finished[0]))


def test_a_work_directory_refuses_another_experiment(data, finished, run, tmp_path):
    assert "config.seed was 0 and is now 1" in train(data, run, seed=1)[1]
    assert "has done 3 epochs" in train(data, run, **{"train.epochs": 2})[1]
    changed = shutil.copytree(data, tmp_path / "changed")
    write_video(changed / "train" / "run" / "0.mp4", waves(10, seed=9))
    assert "run/0.mp4 has changed" in train(changed, run)[1]
    with Workdir(run).claim():
        assert "Another process is training" in train(data, run)[1]
    assert "fixed by training" in soar("evaluate", "--workdir", run, **{"clip.frames": 8})[1]
    for name in ("run.json", "metrics.json"):
        assert (run / name).read_text() == (finished[0] / name).read_text()


def test_other_peoples_files_are_not_overwritten(data, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    assert "not from a run of ours" in train(data, tmp_path)[1]
    assert (tmp_path / "metrics.json").read_text() == "mine"


def test_a_damaged_checkpoint_or_a_newer_format_is_named(run):
    for file in (run / "checkpoints" / "6" / "recognizer").rglob("*"):
        if file.is_file():
            file.write_bytes(b"")
    assert "Cannot read the checkpoint" in soar("evaluate", "--workdir", run)[1]
    (run / "run.json").write_text(json.dumps({"format": 99}))
    assert "Upgrade soar_jax" in soar("evaluate", "--workdir", run)[1]


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        (["train", "--config=soar"], ["UCF101.rar", "data/ucf101/UCF-101/", "hmdb51_org.rar", "validationSet.csv"]),
        (["train", "--config=custom:small"], ["config.data.train"]),
        (["train", "--config=custom:smal"], ["no variant 'smal'"]),
        (["train", "--config=absent.py"], ["no config absent.py"]),
        (["train", "--config=demo", "--epochs=3"], ["Unknown argument --epochs"]),
        (["train", "--config=demo", "--config.seed"], ["needs a value"]),
        (["train", "--config=demo", "--workdir=gs://bucket/run"], ["not a local path"]),
        (["evaluate", "--workdir=typo"], ["has no run.json"]),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing_behind(arguments, messages, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output = soar(*arguments)
    assert status == 1 and [message for message in messages if message not in output] == []
    assert list(tmp_path.iterdir()) == []


def test_a_test_class_that_training_lacks_is_refused(data, tmp_path):
    status, output = train(data, tmp_path / "run", **{"data.train": data / "test", "data.test": data / "train"})
    assert status == 1 and "classes that training does not: jump" in output


def test_a_run_on_packed_videos_with_outliers_outlives_bad_files(data, tmp_path):
    data = shutil.copytree(data, tmp_path / "data")
    (data / "train" / "run" / "empty.mp4").touch()
    damage_middle(data / "test" / "sit" / "damaged.mp4")
    write_classes(data / "outliers", [""], 3, seed=3)
    assert soar("pack", data / "train", tmp_path / "packed")[0] == 0
    settings = {"data.train": f"tfds:{tmp_path}/packed", "data.outliers": data / "outliers", "method": "softmax"}
    status, output = train(data, tmp_path / "run", **settings)
    assert status == 0, output
    assert "Not counted: 1 unreadable video(s) of test: sit/damaged.mp4" in output
    assert json.loads((tmp_path / "run" / "unreadable.json").read_text()) == {"train": {"run/empty.mp4": "it is empty"}}
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["videos"]["test"] == 6 and list(metrics["unreadable"]["test"]) == ["sit/damaged.mp4"]
    assert metrics["score"] == "max_probability"
    record = logged(tmp_path / "run")[0]
    assert record["exposure_loss"] == pytest.approx(np.log(3), abs=0.05)  # an untrained head is near uniform
    assert record["loss"] == pytest.approx(record["action_loss"] + 0.5 * record["exposure_loss"])


def test_outliers_that_are_also_unknown_videos_are_refused(data, tmp_path):
    shutil.copy(data / "unknown" / "1.mp4", write_classes(tmp_path / "outliers", [""], 1, seed=3) / "renamed.mp4")
    status, output = train(data, tmp_path / "run", **{"data.outliers": tmp_path / "outliers"})
    assert status == 1 and "renamed.mp4 = " in output and not (tmp_path / "run").exists()
