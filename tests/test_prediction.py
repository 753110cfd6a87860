"""Answers for single videos: the command, the Python interface and the export."""

import csv
import dataclasses
import functools
import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from commands import soar
from PIL import Image
from runs import metrics_of
from synthetic import NETWORK_SCORES, make_sets
from videos import footage, waves, write_video

import soar_jax
from soar_jax.inference import stored
from soar_jax.scoring.scores import SCORES


@pytest.fixture(scope="module")
def model(finished):
    return soar_jax.load(finished[0])


def test_evaluate_predict_python_and_the_export_give_one_score(data, finished, model, tmp_path):
    workdir, out = finished[0], tmp_path / "exported"
    evaluated = np.load(workdir / "scores" / "test.npz")
    files = [data / "test" / name for name in evaluated["ids"]]
    assert soar("export", "--workdir", workdir, "--out", out)[0] == 0
    lines = [json.loads(line) for line in soar("predict", "--workdir", out, "--json", data / "test")[1].splitlines()]
    assert [list(line) for line in lines] == [
        ["path", "label", "unknown", "score", "threshold", "top", "idle", "stranger"]
    ] * 6
    network = jax.export.deserialize(bytearray((out / "network.jaxexport").read_bytes()))
    logits = network.call(np.concatenate([model.clips(file) for file in files]))["logits"].reshape(6, 2, 3).mean(1)
    for scores in (
        [line["score"] for line in lines],
        [model.predict(f).score for f in files],
        3 / (np.exp(logits) + 1).sum(1),
    ):
        np.testing.assert_allclose(scores, evaluated["score/uncertainty"], rtol=1e-5)
    assert network.call(model.clips(files[0])[:1])["features"].shape == (1, 128)
    assert (
        np.mean([line["label"] == file.parent.name for line, file in zip(lines, files, strict=True)])
        == metrics_of(workdir)["accuracy"]
    )
    assert all(
        line["unknown"] == (line["score"] > line["threshold"]) and sum(line["top"].values()) == pytest.approx(1)
        for line in lines
    )
    assert str(data) not in (out / "model.json").read_text()


def test_an_array_is_judged_like_its_file(data, model):
    file = data / "unknown" / "0.mp4"
    frames = soar_jax.read_frames(file, range(10))
    assert np.abs(model.clips(frames) - model.clips(file)).mean() < 2
    assert model.predict(frames).score == pytest.approx(model.predict(file).score, rel=0.01)
    for wrong, message in ((frames / 255, "uint8 RGB"), (frames[0], "uint8 RGB"), ("absent.mp4", "it is missing")):
        with pytest.raises(soar_jax.SoarError, match=message):
            model.predict(wrong)


def test_a_bad_file_is_named_while_the_rest_go_on(data, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("=1+1.mp4", 'a,"b".mp4'):
        shutil.copy(data / "unknown" / "0.mp4", name)
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "folder").mkdir()
    status, output = soar("predict", "--workdir", finished[0], "--csv", "=1+1.mp4", "empty.mp4", "folder", 'a,"b".mp4')
    rows = [row for row in csv.reader(output.splitlines()) if len(row) == 7]
    assert status == 1 and "empty.mp4: it is empty" in output and "no videos in folder" in output
    assert [row[0] for row in rows] == ["path", "'=1+1.mp4", 'a,"b".mp4'] and rows[1][1:] == rows[2][1:]


def test_a_timeline_merges_the_verdicts_on_its_windows(finished, model, tmp_path, monkeypatch):
    frames = np.concatenate([waves(40, 32, 32), np.zeros((20, 32, 32, 3), np.uint8), waves(42, 32, 32)])
    file = write_video(tmp_path / "long.mp4", frames)
    one = np.load(finished[0] / "outputs" / "test.npz")["logits"]
    assert metrics_of(finished[0])["calibration"]["window_threshold"] == pytest.approx(
        (3 / (np.exp(one) + 1).sum(-1)).max()
    )

    def darkness(raw):
        dark = raw.luma.max((1, 2, 3)) < 30
        return {"logits": np.where(dark[:, None], -9.0, [0, 9.0, 0]), "view_features": np.zeros((len(dark), 1))}

    darkness.batch_size = darkness.small_batch_size = 3
    monkeypatch.setattr(model, "_encoders", [darkness])
    segments = list(model.timeline(file))
    assert [(s.unknown or s.label, s.idle) for s in segments] == [("run", False), (True, False), ("run", False)]
    assert [s.end for s in segments] == pytest.approx([1.6, 2.4, 4.08], abs=0.21)
    assert [(s.start, s.end) for s in model.timeline(frames[:2], fps=10)] == [(0, 0.2)]
    assert "0:04.1" in soar("predict", "--workdir", finished[0], "--timeline", file)[1]


def test_an_explanation_shows_the_clips_and_overwrites_nothing(data, finished, model, tmp_path):
    file = shutil.copy(data / "unknown" / "0.mp4", tmp_path)
    status, output = soar("predict", "--workdir", finished[0], "--explain", "--format=mp4", f"--out={tmp_path}", file)
    assert status == 0 and (footage(file).frames, footage(tmp_path / "0-2.mp4").frames) == (10, 8), output
    model.explain(file, tmp_path / "drawn.gif")
    with Image.open(tmp_path / "drawn.gif") as gif:
        drawn = np.asarray(gif.convert("RGB").crop((0, 0, 256, 256)).resize((32, 32)), float)
        assert gif.n_frames == 8 and 1 < np.abs(drawn - model.clips(file)[0, 0]).mean() < 60


@pytest.mark.parametrize("name", NETWORK_SCORES)
def test_a_saved_model_keeps_each_scores_fitted_state(name, model, finished):
    reference, sets = make_sets(["a", "b", "c"], evidence="exp" if name == "uncertainty" else None)
    if name == "bnn_svi":
        reference.head.update({f"{key}_rho": value - 3 for key, value in list(reference.head.items())})
    scorer = SCORES[name](reference)
    judge = dataclasses.replace(model._stored.judge, scorer=scorer)
    files = stored.to_files(dataclasses.replace(model._stored, judge=judge), "")
    restored = stored.from_files(files._replace(record=json.loads(json.dumps(files.record))), "").judge.scorer
    np.testing.assert_allclose(restored(sets["test"]), scorer(sets["test"]), rtol=1e-6)


def test_evaluating_other_views_leaves_the_model_and_damage_is_named(run, no_more_reports):
    before = (run / "model" / "model.json").read_text()
    assert soar("evaluate", "--workdir", run, **{"test.clips": 1})[0] == 0
    assert (run / "model" / "model.json").read_text() == before
    predict = functools.partial(soar, "predict", "--workdir", run, "a.mp4")
    (run / "model" / "weights.safetensors").write_bytes(b"")
    assert "is damaged" in predict()[1]
    (run / "model" / "model.json").write_text('{"format": 99}')
    assert "Upgrade soar_jax" in predict()[1]


def test_help_and_prediction_load_no_slow_libraries_and_nothing_of_training(data, finished):
    def loaded(code, *names):
        code = f"import sys; from soar_jax.cli import main; {code}; print([n for n in {names} if n in sys.modules])"
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.splitlines()[-1]

    predict = f"assert main({['predict', '--workdir', str(finished[0]), str(data / 'unknown')]}) == 0"
    training = ("soar_jax.training", "soar_jax.experiment", "grain", "tensorflow_datasets", "array_record", "orbax")
    assert loaded("pass", "jax", "av") == loaded(predict, *training, "matplotlib", "sklearn", "scipy.stats") == "[]"
