"""One small finished run, which many tests start from."""

import json
import os
import shutil

import filelock
import pytest
from commands import soar
from videos import write_classes

import soar_jax
from soar_jax.training import checkpoints

SETTINGS = {
    "adascls.enabled": False,
    "data.calibration": "",
    "calibration.score": "",
    "clip.frames": 4,
    "clip.short_side": 32,
    "clip.size": 32,
    "train.batch_size": 4,
    "train.epochs": 3,
}


def settings_for(data):
    return SETTINGS | {f"data.{role}": data / role for role in ("train", "test", "unknown")}


def train(data, workdir, **settings):
    return soar("train", "--config=demo", f"--workdir={workdir}", **(settings_for(data) | settings))


def weights(workdir):
    return checkpoints.read(workdir / "checkpoints", checkpoints.latest_step(workdir / "checkpoints"), "recognizer")


def logged(workdir):
    return [json.loads(line) for line in (workdir / "log.jsonl").read_text().splitlines()]


def metrics_of(workdir):
    return json.loads((workdir / "metrics.json").read_text())


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a folder by name, which the first worker to ask for it fills."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def get(name, fill):
        with filelock.FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                fill(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return get


@pytest.fixture(scope="session")
def data(made_once):
    def fill(root):
        write_classes(root / "train", ["jump", "run", "sit"], 2)
        write_classes(root / "test", ["run", "sit"], 3, seed=1)  # no "jump": classes must match by name
        write_classes(root / "unknown", [""], 3, seed=2)
        write_classes(root / "outliers", ["cartoon", "street"], 2, seed=3)

    return made_once("my clips, 100%=é", fill)


@pytest.fixture(scope="session")
def finished(data, made_once):
    """Its work directory, and what it printed."""

    def fill(workdir):
        status, output = train(data, workdir)
        assert status == 0, output
        workdir.with_suffix(".txt").write_text(output)

    workdir = made_once("finished", fill)
    return workdir, workdir.with_suffix(".txt").read_text()


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def skip_report(path, *_):
    path.write_text("skipped")


@pytest.fixture
def no_more_reports(monkeypatch):
    """They are slow. `finished` has one, since fixtures of the session come first."""
    monkeypatch.setattr("soar_jax.experiment.evaluate.write_report", skip_report)


def answer(workdir, data):
    return soar_jax.load(workdir).predict(data / "unknown" / "0.mp4")
