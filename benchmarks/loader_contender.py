"""Times our loader, or MMAction2's steps for the same clips: 32 frames, every second one, cropped to 224 pixels."""

import itertools
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from timing import Case, read_case, serve

from soar_jax.config import default_config
from soar_jax.config.options import LoaderOptions
from soar_jax.data.loader import known_batches
from soar_jax.data.packing import pack
from soar_jax.data.video_sets import verify
from soar_jax.models.pixels import IMAGENET
from soar_jax.runtime.memory import restart_with_tuned_allocator
from soar_jax.sources.listing import read_source


def ours(case: Case) -> Callable[[], float]:
    config, source = default_config(), str(Path(case.folder, "videos"))
    config.train.batch_size, config.data.workers = 8, 2 if "two" in case.setting else 1
    if "packed" in case.setting:
        source = f"tfds:{pack(source, f'{case.folder}/packed', 256, 0, 0)}"
    videos, steps = verify("train", read_source(source, "outliers"), 0, 0), itertools.count(step=case.clips // 8)

    def run() -> float:
        # A new pipeline each turn, or it would read ahead while the others are timed. What it reads in vain counts.
        batches = known_batches(videos, LoaderOptions.of(config), next(steps))
        count = sum(len(numbers) for _, numbers in itertools.islice(batches, case.clips // 8))
        batches.close()
        return count

    return run


def mmaction(case: Case) -> Callable[[], float]:
    import decord

    cv2.setNumThreads(0)
    rng, files = (
        np.random.default_rng(0),
        [video.media.name for video in read_source(f"{case.folder}/videos", "outliers")],
    )
    lengths = [len(decord.VideoReader(file)) for file in files]
    for number, file in enumerate(files if "jpeg" in case.setting else ()):
        for time, frame in enumerate(decord.VideoReader(file)[:].asnumpy()):
            cv2.imwrite(f"{case.folder}/{number}_{time}.jpg", frame[..., ::-1])
    order = itertools.cycle(range(len(files)))

    def clip(number: int) -> np.ndarray:
        times = (rng.integers(max(lengths[number] - 64, 1)) + 2 * np.arange(32)) % lengths[number]
        if "jpeg" in case.setting:
            frames = [np.asarray(cv2.imread(f"{case.folder}/{number}_{t}.jpg", cv2.IMREAD_COLOR_RGB)) for t in times]
        else:
            frames = list(decord.VideoReader(files[number], num_threads=1).get_batch(times).asnumpy())
        height, width = (int(side * 256 / min(frames[0].shape[:2]) + 0.5) for side in frames[0].shape[:2])
        side, mirrored = rng.choice([256, 204]), rng.random() < 0.5
        top, left = rng.integers(2) * (height - side), rng.integers(2) * (width - side)
        result = np.empty((32, 224, 224, 3), np.float32)
        for frame, out in zip(frames, result, strict=True):
            frame = cv2.resize(cv2.resize(frame, (width, height))[top : top + side, left : left + side], (224, 224))
            out[...] = cv2.flip(frame, 1) if mirrored else frame
            cv2.subtract(out, np.array([IMAGENET.mean]), out)
            cv2.multiply(out, 1 / np.array([IMAGENET.deviation]), out)
        return result.transpose(3, 0, 1, 2)

    return lambda: sum(len(np.stack([clip(next(order)) for _ in range(8)])) for _ in range(case.clips // 8))


if __name__ == "__main__":
    restart_with_tuned_allocator()
    case = read_case()
    serve((mmaction if "mmaction" in case.setting else ours)(case))
