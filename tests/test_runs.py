"""Whole runs through the command line, on a few generated videos."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import soar
from runs import logged, train, weights
from videos import waves, write_classes, write_video

from soar_jax import detection_metrics
from soar_jax.experiment import set_pass
from soar_jax.experiment.workdir import Workdir
from soar_jax.training.checkpoints import latest_step, saved_steps
from soar_jax.training.logs import TrainingLog
from soar_jax.training.step import Learner

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.usefixtures("no_more_reports")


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


def signal_at(monkeypatch, at, number):
    write = TrainingLog.write

    def interrupt(self, step, metrics):
        write(self, step, metrics)
        if step == at:
            signal.raise_signal(number)

    monkeypatch.setattr(TrainingLog, "write", interrupt)


def test_ctrl_c_and_sigterm_save_and_the_run_resumes_to_the_same_weights(data, finished, tmp_path, monkeypatch):
    for at, number, expected in ((2, signal.SIGINT, 130), (4, signal.SIGTERM, 75)):
        with monkeypatch.context() as patch:
            signal_at(patch, at, number)
            assert train(data, tmp_path / "run")[0] == expected
        assert latest_step(tmp_path / "run" / "checkpoints") == at + 1
    (tmp_path / "run" / "checkpoints" / "6.orbax-checkpoint-tmp").mkdir()  # as a kill during a save leaves it
    (tmp_path / "run" / "checkpoints" / "99").mkdir()
    status, output = train(shutil.copytree(data, tmp_path / "moved"), tmp_path / "run")
    assert status == 0 and "Resuming from step 5\n" in output
    np.testing.assert_equal(weights(tmp_path / "run"), weights(finished[0]))
    assert [record["loss"] for record in logged(tmp_path / "run")] == [record["loss"] for record in logged(finished[0])]


def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(data, finished, run):
    largest = max((run / "checkpoints" / "6" / "recognizer").rglob("*"), key=lambda file: file.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    status, output = train(data, run, **{"train.checkpoint_minutes": 1e-9})
    assert status == 0 and "Going back to step 4" in output
    assert len(list((run / "damaged").glob("6-*/recognizer"))) == 1
    assert saved_steps(run / "checkpoints") == [5, 6]  # the first of these was saved by the clock
    np.testing.assert_equal(weights(run), weights(finished[0]))


def test_an_interrupted_evaluation_carries_on(finished, run, monkeypatch):
    (run / "outputs" / "test.npz").unlink()
    saved, save = [], set_pass.save_arrays

    def save_four(path, *arguments):
        if len(saved) == 4:
            saved.append(None)
            raise KeyboardInterrupt
        saved.append(path.name)
        save(path, *arguments)

    monkeypatch.setattr(set_pass, "save_arrays", save_four)
    assert [soar("evaluate", "--workdir", run)[0] for _ in range(2)] == [130, 0]
    assert saved == ["0.npz", "1.npz", "2.npz", "3.npz", None, "4.npz", "5.npz"]
    logits = [np.load(workdir / "outputs" / "test.npz")["logits"] for workdir in (run, finished[0])]
    np.testing.assert_allclose(*logits, atol=1e-6)


def test_the_launcher_evaluates_on_one_device_from_another_folder(finished, run, tmp_path):
    shutil.rmtree(run / "outputs")
    command = [sys.executable, ROOT / "launch" / "evaluate.py", "--workdir", "run"]
    result = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"SOAR_CACHE": "empty"}
    )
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
    shard = Learner.shard

    def poisoned(self, batch):
        return shard(self, batch._replace(clips=batch.clips._replace(colour=batch.clips.colour * np.float32("nan"))))

    monkeypatch.setattr(Learner, "shard", poisoned)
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
        (["train", "--config=soar"], ["UCF101.rar", "data/ucf101/UCF-101/", "hmdb51.html", "validationSet.csv"]),
        (["train", "--config=custom:small"], ["config.data.train"]),
        (["train", "--config=custom:smal"], ["no variant 'smal'"]),
        (["train", "--config=absent.py"], ["no config absent.py"]),
        (["train", "--config=demo", "--epochs=3"], ["Unknown argument --epochs"]),
        (["train", "--config=demo", "--config.seed"], ["needs a value"]),
        (["train", "--config=demo", "--workdir=s3://bucket/run"], ["nor on gs://"]),
        (["train", "--config=demo", "--processes=2"], ["go together"]),
        (["train", "--config=atypical", "--config.finetune.baseline=typo"], ["has no run.json"]),
        (["evaluate", "--workdir=typo"], ["has no run.json"]),
        (["predict", "--workdir=typo", "a.mp4"], ["neither a work directory nor"]),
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


def test_outliers_that_are_also_unknown_videos_are_refused(data, tmp_path):
    shutil.copy(data / "unknown" / "1.mp4", write_classes(tmp_path / "outliers", [""], 1, seed=3) / "renamed.mp4")
    status, output = train(data, tmp_path / "run", **{"data.outliers": tmp_path / "outliers"})
    assert status == 1 and "renamed.mp4 = " in output and not (tmp_path / "run").exists()
