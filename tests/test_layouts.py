import json

import pytest
from videos import touch

from soar_jax import SoarError
from soar_jax.sources.layouts import LAYOUTS
from soar_jax.sources.listing import read_source


@pytest.mark.parametrize(
    ("source", "role", "videos", "classes"),
    [
        ("ucf101:{}/ucf101", "train", 9537, 101),
        ("ucf101:{}/ucf101", "test", 3783, 101),
        ("ucf101/test3:{}/ucf101", "train", 3696, 101),
        ("ucf101:{}/ucf101::without=@ucf101_overlap", "train", 8772, 93),
        ("hmdb51:{}/hmdb51", "train", 3570, 51),
        ("hmdb51:{}/hmdb51", "unknown", 1530, 51),
        ("hmdb51:{}/hmdb51::without=@hmdb51_overlap", "unknown", 1290, 43),
        ("mimetics:{}/mimetics", "test", 713, 50),
        ("{}/ucf101/ucfTrainTestlist/trainlist01.txt", "train", 9537, 101),
    ],
)
def test_the_official_lists_give_the_official_counts(shared, source, role, videos, classes):
    found = read_source(source.format(shared / "data" / "annotations"), role)
    assert (len({video.id for video in found}), len({video.label for video in found})) == (videos, classes)


def test_ucf101_groups_stay_on_one_side_of_its_split(shared):
    train, test = (read_source(f"ucf101:{shared}/data/annotations/ucf101", role) for role in ("train", "test"))
    assert train[0].group == "ApplyEyeMakeup/g08"
    assert len({video.group for video in train + test}) == 25 * 101
    assert not {video.group for video in train} & {video.group for video in test}


def test_kinetics_validation_keeps_its_missing_clips_in_the_list(shared):
    videos = read_source(f"kinetics400:{shared}/data/annotations/kinetics400", "test")
    names = (shared / "data" / "annotations" / "kinetics400" / "label_map_k400.txt").read_text().splitlines()
    assert sorted({video.label for video in videos}) == names
    assert videos[0].media.path.endswith("/0wR5jVB-WPk_000417_000427.mp4")


def found(source, root, role="train"):
    return [(video.media.path.removeprefix(f"{root}/"), video.label) for video in read_source(f"{source}:{root}", role)]


def test_kinetics_clips_are_found_however_a_mirror_files_them(tmp_path):
    files = ["train/-aaaaaaaaa__000001_000011.mp4", "train/shooting_goal_-soccer-/bbbbbbbbbbb.mkv"]
    replacement = "replacement/replacement_for_corrupted_k400/ccccccccccc_000003_000013.mp4"
    touch(tmp_path, *files, "train/ccccccccccc_000003_000013.mp4", replacement, "annotations/train.csv")
    (tmp_path / "annotations" / "train.csv").write_text(
        "label,youtube_id,time_start,time_end,split,is_cc\narchery,-aaaaaaaaa_,1,11,train,0\n"
        '"shooting goal (soccer)",bbbbbbbbbbb,2,12,train,0\nwriting,ccccccccccc,3,13,train,0\n'
    )
    labels = ["archery", "shooting goal (soccer)", "writing"]
    assert found("kinetics400", tmp_path) == list(zip([*files, replacement], labels, strict=True))


def test_moments_in_time(tmp_path):
    touch(tmp_path, "Moments_in_Time_Raw/validationSet.csv")
    (tmp_path / "Moments_in_Time_Raw" / "validationSet.csv").write_text("a+b/x.mp4,a+b,4,0\r\n")
    assert found("mit", tmp_path, "unknown") == [("Moments_in_Time_Raw/validation/a+b/x.mp4", "a+b")]


def test_diving48(tmp_path):
    touch(tmp_path, "rgb/-x_00001.mp4")
    (tmp_path / "Diving48_vocab.json").write_text(json.dumps([["Back", "15som"], ["Forward", "1som"]]))
    (tmp_path / "Diving48_V2_train.json").write_text(json.dumps([{"vid_name": "-x_00001", "label": 1}]))
    assert found("diving48", tmp_path) == [("rgb/-x_00001.mp4", "Forward+1som")]


def test_oops(tmp_path):
    touch(tmp_path / "oops_dataset", "oops_video/val/a fail.mp4", "annotations/val.txt")
    notes = tmp_path / "oops_dataset" / "annotations"
    for name in ("val.txt", "val_filtered.txt"):
        (notes / name).write_text("a fail\nno fail\n")
    marks = {
        "a fail": {"t": [-1, 2, 3], "rel_t": [-1, 0.2, 0.3]},
        "no fail": {"t": [-1, -1, 3], "rel_t": [-1, -1, 0.3]},
    }
    (notes / "transition_times_fixed.json").write_text(json.dumps({k: v | {"len": 10} for k, v in marks.items()}))
    assert len(found("oops", tmp_path, "unknown")) == 2
    assert found("oops/val_filtered", tmp_path, "unknown") == [("oops_dataset/oops_video/val/a fail.mp4", None)]


def test_the_atypical_set_keeps_its_test_subsets_out_of_training(tmp_path):
    folders = ("Sci_Fi", "animation", "unintentional", "abnormal", "surreal", "theatre")
    touch(tmp_path, *(f"videos/{folder}/a.mp4" for folder in folders))
    assert [label for _, label in found("atypical", tmp_path, "outliers")] == ["sci-fi", *folders[1:4]]
    assert [label for _, label in found("atypical", tmp_path, "unknown")] == ["surreal", "theatre"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_absent_data_set_says_where_to_get_it_and_where_it_goes(tmp_path, name):
    with pytest.raises(SoarError, match=rf"(?s)is missing.*https?://.*{tmp_path}/"):
        read_source(f"{name}:{tmp_path}", "unknown")


def test_a_malformed_row_is_named(tmp_path):
    touch(tmp_path, "ucfTrainTestlist/testlist01.txt")
    (tmp_path / "ucfTrainTestlist" / "testlist01.txt").write_text("A/v_A_g01_c01.avi \r\n\r\nnonsense\r\n")
    with pytest.raises(SoarError, match=r"testlist01\.txt, line 3"):
        read_source(f"ucf101:{tmp_path}", "test")
