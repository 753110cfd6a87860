"""A small `focus` model of two-second actions, and a recording with known events."""

import numpy as np
import pytest
from actors import act, save_small_encoder
from commands import soar
from videos import write_video

import soar_jax

RATE, TAKE = 10, 20
CLASSES = ["bounce", "left", "right"]
TRUTH = [("left", 1.5, 3.5), ("circle", 6.5, 8.5), ("bounce", 11.5, 13.5)]


def write_at_rate(path, frames, **how):
    options = {"crf": "12", "preset": "ultrafast", "g": "10"}
    return write_video(path, frames, options=options, times=np.arange(len(frames)) / RATE, rate=RATE, **how)


def with_rests(action, seed, before=15, after=15):
    """An action between two rests. One such take after another has a cut between them."""
    take = act(action, seed, frames=TAKE)
    return np.concatenate([take[[0] * before], take, take[[-1] * after]])


def recorded_frames():
    return np.concatenate([with_rests(action, 100 + number) for number, (action, _, _) in enumerate(TRUTH)])


def fit(root, workdir, **settings):
    given = {"data.train": root / "clips", "focus.weights": root / "encoder", "test.scene_bias": False}
    return soar("train", "--config=custom:small", f"--workdir={workdir}", **given | settings)


@pytest.fixture(scope="session")
def studio(made_once):
    """A folder with clips/, encoder/, their run/, and day.mp4 with its events in truth.csv."""

    def fill(root):
        for action in CLASSES:
            for seed in range(4):
                write_at_rate(root / "clips" / action / f"{seed}.mp4", with_rests(action, [seed, len(action)], 3, 3))
        save_small_encoder(root / "encoder")
        write_at_rate(root / "day.mp4", recorded_frames())
        rows = [f"day.mp4,{label},{start},{end}" for label, start, end in TRUTH]
        (root / "truth.csv").write_text("\n".join(["path,label,start,end", *rows]))
        status, output = fit(root, root / "run", **{"data.recordings": root / "truth.csv"})
        assert status == 0, output
        (root / "output.txt").write_text(output)

    return made_once("studio", fill)


@pytest.fixture(scope="session")
def studio_model(studio):
    return soar_jax.load(studio / "run")


@pytest.fixture(scope="session")
def day_events(studio, studio_model):
    return [segment for segment in studio_model.timeline(studio / "day.mp4") if not segment.idle]
