"""What a user would build in place of `focus`: `transformers`' V-JEPA 2 on 16 frames of 256 pixels, and a linear probe.

As a contender it goes from files to answers, ours or this way. `python benchmarks/probe_contender.py TASK` instead
gives the probe's accuracy and AUROC on a task of the suite. It keeps each video's features, so a repeat carries on.
"""

import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import Case, read_case, serve

import soar_jax
from soar_jax.config import default_config
from soar_jax.runtime.storage import cache_dir, file_digest
from soar_jax.sources.listing import read_source

_FRAMES, _SHORT_SIDE, _SIDE = 16, 292, 256  # as its video processor has them
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


@functools.cache
def _network(precision: str) -> Any:
    import torch
    import transformers

    repository, revision = default_config().focus.weights.removeprefix("hf:").split("@")
    network: Any = transformers.VJEPA2Model.from_pretrained(repository, revision=revision, dtype=precision)
    return network.eval().to("cuda" if torch.cuda.is_available() else "cpu")


def features(path: str, precision: str) -> np.ndarray:
    """Returns the mean token of frames that are spread over a video."""
    import cv2
    import decord
    import torch

    video = decord.VideoReader(path)
    frames = video.get_batch(np.linspace(0, len(video) - 1, _FRAMES).round()).asnumpy()
    scale = _SHORT_SIDE / min(frames.shape[1:3])
    frames = np.stack([cv2.resize(frame, None, fx=scale, fy=scale) for frame in frames])
    top, left = ((length - _SIDE) // 2 for length in frames.shape[1:3])
    clip = (frames[None, :, top : top + _SIDE, left : left + _SIDE] / np.float32(255) - _MEAN) / _DEVIATION
    network = _network(precision)
    with torch.inference_mode():
        tokens = network.get_vision_features(torch.from_numpy(clip).movedim(-1, 2).to(network.device, network.dtype))
        return tokens.float().mean(1)[0].cpu().numpy()


def time_answers(case: Case) -> None:
    """`case.folder` has the videos, and our work directory. Any probe costs the same, so this one is random."""
    paths = sorted(map(str, Path(case.folder, "videos").iterdir()))
    if "ours" in case.setting:
        model = soar_jax.load(Path(case.folder, "run"))
        serve(lambda: len(list(model.predict_all(paths))))
    else:
        precision = "bfloat16" if "bfloat16" in case.setting else "float32"
        probe = np.random.default_rng(0).normal(size=(1024, 10))
        serve(lambda: len([(features(path, precision) @ probe).argmax() for path in paths[: case.clips]]))


def measure(task: Path) -> None:
    """Prints the accuracy, and the AUROC of the largest logit."""

    def kept_features(path: str) -> np.ndarray:
        if not (file := cache_dir("probe") / f"{file_digest(path)}.npy").exists():
            np.save(file, features(path, "float32"))
        return np.load(file)

    sets = {part: read_source(str(task / f"{part}.csv"), part) for part in ("train", "test", "unknown")}
    points = {part: np.stack([kept_features(video.media.name) for video in videos]) for part, videos in sets.items()}
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    probe.fit(points["train"], [video.label for video in sets["train"]])
    accuracy = probe.score(points["test"], [video.label for video in sets["test"]])
    known, unknown = (-probe.decision_function(points[part]).max(1) for part in ("test", "unknown"))
    print(f"{task.name}: {100 * accuracy:.1f} / {100 * soar_jax.detection_metrics(known, unknown)['auroc']:.1f}")


if __name__ == "__main__":
    time_answers(read_case()) if sys.argv[1].startswith("{") else measure(Path(sys.argv[1]))
