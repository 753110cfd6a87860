"""Contenders run in processes of their own and take turns, so that a machine's changing speed hits all alike."""

import contextlib
import dataclasses
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CLASSES, SCENES = 101, 365
TUNED_MALLOC = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_ARENA_MAX": "1",
}
Result = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Case:
    task: str  # "train", "inference", "matmul" or "loader"
    backbone: str = "i3d_r50"
    method: str = "edl"
    clips: int = 2
    frames: int = 32
    size: int = 224
    setting: str = ""  # words that choose among a contender's ways to run
    folder: str = ""  # for what the contenders share


def read_case() -> Case:
    return Case(**json.loads(sys.argv[1]))


def serve(run: Callable[[], float], summary: Callable[[], Result] = dict) -> None:
    """Calls `run` for each line of input. It waits for its work, and returns a value to compare the contenders by."""
    for _ in sys.stdin:
        wall, cpu, value = time.perf_counter(), time.process_time(), run()
        print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, value]), flush=True)
    print(json.dumps({"peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024} | summary()))


def race(contenders: dict[str, tuple[str, Case]], rounds: int) -> dict[str, Result]:
    """Each contender is a script here and its case. The first starts first, and may leave files for the others."""

    def turn(name: str, line: str | None = "\n") -> Any:
        process: Any = processes[name]
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(line) if line else process.stdin.close()
        if not (answer := process.stdout.readline()):
            raise SystemExit(f"The contender {name!r} failed; its error is above.")
        return json.loads(answer)

    processes, first, results = {}, {}, {}
    with contextlib.ExitStack() as running:
        for name, (script, case) in contenders.items():
            command = [sys.executable, str(Path(__file__).with_name(script)), json.dumps(dataclasses.asdict(case))]
            settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | (TUNED_MALLOC if "malloc" in case.setting else {})
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            processes[name] = running.enter_context(subprocess.Popen(command, env=os.environ | settings, **pipes))
            first[name] = turn(name)  # compiles
        # The second of two calls counts, as in a steady loop: a virtual machine reclaims the memory that lies idle.
        laps = [{name: [turn(name), turn(name)][1] for name in contenders} for _ in range(rounds)]
        for name in contenders:
            seconds, cpu = (statistics.median(lap[name][column] for lap in laps) for column in (0, 1))
            results[name] = {"seconds": seconds, "cpu_seconds": cpu, "value": first[name][2]}
            results[name] |= {"compile_seconds": max(first[name][0] - seconds, 0)} | turn(name, None)
    return results
