"""Kills a run at random moments, some in the middle of a save, and compares its weights with an undisturbed run's.

python benchmarks/kills.py [KILLS] [ARGUMENTS OF launch/train.py]
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from soar_jax.training import checkpoints

DEMO = ("--config=demo", "--config.data.train=demo:calibration", "--config.train.epochs=30")
_SMALL = ("--config.clip.frames=4", "--config.clip.size=32")
_UNEVALUATED = ("--config.data.test=", "--config.data.unknown=", "--config.data.calibration=")
_LAST_SHARE = 0.6  # of the steps; the rest is room for the last kill to land


class Outcome(NamedTuple):
    identical: bool  # the weights and the optimiser's state, bit for bit
    torn_saves: int
    resumed_from: list[int]  # the newest checkpoint after each kill


def survive(kills: int, arguments: list[str], folder: Path) -> Outcome:
    rng, torn, resumed_from = random.Random(0), 0, []
    command = [sys.executable, str(Path(__file__).parents[1] / "launch" / "train.py"), *arguments, *_UNEVALUATED]
    calm, killed = folder / "calm", folder / "killed"

    def reached(step: int, since: float) -> bool:
        log = killed / "log.jsonl"
        return log.exists() and log.stat().st_mtime > since and log.read_text().count("\n") >= step

    def saving() -> bool:
        return any(killed.glob("checkpoints/*tmp*"))

    subprocess.run([*command, f"--workdir={calm}"], check=True, stdout=subprocess.DEVNULL)
    last = checkpoints.saved_steps(calm / "checkpoints")[-1]
    for number, step in enumerate(sorted(rng.sample(range(last // 10, int(_LAST_SHARE * last)), kills))):
        started, in_a_save = time.time(), number % 2 == 0
        with subprocess.Popen([*command, f"--workdir={killed}"], stdout=subprocess.DEVNULL) as process:
            if number % 10 == 9:
                time.sleep(rng.uniform(0, 8))  # while it starts up
            else:
                while not (reached(step, started) and saving() == in_a_save):
                    if process.poll() is not None:
                        raise SystemExit(f"The run ended with status {process.returncode} before kill {number + 1}.")
                    time.sleep(0.002)
                time.sleep(rng.uniform(0, 0.03))
            process.kill()
        torn += in_a_save and saving()
        resumed_from.append(checkpoints.latest_step(killed / "checkpoints") or 0)
    subprocess.run([*command, f"--workdir={killed}"], check=True, stdout=subprocess.DEVNULL)

    ends = [checkpoints.read(run / "checkpoints", last) for run in (calm, killed)]
    ours, theirs = ({name: array.tobytes() for name, array in end.items()} for end in ends)
    return Outcome(ours == theirs, torn, resumed_from)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        outcome = survive(int(sys.argv[1]) if sys.argv[1:] else 20, sys.argv[2:] or [*DEMO, *_SMALL], Path(scratch))
    print(f"{outcome.torn_saves} kills cut a save short. The run carried on from steps {outcome.resumed_from}.")
    print(f"Its weights are {'identical to' if outcome.identical else 'DIFFERENT from'} an undisturbed run's.")
    sys.exit(not outcome.identical)
