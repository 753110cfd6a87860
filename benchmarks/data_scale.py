"""Time and memory of the data path at scale. Each case makes its own input and runs in a fresh process.

python benchmarks/data_scale.py [list] [table] [hour] [epoch]
"""

import itertools
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from long_video import repeat_video

from soar_jax import read_frames
from soar_jax.config import default_config
from soar_jax.config.options import LoaderOptions
from soar_jax.data.loader import known_batches
from soar_jax.data.video_sets import verify
from soar_jax.sources.listing import read_source

LISTED_VIDEOS, EPOCH_VIDEOS, HOUR = 2_500_000, 40_000, 3600 * 25


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def write_video(path: Path, frames: int, height: int, width: int) -> None:
    texture = np.random.default_rng(0).integers(256, size=(height // 8, width // 8, 3), dtype=np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = height, width
        for number in range(frames):
            frame = np.roll(texture.repeat(8, 0).repeat(8, 1), number, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def long_list(folder: Path, table: bool) -> str:
    with (path := folder / "videos.txt").open("w") as file:
        file.write("path,label,start,end,group\n" if table else "")
        for n in range(LISTED_VIDEOS):
            name = f"train/action_number_{n % 700}/{n:011x}_000100_000110.mp4"
            file.write(
                f"{name},action {n % 700},{n / 100},{n / 100 + 10},{n // 3:011x}\n" if table else f"{name} {n % 700}\n"
            )
    start = time.perf_counter()
    videos = read_source(str(path), "train")
    return f"{len(videos)} videos in {time.perf_counter() - start:.1f} s, peak {peak_gigabytes():.2f} GB"


def hour(folder: Path) -> str:
    write_video(folder / "piece.mp4", 250, 360, 640)
    repeat_video(folder / "piece.mp4", folder / "hour.mp4", HOUR // 250)
    before, times = peak_gigabytes(), []
    for first in (HOUR - 100, HOUR // 2 + 150):
        start = time.perf_counter()
        read_frames(folder / "hour.mp4", range(first, first + 64, 2))
        times.append(time.perf_counter() - start)
    return f"first clip {times[0]:.2f} s, second {times[1]:.2f} s, peak grew by {peak_gigabytes() - before:.2f} GB"


def epoch(folder: Path) -> str:
    write_video(folder / "video.mp4", 12, 64, 64)
    (folder / "clips").mkdir()
    for number in range(EPOCH_VIDEOS):
        shutil.copy(folder / "video.mp4", folder / "clips" / f"{number}.mp4")
    config = default_config()
    config.clip.update(frames=8, interval=1, short_side=64)
    videos = verify("train", read_source(str(folder / "clips"), "outliers"), 0, 0)
    batches, peaks = known_batches(videos, LoaderOptions.of(config)), []
    for _ in range(5):
        for _ in itertools.islice(batches, EPOCH_VIDEOS // config.train.batch_size // 5):
            pass
        peaks.append(f"{peak_gigabytes():.3f}")
    batches.close()
    return f"peak after each fifth of {EPOCH_VIDEOS} videos: {', '.join(peaks)} GB"


def run(case: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        os.environ["SOAR_CACHE"] = name
        folder = Path(name)
        result = (
            long_list(folder, case == "table")
            if case in ("list", "table")
            else {"hour": hour, "epoch": epoch}[case](folder)
        )
        print(f"{case}: {result}")


if __name__ == "__main__":
    for case in sys.argv[1:] or ("list", "table", "hour", "epoch"):
        process = multiprocessing.get_context("spawn").Process(target=run, args=(case,))
        process.start()
        process.join()
