"""Trains on a Cloud TPU queued resource: creates it, installs this checkout, runs, and deletes it at the end."""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

from soar_jax.launchers.arguments import CHECKOUT, parse
from soar_jax.runtime import stopping
from soar_jax.runtime.errors import SoarError

_SHIPPED = ("soar_jax", "configs", "launch", "pyproject.toml", "README.md", "LICENSE")
_POLL_SECONDS, _PATIENCE = 30.0, 10  # the second counts questions in a row that get no answer
_WAITING = ("ACCEPTED", "CREATING", "WAITING_FOR_RESOURCES", "PROVISIONING")
_PASSING = ("CREATING", "PROVISIONING", "SUSPENDING")  # in which it cannot be deleted
_HANGING_UP = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []  # Windows has none
_SSH_KEY = "~/.ssh/google_compute_engine"
# The runtime's own Python can be too old.
_INSTALL = (
    "mkdir -p soar && tar -xzf soar.tar.gz -C soar && cd soar && python3 -m pip install --quiet --target=.uv uv && "
    ".uv/bin/uv venv --quiet --clear --python=3.12 && .uv/bin/uv pip install --quiet -e '.[tpu]'"
)
_STOP_LEFTOVERS = "pkill -KILL -f 'launch/[t]rain.py --distributed' || true"


def main(arguments: Sequence[str] | None = None) -> int:
    """Books a TPU, trains on it and deletes it, and returns the exit status."""
    parser = argparse.ArgumentParser("launch/tpu.py", description=__doc__, allow_abbrev=False)
    parser.add_argument("--name", required=True, help="of the queued resource and its node; it must be new")
    parser.add_argument("--zone", required=True)
    parser.add_argument("--accelerator-type", required=True, help="such as v5litepod-64")
    parser.add_argument("--runtime-version", required=True, help="such as v2-alpha-tpuv5-lite")
    parser.add_argument("--project", help="default: gcloud's")
    parser.add_argument("--spot", action="store_true", help="cheaper, and can be preempted")
    options = parse(parser, arguments)
    if not options.workdir.startswith("gs://"):
        parser.error("a TPU's disks vanish with it, so --workdir must be on gs://")
    config = Path(options.config.partition(".py")[0] + ".py")
    if ".py" in options.config and not (config.parts[0] == "configs" and (CHECKOUT / config).is_file()):
        parser.error("the workers get only this checkout, so put the config there and name it as configs/NAME.py")
    if not (options.dry_run or shutil.which("gcloud")):
        parser.error("there is no gcloud here; install the Google Cloud CLI")
    if not options.dry_run and _agent_lacks_key():
        parser.error(f"gcloud copies to a pod only if a running ssh-agent holds its key. Run: ssh-add {_SSH_KEY}")
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            stopping.handling(stopping.raise_for, signal.SIGTERM, *_HANGING_UP),
        ):
            with tarfile.open(archive := Path(folder, "soar.tar.gz"), "w:gz") as tar:
                for name in _SHIPPED:
                    tar.add(CHECKOUT / name, name, filter=lambda entry: None if "__pycache__" in entry.name else entry)
            return _Pod(options, archive).train()
    except SoarError as error:
        print(f"Error: {error}", file=sys.stderr)
        return stopping.FAILED
    except (KeyboardInterrupt, stopping.Preempted):
        return stopping.INTERRUPTED


def _agent_lacks_key() -> bool:
    """Tells whether gcloud would refuse to copy. It would make a missing key first, and that is in no agent either."""
    if not shutil.which("ssh-add"):
        return False
    held = subprocess.run(["ssh-add", "-l"], capture_output=True, text=True)
    if held.returncode:  # without an agent or any key in it, gcloud only warns
        return False
    ours = subprocess.run(["ssh-keygen", "-lf", Path(_SSH_KEY).expanduser()], capture_output=True, text=True)
    return bool(ours.returncode) or ours.stdout.split()[1] not in held.stdout


class _Pod:
    def __init__(self, options: argparse.Namespace, archive: Path) -> None:
        self._options = options
        self._archive = archive
        self._name = options.name
        self._ours = False

    def train(self) -> int:
        command = shlex.join([".venv/bin/python", "launch/train.py", "--distributed", *self._options.training])
        try:
            for attempt in range(self._options.retries + 1):
                if attempt:
                    print(f"Retry {attempt} of {self._options.retries}", flush=True)
                if attempt and self._state() == "ACTIVE":
                    self._on_workers(_STOP_LEFTOVERS)
                elif not self._set_up():
                    continue
                # gcloud runs a command again if its connection drops. The others are past meeting by then.
                only_once = f"mkdir .attempt-{uuid.uuid4().hex} || exit {stopping.HOST_LOST}"
                status, failed = self._on_workers(f"cd soar && {{ {only_once}; }} && {command}")
                if status == 0:
                    return 0
                if failed or (status == stopping.FAILED and self._state() == "ACTIVE"):
                    raise SoarError("Training failed, and would fail again. Its message is above.")
            print("Out of retries. The same command carries on from the last checkpoint.", file=sys.stderr)
            return stopping.PREEMPTED
        finally:
            self._release()

    def _set_up(self) -> bool:
        """Whether the pod is ready. If not, it was preempted on the way."""
        options = self._options
        self._release()
        if not options.dry_run and self._describe():
            raise SoarError(f"The queued resource {self._name} exists already. Delete it, or choose another --name.")
        kind = [f"--accelerator-type={options.accelerator_type}", f"--runtime-version={options.runtime_version}"]
        create = [
            "queued-resources",
            "create",
            self._name,
            f"--node-id={self._name}",
            *kind,
            *["--spot"] * options.spot,
        ]
        self._ours = True  # already now, in case of a Ctrl-C during the request
        if self._gcloud(*create)[0]:
            self._ours = False
            raise SoarError("gcloud could not create the TPU. Its message is above.")
        while (state := self._state()) in _WAITING:
            time.sleep(_POLL_SECONDS)
        if state == "FAILED":
            raise SoarError(f"The request for {self._name} failed. Look at the quota, the zone and the type.")
        if state != "ACTIVE":
            return False
        copy = ["tpu-vm", "scp", str(self._archive), f"{self._name}:soar.tar.gz", "--worker=all"]
        if (broken := self._gcloud(*copy)[0] or self._on_workers(_INSTALL)[0]) and self._state() == "ACTIVE":
            raise SoarError("Installing on the workers failed. The message is above.")
        return not broken

    def _release(self) -> None:
        if not self._ours:
            return
        self._ours = False
        with stopping.handling(self._say_why_waiting, signal.SIGINT, signal.SIGTERM, *_HANGING_UP):
            for _ in range(_PATIENCE):
                while (state := self._describe()) in _PASSING:
                    print(f"{self._name} is {state}, and is deleted as soon as that is over.", flush=True)
                    time.sleep(_POLL_SECONDS)
                if not self._gcloud("queued-resources", "delete", self._name, "--force")[0]:
                    return
                time.sleep(_POLL_SECONDS)
        raise SoarError(f"Could not delete {self._name}, which may still be billed. Delete it by hand.")

    def _say_why_waiting(self, _number: int, _frame: object) -> None:
        print(
            f"Stopping now would leave {self._name} billed. To do so all the same, kill -9 {os.getpid()}.", flush=True
        )

    def _state(self) -> str:
        for _ in range(_PATIENCE):
            if state := self._describe():
                return state
            time.sleep(_POLL_SECONDS)
        raise SoarError(f"gcloud does not tell the state of {self._name}.")

    def _describe(self) -> str:
        command = self._command("queued-resources", "describe", self._name, "--format=value(state.state)")
        if self._options.dry_run:
            print(shlex.join(command), " # until it is ACTIVE")
            return "ACTIVE"
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def _on_workers(self, script: str) -> tuple[int, bool]:
        # Without keep-alives, the connection to a preempted worker would hang.
        return self._gcloud(
            "tpu-vm", "ssh", self._name, "--worker=all", "--ssh-flag=-oServerAliveInterval=30", f"--command={script}"
        )

    def _gcloud(self, *arguments: str) -> tuple[int, bool]:
        """The exit status, and whether any host said that it failed for good."""
        print(shlex.join(command := self._command(*arguments)), flush=True)
        if self._options.dry_run:
            return 0, False
        failed = False
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        ) as process:
            try:
                for line in process.stdout or ():
                    print(line, end="", flush=True)
                    failed |= stopping.FAILURE_MARK in line
            except BaseException:
                process.terminate()
                raise
        return process.returncode, failed

    def _command(self, *arguments: str) -> list[str]:
        project = [f"--project={self._options.project}"] if self._options.project else []
        return ["gcloud", "compute", "tpus", *arguments, f"--zone={self._options.zone}", *project, "--quiet"]
