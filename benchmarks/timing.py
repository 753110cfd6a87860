"""What the contenders of benchmarks/run.py share. Each runs in a process of its own, and prints one line of JSON."""

import dataclasses
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

CLASSES, SCENES = 101, 365


@dataclasses.dataclass(frozen=True)
class Case:
    task: str  # "train", "inference" or "matmul"
    backbone: str
    method: str
    clips: int
    frames: int
    size: int
    setting: str = ""  # words that choose among a contender's ways to run
    folder: str = ""  # where ours leaves the weights and clips for PyTorch


def read_case() -> Case:
    return Case(**json.loads(sys.argv[1]))


def measure(run: Callable[[], float], repeats: int = 5) -> dict[str, Any]:
    """`run` waits for its work, and returns a value by which the contenders can be compared."""
    times, values = [], []
    for _ in range(repeats + 2):  # one to compile, and one to touch the memory
        start = time.perf_counter()
        values.append(run())
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times[2:])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"seconds": seconds, "compile_seconds": max(times[0] - seconds, 0), "peak_bytes": peak, "value": values[0]}
