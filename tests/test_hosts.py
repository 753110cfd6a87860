"""Real processes on loopback: two hosts of two devices each, against one process with four."""

import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from commands import soar
from runs import logged, metrics_of, settings_for, weights
from videos import damage_middle

from soar_jax.runtime.stopping import FAILURE_MARK
from soar_jax.training.checkpoints import latest_step


def pod(folders, *arguments, signals=("", "")):
    """Each host's exit status and output. They start in `folders`."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        meeting = [f"--coordinator=127.0.0.1:{server.getsockname()[1]}", "--processes=2"]
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    processes = [
        subprocess.Popen(
            [sys.executable, Path(__file__).with_name("host.py"), *arguments, *meeting, f"--process-id={number}"],
            cwd=folders[number],
            env=environment | {"SIGNAL_AT": signals[number]},
            stdout=(folders[number] / f"{number}.txt").open("w"),
            stderr=subprocess.STDOUT,
        )
        for number in (0, 1)
    ]
    try:
        statuses = [process.wait(240) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return statuses, [(folders[number] / f"{number}.txt").read_text() for number in (0, 1)]


@pytest.fixture(scope="module")
def training(data, tmp_path_factory):
    """The arguments of a run on packed videos with outliers, bad files, and 7, 3 and 1 videos to test on."""
    data = shutil.copytree(data, tmp_path_factory.mktemp("pod") / "data")
    (data / "train" / "run" / "empty.mp4").touch()
    shutil.move(data / "outliers" / "street" / "1.mp4", data / "test" / "run" / "3.mp4")
    shutil.move(data / "outliers" / "cartoon" / "1.mp4", data / "lone.mp4")
    damage_middle(data / "test" / "sit" / "damaged.mp4")
    assert soar("pack", data / "train", data / "packed")[0] == 0
    settings = settings_for(data) | {
        "method": "softmax",
        "data.train": f"tfds:{data / 'packed'}",
        "data.outliers": f"real={data / 'outliers'},noise=noise:gaussian::count=2",
        "data.unknown": f"three={data / 'unknown'},one={data / 'lone.mp4'}",
        "train.optimizer": "sgd",
    }
    return ["train", "--config=demo", *(f"--config.{key}={value}" for key, value in settings.items())]


def test_two_hosts_survive_a_signal_and_a_death_and_end_as_one_process_does(
    training, tmp_path, record_property, no_more_reports
):
    here, arguments = [tmp_path] * 2, [*training, "--workdir=pod"]
    statuses, outputs = pod(here, *arguments, signals=("", "1:SIGTERM"))
    assert statuses == [75, 75] and latest_step(tmp_path / "pod" / "checkpoints") == 1, outputs
    shutil.copytree(tmp_path / "pod", tmp_path / "moved")

    statuses, outputs = pod(here, *arguments, signals=("", "3:SIGKILL"))
    waited = time.time() - (tmp_path / "pod" / "log.jsonl").stat().st_mtime
    # JAX may abort the survivor before it can exit by itself. Launchers retry after both.
    assert statuses in ([76, -9], [-6, -9]) and waited < 90 and FAILURE_MARK not in outputs[0], outputs

    statuses, outputs = pod(here, *arguments)
    assert statuses == [0, 0] and "Resuming from step" in outputs[0] and "Accuracy" not in outputs[1], outputs
    assert "Not counted: 1 unreadable video(s) of test: sit/damaged.mp4" in outputs[0]
    assert soar(*training, f"--workdir={tmp_path / 'alone'}")[0] == 0
    assert "Resuming from step 1\n" in soar(*training, f"--workdir={tmp_path / 'moved'}")[1]

    alone, errors = tmp_path / "alone", []
    for other in (tmp_path / "pod", tmp_path / "moved"):
        assert [r["loss"] for r in logged(other)] == pytest.approx([r["loss"] for r in logged(alone)], rel=1e-4)
        expected = weights(alone)
        errors.append(max(float(np.abs(value - expected[path]).max()) for path, value in weights(other).items()))
        for name in ("test", "unknown/three", "unknown/one"):
            ours, theirs = (np.load(workdir / "outputs" / f"{name}.npz") for workdir in (other, alone))
            assert list(ours["ids"]) == list(theirs["ids"])
            np.testing.assert_allclose(ours["logits"], theirs["logits"], atol=1e-5)
        metrics = metrics_of(other)
        assert metrics["videos"] == {"train": 6, "test": 7, "unknown/three": 3, "unknown/one": 1}
        assert metrics["accuracy"] == metrics_of(alone)["accuracy"]
        assert metrics["mean"]["energy"]["auroc"] == pytest.approx(metrics_of(alone)["mean"]["energy"]["auroc"])
        assert json.loads((other / "unreadable.json").read_text()) == {"train": {"run/empty.mp4": "it is empty"}}
    record_property("largest differences of weights, and seconds to notice a death", str([errors, waited]))
    assert max(errors) < 1e-4
    first = logged(alone)[0]
    assert first["exposure_loss"] == pytest.approx(np.log(3), abs=0.05)  # an untrained head is near uniform
    assert first["loss"] == pytest.approx(first["action_loss"] + 0.5 * first["exposure_loss"])


def test_a_work_directory_that_the_hosts_do_not_share_is_refused(training, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    statuses, outputs = pod([tmp_path / "a", tmp_path / "b"], *training, "--workdir=run")
    assert (
        statuses[0] == 1 and statuses[1] != 0 and "Process 1 does not see" in outputs[0] and FAILURE_MARK in outputs[0]
    )


def test_a_killed_run_ends_with_the_weights_of_an_undisturbed_one(data, tmp_path):
    survive = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "kills.py"))["survive"]
    settings = settings_for(data) | {"method": "edl", "train.epochs": 20, "clip.size": 16}
    arguments = ["--config=demo", *(f"--config.{key}={value}" for key, value in settings.items())]
    outcome = survive(2, arguments, tmp_path)
    assert outcome.identical and outcome.resumed_from[-1] > 0
