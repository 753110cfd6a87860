"""A figure comes with whatever would make it misleading, or is left out."""

import json
import re
import shutil
import unicodedata

import numpy as np
import pytest
from commands import soar
from runs import metrics_of, train
from synthetic import make_sets
from videos import waves, write_classes, write_video

import soar_jax
from soar_jax.data.overlap import Roster, find_overlaps
from soar_jax.data.video_sets import verify
from soar_jax.scoring import anchored, scene_bias
from soar_jax.scoring.analysis import analyse
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.scores import SCORES
from soar_jax.scoring.threshold import Calibration
from soar_jax.sources.listing import read_source


def overlaps(run):
    return {(o["name"], o["other"]): (o["videos"], o["groups"]) for o in metrics_of(run)["overlap"]}


def test_training_videos_among_the_test_or_unknown_ones_are_told_everywhere(data, run, tmp_path):
    copies = shutil.copytree(data / "train", tmp_path / "copies")
    sets = {"data.test": copies, "data.unknown": copies / "run", "data.train": "gone"}
    status, output = soar("evaluate", "--workdir", run, **sets)
    assert status == 0 and "6 video(s) of test are also in train" in output
    assert overlaps(run) == {
        ("test", "train"): (6, 0),
        ("unknown/unknown", "train"): (2, 0),
        ("unknown/unknown", "test"): (2, 0),
    }
    page = (run / "report.html").read_text()
    assert page.index("6 video(s) of test are also in train") < page.index("It names the right action")
    assert "6 video(s) of test are also in train" in soar("compare", run, f"--out={tmp_path / 'out'}")[1]
    del sets["data.train"]
    assert "2 video(s) of unknown/unknown are also in train" in soar("calibrate", "--workdir", run, **sets)[1]


def test_shared_groups_are_told_by_training_and_evaluation(data, tmp_path, no_more_reports):
    for name, labels, groups in (("train", ["jump", "run", "sit"], "ab"), ("test", ["run", "sit"], "bc")):
        rows = [f"{label}/{n}.mp4,{label},{groups[n]}" for label in labels for n in (0, 1)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,label,group", *rows]))
    sets = {f"data.{name}": f"{tmp_path / name}.csv::root={data / name}" for name in ("train", "test")}
    finding = "2 video(s) of test are from 1 group(s) that are also in train: b"
    assert finding in train(data, run := tmp_path / "run", **sets, **{"data.unknown": ""})[1]
    (tmp_path / "train.csv").unlink()
    assert finding in soar("evaluate", "--workdir", run)[1] and overlaps(run) == {("test", "train"): (0, 1)}


def test_a_class_without_test_videos_is_named(finished):
    workdir, output = finished
    assert "says nothing of jump" in output and metrics_of(workdir)["untested_classes"] == ["jump"]
    assert re.search(r"jump</td><td>0</td><td>not measured", (workdir / "report.html").read_text())


def test_a_class_that_the_model_never_names_is_named():
    reference, sets = make_sets(classes := ["a", "b", "rare"])
    sets["train"].logits[..., 2] = -99
    assert analyse(sets, reference, classes, SCORES, "uncertainty", {}).metrics["unlearned_classes"] == ["rare"]


def test_a_rare_class_gets_a_kernel_centre(monkeypatch):
    monkeypatch.setattr(anchored, "_FEWEST_CENTRES", 32)
    labels, rng = np.repeat([0, 1], [2000, 2]), np.random.default_rng(0)
    features = rng.standard_normal((2002, 1, 64)) + 2 * rng.standard_normal((2, 1, 64))[labels]
    assert anchored.fit_regression(features, labels, 2).regression(features[-2:])[:, 0, 1].min() > 0.98


def test_check_finds_a_video_in_two_classes(tmp_path):
    write_classes(tmp_path, "ab", 1)
    shutil.copy(tmp_path / "a" / "0.mp4", tmp_path / "a" / "again.mp4")
    assert soar("check", tmp_path)[0] == 0
    shutil.copy(tmp_path / "a" / "0.mp4", tmp_path / "b" / "copy.mp4")
    status, output = soar("check", tmp_path)
    assert status == 1 and "in two of its classes: b/copy.mp4 = a/0.mp4" in output and "1 problem(s)" in output


@pytest.mark.parametrize("twin", [unicodedata.normalize("NFD", "café"), "Café", "café."])
def test_check_and_train_find_one_class_in_two_spellings(tmp_path, twin):
    write_classes(tmp_path / "clips", "ab", 1)
    (table := tmp_path / "clips" / "t.csv").write_text(f"path,label\na/0.mp4,café\nb/0.mp4,{twin}", encoding="utf-8")
    status, output = soar("check", table)
    assert status == 1 and "spelt in several ways" in output
    status, output = soar("train", "--config=custom:small", f"--workdir={tmp_path / 'run'}", **{"data.train": table})
    assert status == 1 and "spells one class in several ways" in output


def test_calibrating_shows_what_it_changes(data, run):
    status, output = soar("calibrate", "--workdir", run, **{"calibration.score": "knn", "calibration.rejection": 0.4})
    assert status == 0
    aurocs = [f"{metrics_of(run)['unknown']['unknown'][score]['auroc']:.1%}" for score in ("uncertainty", "knn")]
    assert re.search(r"AUROC against unknown +(\S+) +(\S+)", output).groups() == tuple(aurocs)
    for name, folder in (("6 test", data / "test"), ("3 unknown", data / "unknown")):
        share = np.mean([found.unknown for found in soar_jax.load(run).predict_all(sorted(folder.rglob("*.mp4")))])
        assert re.search(rf"of {name} videos +\S+ \(.*?\) +(\S+) \(", output)[1] == f"{share:.1%}"


def test_calibrating_refuses_a_new_class(data, run, tmp_path):
    more = write_classes(shutil.copytree(data / "train", tmp_path / "more"), ["wave"], 1, seed=8)
    status, output = soar("calibrate", "--workdir", run, **{"data.train": more})
    assert status == 1 and "wave/0.mp4 is new" in output


def test_evaluating_says_when_predict_has_another_threshold(finished, run, no_more_reports):
    output = soar("evaluate", "--workdir", run, **{"calibration.rejection": 0.4})[1]
    assert f"does not use this threshold, but {soar_jax.load(run).threshold:.4g}" in output
    assert "does not use" not in finished[1] and metrics_of(finished[0])["notes"] == []


def test_open_f1_does_not_punish_a_score_for_fitting_its_training_videos():
    reference, sets = make_sets(classes := ["a", "b", "c"])
    sets["calibration"] = make_sets(classes)[1]["test"]
    levels = {id(sets["train"]): -9, id(sets["unknown/unknown"]): 9}

    def score(level):
        return lambda _: lambda videos: np.linspace(0, 1, len(videos.ids)) + level(videos)

    makers = {"perfect": score(lambda videos: levels.get(id(videos), 0)), "useless": score(lambda _: 0)}
    calibration = Calibration("perfect", 0.96, 0.96, 0.05, 90, "held_out")
    table = analyse(sets, reference, classes, makers, "perfect", {}, calibration).metrics["unknown"]["unknown"]
    assert table["perfect"]["open_f1"] < table["useless"]["open_f1"]  # the papers' threshold
    assert table["perfect"]["open_f1_calibrated"] > table["useless"]["open_f1_calibrated"] + 0.2


def test_two_points_make_no_trend():
    angles = np.linspace(0, 1.5, 20)
    placed = scene_bias.place(np.c_[np.cos(angles), np.sin(angles)], np.full(20, ""), np.array([[1.0, 0.0]]))
    trend = scene_bias.scene_bias(angles, angles, placed, placed)["known_in_unfamiliar"]
    assert (trend["aurocs"], trend["slope"], trend["correlation"]) == ([0.75, 0.25], None, None)


@pytest.mark.parametrize(
    ("score", "evidence", "level"),
    [
        *(("uncertainty", "exp", level) for level in (-60, -15, 15, 60, 900)),
        *(("max_probability", evidence, level) for evidence in ("exp", None) for level in (15, 60, 300)),
    ],
)
def test_scores_keep_their_order_at_extreme_logits(score, evidence, level):
    def outputs(top):
        logits = np.zeros((5, 1, 3), np.float32) + min(level - 9, 0)
        logits[:, 0, 0] = top + np.arange(5) / 10
        return Outputs.unnamed(logits, np.zeros((5, 1, 2), np.float16))

    scorer = SCORES[score](make_sets(["a", "b", "c"], evidence=evidence)[0])
    assert soar_jax.detection_metrics(scorer(outputs(level + 1)), scorer(outputs(level)))["auroc"] == 1


def test_recorders_files_are_videos_and_all_else_is_counted(tmp_path):
    write_video(tmp_path / "throw" / "a.mp4", waves(5))
    write_video(tmp_path / "clap" / "cam.h264", waves(5, seed=1)).rename(tmp_path / "clap" / "cam.264")
    status, output = soar("check", tmp_path)
    assert status == 0 and " 1  clap" in output and "Passed over" not in output
    (tmp_path / "wave").mkdir()
    for name in ("wave/cam.xyz", "throw/notes.txt", "throw/.hidden.mp4"):
        (tmp_path / name).touch()
    status, output = soar("check", tmp_path)
    assert status == 1 and "1 class folder(s) without a video: wave" in output
    assert "2 file(s) not named like videos: throw/notes.txt, wave/cam.xyz" in output and "1 hidden" in output


def test_what_was_passed_over_reaches_the_metrics(data, run, tmp_path, no_more_reports):
    (shutil.copytree(data / "unknown", tmp_path / "other") / "cam.xyz").touch()
    assert soar("evaluate", "--workdir", run, **{"data.unknown": tmp_path / "other"})[0] == 0
    sentence = "Passed over 1 file(s) not named like videos: cam.xyz"
    assert json.loads((run / "metrics.json").read_text())["passed_over"] == {"unknown/unknown": [sentence]}
    assert sentence in soar("predict", "--workdir", run, tmp_path / "other")[1]


def test_a_group_in_another_case_is_the_same_group(data, tmp_path):
    for name, group in (("train", "Anna B"), ("test", "anna  b.")):
        rows = [f"{label}/{n}.mp4,{label},{group if n else name}" for label in ("run", "jump") for n in (0, 1)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,label,group", *rows]))
    sources = {name: read_source(f"{tmp_path / name}.csv::root={data / 'train'}", name) for name in ("train", "test")}
    (found,) = find_overlaps({name: Roster.of(verify(name, videos, 0, 0)) for name, videos in sources.items()})
    assert (found.groups, found.videos_in_groups) == (1, 2)
