"""How a finished run's model serves its users: its threshold, and the time and memory of `predict`.

python benchmarks/prediction.py WORKDIR [threshold] [start]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from long_video import repeat_video
from scipy import ndimage

from soar_jax.inference.stored import read_model
from soar_jax.scoring.threshold import conformal_threshold
from soar_jax.video.transcoding import write_mp4

_RATE, _SPLITS = 25, 1000


def threshold(workdir: Path) -> None:
    """Draws as many groups as the run calibrated on from all that it did not train on, and tests on the others."""
    calibration, rng = read_model(workdir).judge.calibration, np.random.default_rng(0)
    scores = {
        n: np.load(workdir / "scores" / f"{n}.npz")[f"score/{calibration.score}"]
        for n in ("train", "calibration", "test")
    }
    saved = [np.load(workdir / "outputs" / f"{name}.npz") for name in ("calibration", "test")]
    groups = [np.where(each["groups"] == "", each["ids"], each["groups"]) for each in saved]
    pooled, everyone, rates = np.r_[scores["calibration"], scores["test"]], np.concatenate(groups), []
    for _ in range(_SPLITS):
        chosen = np.isin(everyone, rng.choice(np.unique(everyone), len(np.unique(groups[0])), replace=False))
        rates.append(np.mean(pooled[~chosen] > conformal_threshold(pooled[chosen], calibration.rejection)))
    low, high = np.percentile(rates, [5, 95])
    print(f"Rejected of other groups: {np.mean(rates):.1%} on average, {low:.1%} to {high:.1%} in 90% of splits")
    print(f"By a threshold from the training scores: {np.mean(pooled > np.quantile(scores['train'], 0.95)):.1%}")


def write_footage(path: Path, seconds: int, height: int) -> Path:
    """Two seconds of a drifting texture in H.264, over and over."""
    width, rng = height * 16 // 9, np.random.default_rng(0)
    texture = ndimage.zoom(rng.integers(256, size=(40, 70, 3), dtype=np.uint8), (height / 30, height / 30, 1), order=1)
    write_mp4(
        piece := path.with_stem("piece"), np.stack([texture[:height, t : t + width] for t in range(2 * _RATE)]), _RATE
    )
    return repeat_video(piece, path, seconds // 2)


def measure(title: str, *arguments: object) -> None:
    command = [sys.executable, str(Path(__file__).parents[1] / "launch" / "predict.py"), *map(str, arguments)]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    print(
        f"{title}: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB" + " (FAILED)" * bool(status)
    )


if __name__ == "__main__":
    workdir, parts = Path(sys.argv[1]), sys.argv[2:] or ["threshold", "start"]
    if "threshold" in parts:
        threshold(workdir)
    with tempfile.TemporaryDirectory() as folder:
        if "start" in parts:
            measure("--help", "--help")
            for title, height in (("A first video", 360), ("10 s of 360p", 360), ("10 s of 1080p", 1080)):
                measure(title, f"--workdir={workdir}", write_footage(Path(folder, "clip.mp4"), 10, height))
