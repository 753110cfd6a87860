"""Kills a run at random moments, some in the middle of a save, and compares its weights with an undisturbed run's.

python benchmarks/kills.py [KILLS] [ARGUMENTS OF launch/train.py]
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from soar_jax.training import checkpoints

DEMO = ("--config=demo", "--config.data.train=demo:calibration", "--config.train.epochs=16")
_UNEVALUATED = ("--config.data.test=", "--config.data.unknown=", "--config.data.calibration=")


def survive(kills: int, arguments: list[str], folder: Path) -> tuple[bool, int]:
    """Whether the weights and the optimiser's state end up the same, and how many kills cut a save short."""
    rng, torn = random.Random(0), 0
    command = [sys.executable, str(Path(__file__).parents[1] / "launch" / "train.py"), *arguments, *_UNEVALUATED]
    calm, killed = folder / "calm", folder / "killed"

    def saving() -> list[Path]:
        return list(killed.glob("checkpoints/*tmp*"))

    def kill(process: subprocess.Popen[bytes], moment: Callable[[], bool], delay: float) -> None:
        while not moment():
            if process.poll() is not None:
                raise SystemExit(f"The run ended with status {process.returncode} before all kills. Train for longer.")
            time.sleep(0.002)
        time.sleep(delay)
        process.kill()

    subprocess.run([*command, f"--workdir={calm}"], check=True, stdout=subprocess.DEVNULL)
    for number in range(kills):
        started, log = time.time(), killed / "log.jsonl"

        def stepped(log: Path = log, started: float = started) -> bool:
            step = checkpoints.latest_step(killed / "checkpoints") or 0
            return log.exists() and log.stat().st_mtime > started and log.read_text().count("\n") > step

        moments: list[tuple[Callable[[], bool], float]] = [
            (lambda: stepped() and bool(saving()), 0.03),
            (stepped, 1.0),
            (lambda: True, 6.0),  # while it starts up
            (stepped, 4.0),
        ]
        moment, longest = moments[number % len(moments)]
        with subprocess.Popen([*command, f"--workdir={killed}"], stdout=subprocess.DEVNULL) as process:
            kill(process, moment, rng.uniform(0, longest))
        torn += any(path.stat().st_mtime > started for path in saving())
        print(
            f"Kill {number + 1}: the newest checkpoint is {checkpoints.latest_step(killed / 'checkpoints')}", flush=True
        )
    subprocess.run([*command, f"--workdir={killed}"], check=True, stdout=subprocess.DEVNULL)

    ends = [(path := run / "checkpoints", checkpoints.saved_steps(path)[-1]) for run in (calm, killed)]
    values = [{name: array.tobytes() for name, array in checkpoints.read(*end).items()} for end in ends]
    return values[0] == values[1], torn


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 20
    with tempfile.TemporaryDirectory() as scratch:
        same, cut_short = survive(count, sys.argv[2:] or list(DEMO), Path(scratch))
    print(f"{count} kills, {cut_short} of them during a save. The weights are {'identical' if same else 'DIFFERENT'}.")
    sys.exit(not same)
