"""Fine-tuning with outliers, its studies, and cutting footage into outliers."""

import csv
import shutil

import numpy as np
import pytest
from commands import soar
from runs import logged, metrics_of, settings_for, train, weights
from videos import footage, waves, write_video

from soar_jax import read_frames
from soar_jax.config import load_config
from soar_jax.sources import demo
from soar_jax.studies.definitions import STUDIES
from soar_jax.studies.sweep import _configured, _run_name


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def finetune(baseline, outliers, workdir, **settings):
    settings = {"finetune.baseline": baseline, "data.outliers": outliers, "finetune.epochs": 1} | settings
    return soar("train", "--config=atypical", f"--workdir={workdir}", **settings)


def test_any_finished_run_is_finetuned_from_its_weights_and_left_untouched(data, run, tmp_path, no_more_reports):
    before = contents(run)
    status, output = finetune(run, data / "outliers", tmp_path / "tuned")
    assert status == 0 and "Fine-tuning soar (tiny)" in output, output
    assert contents(run) == before
    records, start, end = logged(tmp_path / "tuned"), weights(run), weights(tmp_path / "tuned")
    assert [record["learning_rate"] for record in records] == pytest.approx([0.001, 0.0005])
    assert records[0]["exposure_loss"] > 0 and records[0]["reconstruction_loss"] > 0
    assert all(0 < np.abs(end[path] - start[path]).max() < 0.01 for path in start if path[-1] == "kernel")

    # In one command, the baseline is a run of its own inside the work directory.
    shutil.copytree(run, tmp_path / "both" / "baseline")
    status, output = train(data, tmp_path / "both", **{"data.outliers": data / "outliers", "finetune.epochs": 1})
    assert status == 0 and output.index("Resuming from step 6") < output.index("Fine-tuning")
    np.testing.assert_equal(weights(tmp_path / "both"), end)


def test_a_baseline_that_does_not_fit_is_refused(data, run, tmp_path):
    def refusal(workdir=tmp_path / "tuned", outliers=data / "outliers", **settings):
        status, output = finetune(run, outliers, workdir, **settings)
        assert status == 1 and not (tmp_path / "tuned").exists()
        return output

    assert "untouched" in refusal(run) and "untouched" in refusal(run / "tuned")
    assert "config.clip.frames was 4" in refusal(**{"clip.frames": 8})
    assert "also in test" in refusal(outliers=f"a={data / 'outliers'},b={data / 'test'}")
    shutil.rmtree(run / "checkpoints" / "6")
    assert "at step 4 of 6" in refusal()
    status, _ = train(data, tmp_path / "tuned", **{"data.outliers": "absent", "finetune.epochs": 1})
    assert status == 1 and not (tmp_path / "tuned").exists()  # before any baseline is trained


def test_the_diversity_study_shares_its_baseline_and_ends_in_plots(data, finished, tmp_path, no_more_reports):
    shutil.copytree(finished[0], tmp_path / "soar" / "seed-0")
    settings = settings_for(data) | {"data.outliers": data / "outliers", "finetune.epochs": 1}
    status, output = soar("sweep", "diversity", "--config=demo", "--seeds=1", f"--workdir={tmp_path}", **settings)
    assert status == 0 and (output.count("Training soar"), output.count("Fine-tuning soar")) == (0, 3), output
    tuned = sorted(tmp_path.glob("soar-*/seed-0"))
    assert [len(logged(workdir)) for workdir in tuned] == [2, 2, 2]
    folder = tmp_path / "studies" / "diversity"
    with (folder / "comparison.csv").open(encoding="utf-8-sig") as file:
        rows = {row["row"]: float(row["mean"]) for row in csv.DictReader(file) if row["metric"] == "AUPR 1:5"}
    assert list(rows) == ["Baseline", "cartoon", "street", "cartoon + street"]
    assert rows["cartoon"] == pytest.approx(
        100 * metrics_of(tuned[0])["unknown"]["unknown"]["uncertainty"]["aupr_1to5"], abs=1e-3
    )
    assert {"diversity.pdf", "stability.pdf", "features.pdf"} < {path.name for path in folder.iterdir()}


def test_the_papers_studies_have_its_rows(monkeypatch, tmp_path):
    monkeypatch.setenv("SOAR_CACHE", str(tmp_path))
    monkeypatch.setattr(demo, "VIDEOS_PER_FAMILY", 1)
    config = load_config("atypical")
    config.data.outliers = "demo:atypical"
    assert list(STUDIES["atypical"](config)) == ["Baseline", "Control", "Gaussian", "Diving48", "Kinetics", "Atypical"]
    rows = STUDIES["diversity"](config)
    assert len({_run_name(config, _configured(config, name, row, 0)) for name, row in rows.items()}) == 16
    assert np.bincount([name.count("+") for name in list(rows)[1:]]).tolist() == [4, 6, 4, 1]


def test_clips_are_cut_at_shots_without_the_still_blank_and_short_ones(tmp_path):
    def shot(count, seed, tint):
        return (waves(count, seed=seed) * np.array(tint)).astype(np.uint8)

    still = shot(1, 2, [0.8, 0.2, 1]).repeat(40, axis=0)
    parts = [shot(50, 0, [1, 0.3, 0.3]), still, shot(150, 1, [0.2, 0.7, 0.9]), 0 * still, shot(10, 3, [1, 1, 0.2])]
    source = write_video(tmp_path / "footage" / "trailers" / "a.mp4", np.concatenate(parts))
    (tmp_path / "footage" / "broken.mp4").touch()
    status, output = soar("clips", tmp_path / "footage", tmp_path / "clips")
    assert status == 1 and "broken.mp4: it is empty" in output and "1 still, 1 blank and 1 shorter" in output
    clips = sorted((tmp_path / "clips" / "trailers" / "a.mp4").iterdir())
    assert [clip.stem for clip in clips] == ["0000000-0000049", "0000090-0000164", "0000165-0000239"]
    assert footage(clips[1]).frames == 75
    assert np.abs(read_frames(clips[1], [0, 74]).astype(int) - read_frames(source, [90, 164])).mean() < 4
    assert "inside the footage" in soar("clips", tmp_path / "footage", tmp_path / "footage" / "clips")[1]
