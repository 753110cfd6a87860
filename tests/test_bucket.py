"""Work directories on gs://, with a file system in memory standing in for the bucket."""

import shutil
import threading
import time

import fsspec
import numpy as np
import pytest
import safetensors.numpy
from commands import soar
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem
from gcsfs.retry import HttpError
from runs import settings_for, train, weights
from torch_reference import ImageResNet

import soar_jax
from soar_jax.experiment.preparation import read_inputs
from soar_jax.experiment.set_pass import SetPass
from soar_jax.experiment.workdir import Workdir
from soar_jax.runtime import locking
from soar_jax.runtime.storage import as_path
from soar_jax.training.logs import read_log
from soar_jax.video.files import File


class Bucket(MemoryFileSystem):
    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def glob(self, path, **options):
        return [name.lstrip("/") for name in super().glob(path, **options)]


@pytest.fixture
def bucket(monkeypatch):
    memory = Bucket(global_store=False, skip_instance_cache=True)
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(
        backend.fsspec_backend, "fs", lambda path: memory if "://" in str(path) else fsspec.filesystem("file")
    )
    monkeypatch.setattr(locking, "_RENEWAL_SECONDS", 0.1)
    return memory


def test_a_run_lives_in_a_bucket(bucket, data, finished, tmp_path, monkeypatch):
    """Only the checkpoints stay outside: Orbax reaches a bucket through its own client, which cannot be replaced."""
    start = Workdir.__init__

    def with_local_checkpoints(self, path):
        start(self, path)
        self.checkpoints = tmp_path / "checkpoints"

    monkeypatch.setattr(Workdir, "__init__", with_local_checkpoints)
    monkeypatch.chdir(tmp_path)
    status, output = train(data, "gs://bucket/run")
    assert status == 0, output
    np.testing.assert_equal(weights(tmp_path), weights(finished[0]))
    assert [record["step"] for record in read_log(as_path("gs://bucket/run/log.jsonl"))] == [1, 2, 3, 4, 5, 6]
    assert bucket.glob("gs://bucket/run/tensorboard/events*") and b"AUROC" in bucket.cat("gs://bucket/run/report.html")
    video = data / "unknown" / "0.mp4"
    assert soar_jax.load("gs://bucket/run").predict(video) == soar_jax.load(finished[0]).predict(video)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoints"]


def test_a_lease_refuses_a_live_holder_and_outlasts_a_dead_one(bucket):
    folder, entered, done = as_path("gs://bucket/run"), threading.Event(), threading.Event()

    def hold():
        with locking.exclusive(folder, ""):
            entered.set()
            done.wait(30)

    (holder := threading.Thread(target=hold)).start()
    entered.wait(30)
    with pytest.raises(soar_jax.SoarError, match="taken"), locking.exclusive(folder, "taken"):
        pass
    done.set()
    holder.join()
    (folder / ".lease").write_text("left by a dead process")
    with locking.exclusive(folder, "taken"):
        time.sleep(0.2)
        assert (folder / ".lease").read_text() != "left by a dead process"
    assert not (folder / ".lease").exists()


def test_after_prepare_a_bare_machine_repeats_nothing(data, tmp_path, monkeypatch):
    file = tmp_path / "resnet18.safetensors"
    safetensors.numpy.save_file({k: v.numpy() for k, v in ImageResNet(18, 10).state_dict().items()}, file)
    settings = settings_for(data) | {"adascls.enabled": True, "model.backbone": "resnet18", "model.weights": file}
    settings |= {"scenes.source": "clusters", "scenes.weights": file, "scenes.frames": 1, "test.scene_bias": False}
    status, output = soar("prepare", "--config=demo", f"--workdir={tmp_path / 'run'}", **settings)
    assert status == 0, output

    file.unlink()
    monkeypatch.setenv("SOAR_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(SetPass, "run", None)
    monkeypatch.setattr(File, "examine", None)
    folder = Workdir(shutil.move(tmp_path / "run", tmp_path / "mounted"))
    inputs = read_inputs(folder.read().config, folder)
    assert inputs.run.inputs == folder.read().inputs
    np.testing.assert_array_equal(
        inputs.weights["model.weights"].state_dict["fc.weight"], ImageResNet(18, 10).fc.weight
    )
    assert inputs.network.labels(inputs.parts["train"], inputs.run.parts["train"]).sum() == 6


def test_a_passing_fault_of_the_bucket_ends_neither_the_lease_nor_in_a_traceback(bucket, monkeypatch):
    folder = as_path("gs://bucket/faulty")
    write = type(folder).write_text

    def refuse(*_):
        raise HttpError({"code": 503, "message": "Backend Error"})

    with locking.exclusive(folder, "taken"):
        monkeypatch.setattr(type(folder), "write_text", refuse)
        time.sleep(0.3)
        monkeypatch.setattr(type(folder), "write_text", write)
        with pytest.raises(soar_jax.SoarError, match="taken"), locking.exclusive(folder, "taken"):
            pass
    monkeypatch.setattr(type(folder), "exists", refuse)
    status, output = soar("export", "--workdir", folder, "--out", "nowhere")
    assert status == 1 and output.startswith("Error: The bucket cannot be used: Backend Error, 503")
