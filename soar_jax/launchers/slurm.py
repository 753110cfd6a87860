"""Trains on a Slurm cluster, with one process for each GPU. The job is requeued if its time runs out or a host dies."""

import argparse
import shlex
import subprocess
import sys
from collections.abc import Sequence

from soar_jax.config import default_config
from soar_jax.launchers.arguments import CHECKOUT, parse
from soar_jax.runtime.stopping import FAILED, FAILURE_MARK, INTERRUPTED

_WARNING_SECONDS = 180  # before the time limit, to finish a step and save
_CHECKPOINT_MINUTES = 2  # at a preemption or a plain scancel, srun kills its tasks before they can save
_USAGE_ERROR, _OUT_OF_MEMORY = 2, 253  # the second is srun's
_SCRIPT = """#!/bin/bash
restarts=${{SLURM_RESTART_COUNT:-0}}
if (( restarts > {retries} )); then echo "Giving up after {retries} retries" >&2; exit {failed}; fi
# Only scancel and preemption signal this shell. Slurm itself requeues after the second, and nobody may after the first.
trap 'stopped=1' TERM
output=$(mktemp)
srun --kill-on-bad-exit=0 --wait=300 {command} 2>&1 | (trap '' TERM; tee "$output")
status=${{PIPESTATUS[0]}}
if grep -qF {mark} "$output"; then status={failed}; stopped=1; fi
rm "$output"
case $status in 0|{final}) stopped=1;; esac
if [[ -z ${{stopped:-}} ]] && (( restarts < {retries} )); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Submits the job, or prints it, and returns the exit status."""
    parser = argparse.ArgumentParser("launch/slurm.py", description=__doc__, allow_abbrev=False)
    parser.add_argument("--nodes", type=int, required=True)
    parser.add_argument("--gpus-per-node", type=int, required=True)
    parser.add_argument("--cpus-per-gpu", type=int, default=8, help="they decode the videos (default: 8)")
    parser.add_argument("--time", default="24:00:00", help="of each attempt (default: 24:00:00)")
    parser.add_argument("--sbatch", action="append", default=[], help="passed on, as in --sbatch=--partition=gpu")
    options = parse(parser, arguments)

    is_usual = options.settings.train.checkpoint_minutes == default_config().train.checkpoint_minutes
    often = [f"--config.train.checkpoint_minutes={_CHECKPOINT_MINUTES}"] if is_usual else []
    training = [sys.executable, str(CHECKOUT / "launch" / "train.py"), *often, "--distributed", *options.training]
    script = _SCRIPT.format(
        retries=options.retries,
        failed=FAILED,
        final=f"{FAILED}|{_USAGE_ERROR}|{INTERRUPTED}|{_OUT_OF_MEMORY}",
        mark=shlex.quote(FAILURE_MARK),
        command=shlex.join([f"--cpus-per-task={options.cpus_per_gpu}", *training]),  # srun may not inherit it
    )
    command = ["sbatch", "--job-name=soar", "--requeue", "--open-mode=append", f"--signal=TERM@{_WARNING_SECONDS}"]
    command += [f"--nodes={options.nodes}", f"--time={options.time}", f"--cpus-per-task={options.cpus_per_gpu}"]
    command += [
        f"--ntasks-per-node={options.gpus_per_node}",
        f"--gpus-per-node={options.gpus_per_node}",
        *options.sbatch,
    ]
    if options.dry_run:
        print(f"{shlex.join(command)} <<'END_OF_JOB'\n{script}END_OF_JOB")
        return 0
    print("To save and stop the job: scancel --signal=INT JOB", file=sys.stderr)
    try:
        return subprocess.run(command, input=script, text=True).returncode
    except FileNotFoundError:
        parser.error("there is no sbatch here; run this on the cluster's login node")
