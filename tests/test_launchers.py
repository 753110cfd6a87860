"""The launchers, against stand-ins for gcloud and for Slurm's programs."""

import json
import os
import signal
import subprocess
import sys

import pytest

from soar_jax.launchers import slurm, tpu
from soar_jax.runtime.stopping import FAILURE_MARK, handling

TRAINING = ["--", "--config=soar:pod", "--workdir=gs://bucket/run", "--config.data.train=my clips; $(touch hacked)"]
TPU = ["--name=pod", "--zone=z", "--accelerator-type=v5litepod-64", "--runtime-version=r", "--spot", "--retries=2"]
SLURM = ["--nodes=2", "--gpus-per-node=4", "--retries=2"]
STAND_IN = f"""#!{sys.executable} -S
import json, os, pathlib, subprocess, sys
folder, name, words = pathlib.Path(sys.argv[0]).parent, pathlib.Path(sys.argv[0]).name, sys.argv[1:]
with (folder / "calls").open("a") as calls:
    calls.write(json.dumps([name, *words]) + "\\n")
state = folder / "state"
if name == "sbatch":
    script = sys.stdin.read()
    for count in range(10):
        state.unlink(missing_ok=True)
        os.environ.update(SLURM_RESTART_COUNT=str(count), SLURM_JOB_ID="7")
        status = subprocess.run(["bash", "-c", script]).returncode
        if not state.exists():
            sys.exit(status)
elif name == "scontrol":
    state.touch()
elif name.startswith("ssh-"):
    print("256", "SHA256:other" if name == "ssh-add" and (folder / "keyless").exists() else "SHA256:ours")
elif "create" in words:
    state.write_text("WAITING_FOR_RESOURCES PROVISIONING PROVISIONING ACTIVE")
elif "delete" in words:
    if state.read_text().split()[0] in ("PROVISIONING", "SUSPENDING"):
        sys.exit(1)
    state.unlink()
elif "describe" in words and state.exists():
    now, *later = state.read_text().split()
    print(now)
    state.write_text(" ".join(later or [now]))
    if now != "ACTIVE" and (folder / "impatient").exists():
        os.kill(os.getppid(), 2)
elif name == "srun" or "launch/train.py" in " ".join(words):
    ending, *rest = (folder / "endings").read_text().split()
    (folder / "endings").write_text(" ".join(rest))
    if ending == "preempted" and name == "gcloud":
        state.write_text("SUSPENDING SUSPENDING SUSPENDING SUSPENDED")
    if ending == "failed":
        print({FAILURE_MARK!r})
    if ending == "cancelled":
        os.kill(os.getppid(), 15)
    sys.exit({{"finished": 0, "preempted": 75, "cancelled": 75, "lost": 76, "failed": 76, "crashed": 1}}[ending])
"""


@pytest.fixture
def launch(tmp_path, monkeypatch):
    for name in ("gcloud", "sbatch", "srun", "scontrol", "ssh-add", "ssh-keygen"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(tpu, "_POLL_SECONDS", 0)
    monkeypatch.chdir(tmp_path)

    def run(main, arguments, endings=""):
        (tmp_path / "endings").write_text(endings)
        (tmp_path / "calls").write_text("")
        status = main([*arguments, *TRAINING])
        assert not (tmp_path / "hacked").exists()
        calls = map(json.loads, (tmp_path / "calls").read_text().splitlines())
        return status, [call for call in calls if not call[0].startswith("ssh-")]

    return run


@pytest.mark.parametrize(
    ("endings", "status", "created"),
    [
        ("preempted lost finished", 0, 2),
        ("failed", 1, 1),
        ("lost crashed", 1, 1),
        ("preempted preempted preempted", 75, 3),
    ],
)
def test_a_tpu_is_retried_only_after_a_loss_and_always_released(launch, tmp_path, endings, status, created):
    found, calls = launch(tpu.main, TPU, endings)
    verbs = [call[4] for call in calls]
    assert (found, verbs.count("create"), verbs.count("delete"), verbs[-1]) == (status, created, created, "delete")
    runs = [word for call in calls for word in call if "launch/train.py" in word]
    assert len(runs) == len(endings.split()) and runs[0].endswith(
        f"--distributed {' '.join(TRAINING[1:3])} '{TRAINING[3]}'"
    )


def test_ctrl_c_again_and_again_while_it_is_provisioned_leaves_no_tpu(launch, tmp_path):
    (tmp_path / "impatient").touch()
    with handling(signal.default_int_handler, signal.SIGINT):  # a shell's background jobs ignore it
        assert launch(tpu.main, TPU)[0] == 130
    assert not (tmp_path / "state").exists()


def test_no_tpu_is_booked_that_nothing_could_be_copied_to(launch, tmp_path, capsys):
    (tmp_path / "keyless").touch()
    with pytest.raises(SystemExit):
        launch(tpu.main, TPU)
    assert "ssh-add ~/.ssh/google_compute_engine" in capsys.readouterr().err and not (tmp_path / "state").exists()


def test_a_command_that_gcloud_repeats_starts_no_second_trainer(launch, tmp_path):
    (script,) = (word for call in launch(tpu.main, TPU, "finished")[1] for word in call if "launch/train.py" in word)
    (python := tmp_path / "soar" / ".venv" / "bin" / "python").parent.mkdir(parents=True)
    python.symlink_to("/bin/echo")
    assert [subprocess.run(["bash", "-c", script.removeprefix("--command=")]).returncode for _ in "12"] == [0, 76]


def test_someone_elses_tpu_is_left_alone(launch, tmp_path):
    (tmp_path / "state").write_text("ACTIVE")
    status, calls = launch(tpu.main, TPU)
    assert status == 1 and [call[4] for call in calls] == ["describe"]


@pytest.mark.parametrize(
    ("endings", "status"),
    [("preempted lost finished", 0), ("failed", 1), ("lost crashed", 1), ("cancelled", 75), ("lost lost lost", 76)],
)
def test_a_slurm_job_is_requeued_only_after_a_loss(launch, endings, status):
    found, calls = launch(slurm.main, SLURM, endings)
    assert (found, [call[0] for call in calls[1:]]) == (
        status,
        " scontrol ".join(["srun"] * len(endings.split())).split(),
    )
    assert "--config.train.checkpoint_minutes=2" in calls[1]
    assert calls[1][-4:] == ["--distributed", *TRAINING[1:]] and {"--requeue", "--ntasks-per-node=4"} < set(calls[0])


def test_dry_runs_and_mistakes_run_nothing(launch, capsys):
    assert launch(tpu.main, [*TPU, "--dry-run"]) == launch(slurm.main, [*SLURM, "--dry-run"]) == (0, [])
    printed = capsys.readouterr().out
    assert [
        word for word in ("create pod", "--spot", "--worker=all", "delete pod", "sbatch", "srun") if word not in printed
    ] == []
    for mistake, message in (("--workdir=local", "must be on gs://"), ("--config.train.epoch=1", "Did you mean")):
        with pytest.raises(SystemExit):
            tpu.main([*TPU, *TRAINING, mistake])
        assert message in capsys.readouterr().err
