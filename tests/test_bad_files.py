"""Unreadable videos: `soar check`, the check before a run, and the loaders."""

import itertools
import shutil

import av
import numpy as np
import pytest
from commands import soar
from videos import damage_middle, video_set, waves, write_classes, write_image, write_video

from soar_jax import SoarError
from soar_jax.config import default_config
from soar_jax.config.options import LoaderOptions
from soar_jax.data.loader import known_batches

REASONS = {
    "empty.mp4": "it is empty",
    "text.mp4": "is not a video",
    "no-index.mp4": "is not a video",
    "audio.mp4": "it has no video stream",
    "cut.mp4": "cut short",
    "cut.mkv": "cut short",
    "cut.avi": "cut short",
    "missing.mp4": "it is missing",
}
FOUND_BY_DECODING = {"damaged.mp4": "it is damaged", "frames": "cut short"}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = write_classes(tmp_path_factory.mktemp("clips"), ["good"], 3)
    bad = root / "bad"
    damage_middle(bad / "damaged.mp4")
    (bad / "empty.mp4").touch()
    (bad / "text.mp4").write_text("<html>Not found</html>")
    (bad / "missing.mp4").symlink_to(bad / "nowhere")
    with av.open(bad / "audio.mp4", "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    noise = np.random.default_rng(0).integers(256, size=(40, 48, 64, 3), dtype=np.uint8)
    write_video(bad / "no-index.mp4", noise)
    write_video(bad / "cut.mp4", noise, muxer={"movflags": "faststart"})
    write_video(bad / "cut.mkv", noise)
    write_video(bad / "cut.avi", noise, "mpeg4")
    for number in range(3):
        write_image(bad / "frames" / f"{number}.jpg", noise[number])
    for name in ("no-index.mp4", "cut.mp4", "cut.mkv", "cut.avi", "frames/1.jpg"):
        (bad / name).write_bytes((bad / name).read_bytes()[: (bad / name).stat().st_size // 2])
    return root


def test_check_lists_classes_sizes_and_every_fault(clips):
    status, output = soar("check", clips)
    assert status == 1 and "13 video(s), 3 readable" in output and "10 problem(s)" in output
    assert "48x32 (1), 48x40 (1), 32x32 (1)" in output and "Frames: 10 to 12" in output and " 3  good" in output
    for name, reason in (REASONS | FOUND_BY_DECODING).items():
        assert reason in output.partition(f"bad/{name}: ")[2].partition("\n")[0], name
    assert soar("check", clips / "good")[0] == 0


def test_the_check_before_a_run_finds_what_needs_no_full_decoding(clips):
    for _ in range(2):  # the second time, from its notes
        assert set(video_set(clips, tolerance=1).faults.by_id()) == {f"bad/{name}" for name in REASONS}
    with pytest.raises(SoarError, match=r"(?s)More than 1 of the 13.*audio\.mp4.*config\.data\.tolerance"):
        video_set(clips)


def test_check_finds_copies_and_overlapping_stretches(tmp_path):
    write_classes(tmp_path / "train", "ab", 1)
    write_classes(tmp_path / "test", "ab", 1, seed=1)
    shutil.copy(tmp_path / "train" / "a" / "0.mp4", tmp_path / "test" / "b" / "copy.mp4")
    write_video(tmp_path / "long.mp4", waves(50))
    (tmp_path / "unknown.csv").write_text("path,start,end,group\nlong.mp4,0,1,cam\n")
    (tmp_path / "outliers.csv").write_text("path,start,end,group\nlong.mp4,0.8,1.4,cam\nlong.mp4,1,2,cam\n")
    sets = {"train": "train", "test": "test", "unknown": "unknown.csv", "outliers": "outliers.csv"}
    status, output = soar("check", **{f"data.{role}": tmp_path / name for role, name in sets.items()})
    assert status == 1 and "2 problem(s)" in output and "from 1 group(s) that are also in" in output
    assert "b/copy.mp4 = a/0.mp4" in output and "long.mp4@0.8-1.4 = long.mp4@0-1" in output


def batches(videos, first, count, workers=1):
    config = default_config()
    config.clip.update(frames=8, interval=1, short_side=32)
    config.train.batch_size, config.data.workers = 5, workers
    return list(itertools.islice(known_batches(videos, LoaderOptions.of(config), first), count))


def test_training_replaces_bad_videos_the_same_way_every_time_and_names_them(clips, capsys):
    videos = video_set(clips, tolerance=1)
    whole = batches(videos, 0, 8)
    assert {videos.videos[number].label for _, numbers in whole for number in numbers} == {"good"}
    assert capsys.readouterr().err.count("damaged.mp4: it is damaged") == 1
    assert len(videos.faults.reasons) == 10
    np.testing.assert_equal(batches(video_set(clips, tolerance=1), 5, 3, workers=3), whole[5:])


def test_too_many_videos_that_go_bad_stop_the_run(tmp_path):
    videos = video_set(write_classes(tmp_path, "a", 4))
    (tmp_path / "a" / "0.mp4").unlink()
    assert len(batches(videos, 0, 2)) == 2
    (tmp_path / "a" / "1.mp4").unlink()
    with pytest.raises(SoarError, match="More than 1 of the 4"):
        batches(videos, 0, 2)
