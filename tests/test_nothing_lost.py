"""No command costs a working model, a checkpoint or a calibration."""

import errno
import json
import shutil
from pathlib import Path

import orbax.checkpoint as ocp
import pytest
from commands import soar
from runs import answer, metrics_of, train
from videos import write_classes

import soar_jax
from soar_jax.experiment.workdir import Workdir
from soar_jax.training.checkpoints import saved_steps
from soar_jax.training.step import Learner

pytestmark = pytest.mark.usefixtures("no_more_reports")


def test_calibrating_on_a_full_disk_keeps_the_model(data, run, monkeypatch):
    before, write = answer(run, data), Path.write_bytes

    def without_room(path, content):
        if run in path.parents:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", without_room)
    status, output = soar("calibrate", "--workdir", run, **{"calibration.rejection": 0.3})
    assert status == 1 and "No space left" in output and str(run) in output
    assert answer(run, data) == before


def test_calibrating_with_an_extensions_score_is_refused(data, run, tmp_path):
    (file := tmp_path / "mine.py").write_text("SCORES = {'mine': lambda _: lambda videos: videos.mean_logits[:, 0]}")
    before = answer(run, data)
    status, output = soar("calibrate", "--workdir", run, extension=file, **{"calibration.score": "mine"})
    assert status == 1 and "built-in" in output and "uses it from now on" not in output
    assert answer(run, data) == before


def test_longer_training_keeps_the_results_until_it_has_new_ones(data, finished, run, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Learner, "shard", interrupted)
    assert train(data, run, **{"train.epochs": 4})[0] == 130
    assert answer(run, data) == answer(finished[0], data)
    for name in ("report.html", "metrics.json"):
        assert (run / name).read_bytes() == (finished[0] / name).read_bytes()


def test_a_model_without_its_checkpoints_is_not_trained_over(data, finished, run, tmp_path):
    shutil.rmtree(run / "checkpoints")
    other = write_classes(tmp_path / "other", ["jump", "run", "sit"], 2, seed=5)
    status, output = train(data, run, **{"data.train": other})
    assert status == 1 and "holds another run" in output and "jump/0.mp4 has changed" in output
    assert "config.seed was 0" in train(data, run, seed=1)[1]
    assert answer(run, data) == answer(finished[0], data)


@pytest.mark.parametrize(
    ("error", "times", "status"),
    [(OSError(errno.EIO, "Input/output error"), 9, 1), (ValueError("UNAVAILABLE: reset"), 9, 1), (ValueError(), 1, 0)],
)
def test_a_passing_fault_in_reading_a_checkpoint_deletes_nothing(data, run, monkeypatch, error, times, status):
    restore, errors = ocp.PyTreeCheckpointHandler.restore, [error] * times

    def flaky(handler, path):
        if errors and path.parent.name == "6":
            raise errors.pop()
        return restore(handler, path)

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", flaky)
    found, output = train(data, run)
    assert found == status and "Going back" not in output
    assert saved_steps(run / "checkpoints") == [4, 6]


@pytest.mark.parametrize("command", ["evaluate", "calibrate"])
def test_one_process_at_a_time_writes_to_a_run(run, command):
    with Workdir(run).claim():
        status, output = soar(command, "--workdir", run)
    assert status == 1 and "Another process is" in output


def test_half_trained_weights_never_replace_a_model(data, finished, run):
    shutil.rmtree(run / "checkpoints" / "6")
    status, output = soar("evaluate", "--workdir", run)
    assert status == 0 and answer(run, data) == answer(finished[0], data)
    assert "step 4 of 6" in output and "other weights" in metrics_of(run)["notes"][1]
    assert "Run the training command first" in soar("calibrate", "--workdir", run)[1]
    shutil.rmtree(run / "model")
    assert soar("evaluate", "--workdir", run)[0] == 0 and not (run / "model").exists()


@pytest.mark.parametrize("first_format", [False, True])
def test_the_same_training_command_keeps_a_calibration_and_a_changed_one_wins(data, run, first_format):
    def deciding():
        calibration = json.loads((run / "model" / "model.json").read_text())["calibration"]
        return calibration["score"], calibration["rejection"]

    assert soar("calibrate", "--workdir", run, **{"calibration.rejection": 0.3, "calibration.score": "energy"})[0] == 0
    threshold = soar_jax.load(run).threshold
    if first_format:
        record = json.loads((run / "run.json").read_text())
        older = {key: record[key] for key in ("config", "classes", "inputs", "held_out", "parts")}
        (run / "run.json").write_text(json.dumps(older | {"format": 1}))
    output = train(data, run)[1]
    assert deciding() == ("energy", 0.3) and soar_jax.load(run).threshold == threshold
    assert "Keeping config.calibration.rejection = 0.3" in output
    assert train(data, run, **{"calibration.rejection": 0.2})[0] == 0 and deciding() == ("energy", 0.2)


def test_a_failed_export_does_not_block_the_next_and_other_files_do(data, run, tmp_path, monkeypatch):
    def without_room(path, *_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    write = Path.write_bytes
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", without_room)
        patch.setattr(Path, "write_bytes", lambda p, c: without_room(p) if p.suffix == ".json" else write(p, c))
        assert soar("export", "--workdir", run, "--out", tmp_path / "out")[0] == 1
    assert soar("export", "--workdir", run, "--out", tmp_path / "out")[0] == 0
    assert answer(tmp_path / "out", data) == answer(run, data)
    assert soar("calibrate", "--workdir", run, **{"calibration.score": "energy"})[0] == 0
    assert "is not empty" in soar("export", "--workdir", run, "--out", tmp_path / "out")[1]
