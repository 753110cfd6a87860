"""Holding videos out, and the threshold that they set."""

import collections

import numpy as np
import pytest
from commands import soar
from hypothesis import given
from hypothesis import strategies as st
from runs import metrics_of, train
from videos import write_classes

import soar_jax
from soar_jax.config import default_config
from soar_jax.data.holdout import choose_held_out, divide, with_groups
from soar_jax.data.video_sets import Faults, VideoSet
from soar_jax.scoring.threshold import conformal_threshold
from soar_jax.video.files import File
from soar_jax.video.media import Video

SHARES = {"calibration": 0.2, "test": 0.1}


def listed(ids, digests=None):
    videos = with_groups(
        [Video(name, File(name), name.partition("/")[0]) for name in ids], default_config().data.group_pattern
    )
    digests = np.arange(1, len(ids) + 1, dtype=np.uint64) if digests is None else np.array(digests, np.uint64)
    return VideoSet(videos, digests, Faults("train", videos, 0.05), digests)


@given(st.integers(19, 300), st.sampled_from([0.05, 0.1, 0.3]))
def test_the_threshold_keeps_its_promise_and_no_lower_one_would(count, rejection):
    scores = np.random.default_rng(count).normal(size=count + 1)
    rejected = sum(scores[n] > conformal_threshold(np.delete(scores, n), rejection) for n in range(count + 1))
    assert rejected <= rejection * (count + 1) + 1e-9 < rejected + 1


def test_groups_come_from_the_source_then_the_name_then_the_subfolder():
    videos = [
        Video(name, File(name), "run") for name in ("run/v_Run_g08_c01.avi", "run/anna/1.mp4", "run/2.mp4", "x/y/3.mp4")
    ]
    videos.append(Video("run/anna/4.mp4", File(""), "run", "given"))
    assert [v.group for v in with_groups(videos, default_config().data.group_pattern)] == [
        "v_Run_g08",
        "anna",
        None,
        None,
        "given",
    ]
    assert with_groups([Video("run/cam7_12.mp4", File(""), "run")], r"cam\d+")[0].group == "cam7"


@given(st.lists(st.integers(8, 30), min_size=2, max_size=5), st.integers(0, 99))
def test_whole_groups_of_every_class_are_held_out(groups, seed):
    rng = np.random.default_rng(seed)
    ids = [
        f"{c}/v_{c}_g{g}_c{n}.avi"
        for c, count in enumerate(groups)
        for g in range(count)
        for n in range(rng.integers(2, 6))
    ]
    parts = divide(videos := listed(ids), choose_held_out(videos, SHARES))
    assert sorted(video.id for part in parts.values() for video in part.videos) == sorted(ids)
    assert sum(len({video.group for video in part.videos}) for part in parts.values()) == sum(groups)
    for job, share in SHARES.items():
        counts = collections.Counter(video.label for video in parts[job].videos)
        for label, total in collections.Counter(video.label for video in videos.videos).items():
            assert counts[label] > 0 and abs(counts[label] - share * total) <= 5


def test_a_person_who_does_every_action_stays_on_one_side():
    videos = listed([f"{action}/person{p}/{n}.mp4" for action in "ab" for p in range(4) for n in range(5)])
    parts = divide(videos, choose_held_out(videos, SHARES))
    assert {job: len({video.group for video in part.videos}) for job, part in parts.items()} == {
        "train": 2,
        "calibration": 1,
        "test": 1,
    }


@pytest.mark.parametrize(
    ("pattern", "count", "message"),
    [("{}/{}.mp4", 20, "Found no groups"), ("{}/all/{}.mp4", 20, "only 1 group"), ("{}/{}.mp4", 2, "too few videos")],
)
def test_missing_groups_and_too_few_videos_are_told_and_copies_stay_together(pattern, count, message, capsys):
    ids = [pattern.format(action, n) for action in "ab" for n in range(count)]
    parts = divide(videos := listed(ids, 1 + np.arange(len(ids)) // 2), choose_held_out(videos, SHARES))
    assert message in capsys.readouterr().out
    assert sum(len(set(part.digests)) for part in parts.values()) == count
    assert len(parts) == (3 if count > 2 else 1)


def test_a_folder_of_classes_is_enough_and_calibrate_moves_the_threshold(data, finished, tmp_path):
    clips = write_classes(tmp_path / "clips", ["jump", "run", "sit"], 5, seed=7)
    settings = {"data.train": clips, "data.test": "", "data.unknown": "", "calibration.holdout": 0.4, "train.epochs": 3}
    status, output = train(data, workdir := tmp_path / "run", **settings)
    assert status == 0 and "That rate needs at least 19 videos" in output, output
    ids = {name: set(np.load(workdir / "outputs" / f"{name}.npz")["ids"]) for name in ("train", "calibration", "test")}
    assert [len(each) for each in ids.values()] == [6, 6, 3] and len(set.union(*ids.values())) == 15
    held, tested = (np.load(workdir / "scores" / f"{name}.npz") for name in ("calibration", "test"))
    metrics, threshold = metrics_of(workdir), held["score/uncertainty"].max()
    assert soar_jax.load(workdir).threshold == metrics["calibration"]["threshold"] == threshold
    rejected = tested["score/uncertainty"] > threshold
    assert metrics["rejected"] == {"test": rejected.mean()}
    assert [each["rejected"] for each in metrics["classes"].values()] == list(rejected)
    assert "Called unknown" in (workdir / "report.html").read_text()

    changes = {"calibration.rejection": 0.3, "calibration.score": "knn"}
    assert soar("calibrate", "--workdir", workdir, **changes)[0] == 0
    assert soar_jax.load(workdir).threshold == np.sort(held["score/knn"])[4]
    assert "also in train" in soar("calibrate", "--workdir", workdir, **{"data.calibration": clips})[1]
