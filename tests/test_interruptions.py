"""Fails or kills each command at each of its writes. `predict` then has the old model or the new, and a retry works."""

import contextlib
import errno
import functools
import itertools
import json
import os
import re
import shutil
import sys
import threading
from pathlib import Path

import pytest
from commands import soar
from runs import answer, settings_for

from soar_jax.experiment import train
from soar_jax.inference import export, model_files

pytestmark = pytest.mark.usefixtures("no_more_reports")
SMALL = {"method": "edl", "data.unknown": "", "clip.size": 16, "train.batch_size": 8, "test.clips": 1}
REPEATED = (
    r"(recognizer|optimizer|digests)\.orbax|pieces/.*"  # items and pieces are written alike, so one stands for all
)
watchers = []


def on_write(event, arguments):
    """Python announces these before it changes the disk. Orbax's arrays are written in C++, between two of them."""
    opens = event == "open" and isinstance(arguments[0], str | Path) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if watchers and (opens or event in ("os.rename", "os.remove", "shutil.rmtree")):
        watchers[-1](Path(os.fsdecode(arguments[0])), bool(opens and arguments[2] & os.O_TRUNC))


sys.addaudithook(on_write)


@contextlib.contextmanager
def watching(folder, act):
    """Calls `act(path, empties_it)` before each write below the folder."""
    lock, busy, seen = threading.RLock(), [], set()

    def watch(path, empties_it):
        with lock:
            kind = re.sub(REPEATED, "", str(path)), empties_it
            if not busy and folder in path.parents and (empties_it or path.exists()) and kind not in seen:
                seen.add(kind)
                busy.append(True)
                try:
                    act(path, empties_it)
                finally:
                    busy.clear()

    watchers.append(watch)
    try:
        yield
    finally:
        watchers.clear()
        for thread in threading.enumerate():  # a process would wait for Orbax's before it ends
            if thread.name.startswith(("async_save", "save_finalize")):
                thread.join()


def state_of(folder):
    """What a retry can depend on: each file's name and size, but for the insides of unfinished things."""
    files = {str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("*") if path.is_file()}
    is_complete = any(name.endswith(".complete.json") for name in files)
    vague = (
        r"(checkpoints/[^/]+|tensorboard|pieces|log\.jsonl|\.(?=[0-9a-f]{32})"
        + ("" if is_complete else r"|\.staged")
        + ").*"
    )
    return frozenset(re.sub(vague, r"\1", f"{name} {size}") for name, size in files.items())


def arguments(command, data, folder, epochs=2):
    run = f"--workdir={folder / 'run'}"
    settings = settings_for(data) | SMALL | {"train.epochs": epochs}
    return {
        "train": ["train", "--config=demo", run, *(f"--config.{key}={value}" for key, value in settings.items())],
        "calibrate": ["calibrate", run, "--config.calibration.score=knn"],
        "evaluate": ["evaluate", run, "--config.calibration.score=energy"],
        "export": ["export", run, f"--out={folder / 'out'}"],
    }[command]


@pytest.fixture(scope="module")
def start(data, tmp_path_factory):
    """A folder with a finished run. What compiles is made once, or hundreds of commands would take an hour."""
    with pytest.MonkeyPatch.context() as patch:
        made = {}

        def once(name, make, key=lambda *_: None):
            def remembered(*arguments):
                if (name, key(*arguments)) not in made:
                    made[name, key(*arguments)] = make(*arguments)
                return made[name, key(*arguments)]

            return remembered

        patch.setattr(train, "Learner", once("learner", train.Learner, lambda _, options, *__: options))
        patch.setattr(export, "_serialised", once("function", export._serialised))
        patch.setattr("soar_jax.experiment.evaluate.write_report", lambda path, *_: path.write_text("report"))
        folder = tmp_path_factory.mktemp("start")
        assert soar(*arguments("train", data, folder, epochs=1))[0] == 0
        yield folder


@pytest.fixture(scope="module")
def answers(data):
    """What `predict` says with the run's model and with the export, or None where there is none."""
    known = {}

    def of_model(folder):
        if not model_files.has_model(folder):
            return None
        key = json.dumps(model_files.read_files(folder).record)  # it has the weights' checksum, which reading verifies
        if key not in known:
            known[key] = answer(folder, data)
        return known[key]

    return lambda folder: (of_model(folder / "run"), of_model(folder / "out"))


@pytest.mark.parametrize("command", ["train", "calibrate", "evaluate", "export"])
def test_a_kill_or_a_failure_at_any_write(command, start, data, answers, tmp_path, record_property):
    killed, retried = [], set()

    def kill(path, empties_it):
        """A kill runs no clean-up, so it leaves the folder just as it is now."""
        copy = tmp_path / f"killed-{len(killed)}"
        with contextlib.suppress(shutil.Error):  # Orbax's threads may rename a file meanwhile
            shutil.copytree(whole, copy)
        if empties_it and (place := copy / path.relative_to(whole)).parent.exists():
            place.write_bytes(b"")
        killed.append(copy)

    def fail(writes, number, *_):
        if next(writes) == number:
            raise OSError(errno.ENOSPC, "No space left on device")

    def check(folder):
        assert answers(folder) in (old, new)
        if (state := state_of(folder)) not in retried:
            retried.add(state)
            status, output = soar(*arguments(command, data, folder))
            assert status == 0 and answers(folder) == new, output
            assert not list(folder.rglob(".staged"))
        shutil.rmtree(folder, ignore_errors=True)  # after a failed save, Orbax's threads may still write to it

    with watching(whole := shutil.copytree(start, tmp_path / "whole"), kill):
        assert soar(*arguments(command, data, whole))[0] == 0
    old, new = answers(start), answers(whole)
    assert len(killed) > 5 and (old == new) == (command == "evaluate")
    record_property("writes", len(killed))
    for number, folder in enumerate(killed):
        check(folder)
        with watching(shutil.copytree(start, folder), functools.partial(fail, itertools.count(), number)):
            status, output = soar(*arguments(command, data, folder))
        assert "Traceback" not in output and (status == 0 or "No space left" in output), output
        check(folder)
