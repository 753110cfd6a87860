"""Folders, class filters and the spelling of sources."""

import math

import numpy as np
import pytest
from videos import mean_error, rgb_frames, touch, waves, write_image, write_video

from soar_jax import SoarError, read_frames
from soar_jax.sources.classes import class_names, class_numbers
from soar_jax.sources.listing import absolute, named_sources, read_source
from soar_jax.sources.presets import PRESETS
from soar_jax.video.media import Video


def listed(source, role="train"):
    return [(video.id, video.label) for video in read_source(source, role)]


def test_class_folders_as_people_keep_them(tmp_path):
    litter = ["run/._a.MP4", "run/notes.txt", "run/a_1.jpg", ".trash/x.mp4", "__MACOSX/run/a.mp4", "readme.md"]
    root = touch(tmp_path, "run/a.MP4", "run/day 2/#b [1].mov", "jump/clip/img_1.jpg", "jump/clip/img_2.jpg", *litter)
    (tmp_path / "run" / "loop").symlink_to(tmp_path)
    assert listed(root) == [("jump/clip", "jump"), ("run/a.MP4", "run"), ("run/day 2/#b [1].mov", "run")]


def test_only_training_and_test_videos_need_classes(tmp_path):
    root = touch(tmp_path, "a.mp4", "deep/er/b.mkv")
    assert listed(root, "unknown") == [("a.mp4", None), ("deep/er/b.mkv", "deep")]
    assert listed(f"{root}/a.mp4", "outliers") == [("a.mp4", None)]
    with pytest.raises(SoarError, match=r"have no class: a\.mp4"):
        read_source(root, "train")


@pytest.mark.parametrize("pattern", ["{}.png", "img_{:05d}.JPG", "shot 3 ({}).tif"])
def test_a_folder_of_images_is_a_video_in_the_order_of_their_numbers(tmp_path, pattern):
    frames = waves(12)
    for number, frame in enumerate(frames, 1):
        write_image(tmp_path / pattern.format(number), frame)
    touch(tmp_path, "flow_x_00001.jpg", "Thumbs.db", "._1.png")
    assert mean_error(read_frames(tmp_path, [11, 1, 9, 0]), frames[[11, 1, 9, 0]]) < 3


def test_two_series_of_images_in_one_folder_are_not_spliced(tmp_path):
    with pytest.raises(SoarError, match="several series"):
        read_frames(touch(tmp_path, "left_1.png", "right_1.png"), [0])


def test_class_filters(tmp_path):
    root = touch(tmp_path / "set", "golf/a.mp4", "ride bike/a.mp4", "wave/a.mp4")
    (tmp_path / "keep.txt").write_bytes(b"\xef\xbb\xbfWave\r\n\r\nride_bike\r\n")

    def classes(options):
        return [label for _, label in listed(f"{root}::{options}")]

    assert classes("only=wave, Golf") == ["golf", "wave"]
    assert classes("without=@hmdb51_overlap") == ["wave"]
    assert classes(f"only=@{tmp_path}/keep.txt::without=wave") == ["ride bike"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{}::without=gulf", "Did you mean 'golf'"),
        ("{}::without=@mit33", "has no class 'burying'"),
        ("{}::only=@typo", "@kinetics10"),
        ("{}::without=golf", "leaves no videos"),
        ("{}::keep=golf", "faulty option"),
        ("{}::root=x", "apply to list files"),
        ("{}/absent", "does not exist"),
        ("{}/empty", "no videos in"),
        ("ucf101/test9:{}", "Choose one of train1, test1"),
        ("tfds:{}/absent", "soar pack"),
    ],
)
def test_faulty_sources_are_explained(tmp_path, source, message):
    with pytest.raises(SoarError, match=message):
        read_source(source.format(touch(tmp_path, "golf/a.mp4", "empty/a.txt")), "train")


def test_the_presets_name_real_classes(shared):
    def names(pattern):
        return next((shared / "data" / "annotations").glob(pattern)).read_text().splitlines()

    hmdb51 = [path.name.partition("_test_")[0] for path in (shared / "data" / "annotations").glob("hmdb51/*/*")]
    official = {
        "ucf101_overlap": (8, [line.split()[1] for line in names("ucf101/*/classInd.txt")]),
        "hmdb51_overlap": (8, hmdb51),
        "hmdb51_soar_overlap": (12, hmdb51),
        "mit33": (33, names("mit/*")),
        "kinetics_overlap": (96, names("kinetics400/label_map*")),
        "kinetics10": (10, names("kinetics400/label_map*")),
    }
    for preset, classes in PRESETS.items():
        assert len(set(classes) & set(official[preset][1])) == len(classes) == official[preset][0]


def test_test_classes_are_matched_by_name():
    assert class_numbers(["sit", "jump_rope", "cafe\u0301"], ["Jump rope", "café", "run", "sit"]) == [3, 0, 1]
    assert class_numbers(["1-2", "12"], ["12", "1-2"]) == [1, 0]
    with pytest.raises(SoarError, match="1_2"):
        class_numbers(["1_2"], ["12", "1-2"])
    with pytest.raises(SoarError, match="'Run' and 'run'"):
        class_names([Video("a", "a", "run"), Video("b", "b", "Run")])


def test_named_sets_and_absolute_spellings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, "fps=25/a.mp4")
    assert named_sources("a=x::only=p,q, b=mit:y") == {"a": "x::only=p,q", "b": "mit:y"}
    assert named_sources("fps=25") == {"unknown": "fps=25"}
    assert absolute("mit/training:m::only=@mit33::without=@f") == (
        f"mit/training:{tmp_path}/m::only=@mit33::without=@{tmp_path}/f"
    )


def test_a_stretch_holds_the_frames_from_its_start_up_to_its_end(tmp_path):
    path = write_video(tmp_path / "long.mkv", waves(50), options={"g": "8"})
    (tmp_path / "cuts.csv").write_text("path,start,end\nlong.mkv,0.4,1\nlong.mkv,0:01.9,\nlong.mkv,9,10\n")
    middle, tail, beyond = read_source(str(tmp_path / "cuts.csv"), "unknown")
    assert tail.media.stretch == (1.9, math.inf)
    np.testing.assert_array_equal(rgb_frames(middle, [0, 14]), read_frames(path, [10, 24]))
    assert middle.media.open().frames == 15
    np.testing.assert_array_equal(rgb_frames(tail, [0, 1]), read_frames(path, [48, 49]))
    with pytest.raises(SoarError, match="no frame from 9 s"):
        rgb_frames(beyond, [0])
