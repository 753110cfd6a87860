"""Measures the review: how well it sorts and doubts real videos, and how quick it is with many.

python benchmarks/review.py groups RUN...    # purity of a run's unknown videos, and a new class from five of them
python benchmarks/review.py labels RUN       # where training videos with changed labels are listed
python benchmarks/review.py speed            # 1,000 training videos and 10,000 clips, with generated features

A RUN is a work directory of `focus` with labelled unknown videos, as `suite.py` leaves them. It is not changed.
"""

import argparse
import collections
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from playwright.sync_api import sync_playwright

import soar_jax
from soar_jax.data.motion.flow import PARTS, WIDTH
from soar_jax.experiment.review.board import key_of
from soar_jax.experiment.review.session import Review
from soar_jax.experiment.sets import sources_of
from soar_jax.experiment.workdir import Workdir
from soar_jax.inference import feature_cache
from soar_jax.sources.decisions import absolute_file
from soar_jax.sources.listing import read_source
from soar_jax.video.transcoding import write_mp4

_TAUGHT = 5
_CHANGED_SHARE, _LISTED_SHARE = 0.05, 0.1
_TRAINING, _CLIPS, _KNOWN, _UNKNOWN = 1000, 10_000, 10, 10


def groups(runs: list[Path], scratch: Path) -> None:
    """Reviews each run's unknown videos, and teaches it each of their classes from five, one class at a time."""
    for run in runs:
        (source,) = sources_of(Workdir(run).read().config, "unknown").values()
        review = _opened(shutil.copytree(run, scratch / run.name), source)
        truth = _labels_by_key(source)
        found = review.layout.groups
        pure = sum(max(collections.Counter(map(truth.get, keys)).values()) for keys in found)
        print(f"{run.name}: {sum(map(len, found))} of {len(truth)} videos are unknown, in {len(found)} groups", end="")
        print(f" for {len(set(truth.values()))} classes, with a purity of {pure / sum(map(len, found)):.1%}")

        best, accepted = [], []
        for label in sorted(set(truth.values())):
            members = [key for key in truth if truth[key] == label]
            taught = np.random.default_rng(0).choice(members, _TAUGHT, replace=False).tolist()
            review.decide(dict.fromkeys(review.ledger().decisions) | dict.fromkeys(taught, label))
            _update(review)
            cards = [review.layout.cards.get(key) for key in members if key not in taught]
            best.append(np.mean([card is not None and card.answer == label for card in cards]))
            accepted.append(np.mean([card is not None and card.answer == label and not card.unknown for card in cards]))
        print(
            f"  Of the rest, {np.mean(best):.1%} get the new class, and {np.mean(accepted):.1%} pass the threshold too"
        )


def labels(runs: list[Path], scratch: Path) -> None:
    """Gives some training videos another class, and looks for them at the top of the labels in doubt."""
    for run in runs:
        review = _opened(shutil.copytree(run, scratch / run.name))
        truth = _labels_by_key(Workdir(run).read().config.data.train)
        rng = np.random.default_rng(0)
        changed = rng.choice(list(truth), round(_CHANGED_SHARE * len(truth)), replace=False).tolist()
        review.decide({key: str(rng.choice(sorted(set(truth.values()) - {truth[key]}))) for key in changed})
        _update(review)
        listed = review.layout.doubted[: round(_LISTED_SHARE * len(truth))]
        print(f"{run.name}: {len(set(changed) & set(listed))} of {len(changed)} are among the first {len(listed)}")


def speed(_runs: list[Path], scratch: Path) -> None:
    """Fills the feature cache without the encoders, and then times the real command in Chromium."""
    write_mp4(
        clip := scratch / "clip.mp4", np.random.default_rng(0).integers(256, size=(16, 96, 128, 3), dtype="u1"), 8
    )
    for folder, count, kinds in (("train", _TRAINING, _KNOWN), ("new", _CLIPS, _KNOWN + _UNKNOWN)):
        for number in range(count):
            (path := scratch / folder / f"kind{number % kinds}" / f"{number}.mp4").parent.mkdir(
                exist_ok=True, parents=True
            )
            path.write_bytes(clip.read_bytes() + f"{folder}{number}".encode())  # so that no two are copies
    workdir = scratch / "run"
    with _generated_features():
        soar_jax.train(scratch / "train", workdir)
        review = _opened(workdir, str(scratch / "new"))
        review.decide(dict.fromkeys(review.layout.groups[0][:_TAUGHT], "new"))
        _update(review)  # puts the new videos' twins into the cache
        review.undo()
        review.wait()

    for videos in ([], [scratch / "new"]):
        command = [sys.executable, "-c", "from soar_jax.cli import run; run()", "review", "--no-browser"]
        start = time.perf_counter()
        with subprocess.Popen([*command, f"--workdir={workdir}", *videos], stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout
            try:
                address = next(line for line in server.stdout if line.startswith("Review at")).split()[-1]
                print(f"With {_CLIPS if videos else 0} clips: {_time_page(address, start)}")
            finally:
                server.terminate()


def _time_page(address: str, start: float) -> str:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(600_000)
        times = {}

        def lap(name: str, selector: str, since: float) -> float:
            page.wait_for_selector(selector)
            times[name] = (now := time.perf_counter()) - since
            return now

        page.goto(address)
        now = lap("from the command to the first lists", "#lists > *", start)
        page.reload()
        now = lap("the first screen", "#lists > *", now)
        page.click("#update")
        lap("Update model", "#figures th:text('Before')", now)
        page.click("#undo")
        page.wait_for_selector("#update:enabled")
    return ", ".join(f"{name} {seconds:.1f} s" for name, seconds in times.items())


@contextlib.contextmanager
def _generated_features() -> Iterator[None]:
    """Stands in for decoding and both encoders. A video's features lie around a centre that its folder has."""
    rng = np.random.default_rng(0)
    shapes = {"appearance": (1, 3, 1024), "flow": (1, PARTS, WIDTH)}
    centres: dict[str, Any] = collections.defaultdict(lambda: {name: rng.normal(size=shapes[name]) for name in shapes})

    def encode(encoders: list[Any], _viewer: Any, videos: Any, rows: list[int], _workers: int) -> Iterator[Any]:
        def features(row: int) -> list[dict[str, np.ndarray]]:
            centre = centres[Path(videos.videos[row].media.name).parent.name]
            drawn = {name: np.float16(x + 2 * rng.normal(size=x.shape)) for name, x in centre.items()}
            both = [{"appearance": drawn["appearance"]}, {"flow": drawn["flow"], "is_still": np.zeros(1, bool)}]
            return both[: len(encoders)]  # type: ignore[return-value]

        with (
            mock.patch.object(feature_cache, "decode_all", lambda rows, *_: (row for row in rows)),
            mock.patch.object(feature_cache, "encode_all", lambda _, rows: map(features, rows)),
        ):
            encoded = list(feature_cache.encode_videos(encoders, _viewer, videos, rows, _workers))
        yield from encoded

    with (
        mock.patch("soar_jax.experiment.set_pass.encode_videos", encode),
        mock.patch("soar_jax.experiment.encoded.focus.encode_videos", encode),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        yield


def _labels_by_key(source: str) -> dict[str, str]:
    return {key_of(absolute_file(video)): str(video.label) for video in read_source(source, "unknown")}


def _opened(workdir: Path, *sources: str) -> Review:
    review = Review(str(workdir), sources)
    review.start(lambda: soar_jax.load(workdir))
    _finish(review)
    return review


def _update(review: Review) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        review.update(review.layout.rejection)
        _finish(review)


def _finish(review: Review) -> None:
    review.wait()
    if error := review.status().error:
        raise SystemExit(error)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (groups, labels, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.part == "speed":
            os.environ["SOAR_CACHE"] = folder  # generated features must not stay in the user's cache
        parts[options.part](options.runs, Path(folder))
