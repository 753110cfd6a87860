"""Times every score, metric and scene analysis on saved random arrays of the paper's size.

python benchmarks/analysis.py [VIEWS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from soar_jax.runtime.memory import restart_with_tuned_allocator
from soar_jax.runtime.storage import Arrays, read_arrays, save_arrays
from soar_jax.scoring.analysis import analyse
from soar_jax.scoring.openness import open_macro_f1
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.scores import SCORES, Reference

SETS = {"train": (9537, 101), "test": (3783, 101), "unknown/mit": (30_500, 305)}  # videos and classes
FEATURES = 2048
CLASSES = [f"{number:03d}" for number in range(101)]


def make_set(videos: int, classes: int, views: int, centres: np.ndarray, kernel: np.ndarray) -> Arrays:
    rng, numbers = np.random.default_rng(videos), np.arange(videos) % classes
    features = centres[numbers + (classes > 101) * 101] + 2 * rng.random((videos, FEATURES), np.float32)
    return {
        "ids": np.arange(videos).astype(str),
        "labels": np.char.zfill(numbers.astype(str), 3),
        "groups": np.full(videos, ""),
        "logits": (features @ kernel)[:, None] + rng.standard_normal((videos, views, 101), np.float32),
        "view_features": features.astype(np.float16)[:, None].repeat(views, 1),
        "features": features,
        "scene_features": rng.random((videos, FEATURES), np.float32),
    }


def main(views: int) -> None:
    restart_with_tuned_allocator()  # as the commands do
    centres = np.random.default_rng(0).random((406, FEATURES), np.float32)
    head = {"kernel": (centres[:101] - 0.5).T / 30, "bias": np.zeros(101, np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        for name, (videos, classes) in SETS.items():
            save_arrays(Path(folder, f"{name}.npz"), make_set(videos, classes, views, centres, head["kernel"]))
        for evidence, default in (("exp", "uncertainty"), (None, "max_probability")):
            start = time.perf_counter()
            sets = {name: Outputs(**read_arrays(Path(folder, f"{name}.npz")), encoded={}) for name in SETS}
            loaded = time.perf_counter()
            reference = Reference(sets["train"], sets["train"].labels.astype(int), head, evidence, dropout=0.5)
            analysis = analyse(sets, reference, CLASSES, SCORES, default, {})
            print(
                f"{views} views, {evidence or 'softmax'} head, {len(analysis.scores['test'])} scores: "
                f"{time.perf_counter() - start:.1f} s, of which {loaded - start:.1f} s loading"
            )
            labels = sets["unknown/mit"].labels
            del sets, reference

    start = time.perf_counter()
    open_macro_f1(analysis.truths, analysis.answers["test"], labels, analysis.answers["unknown/mit"], 101)
    print(f"Open macro F1: {time.perf_counter() - start:.3f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
