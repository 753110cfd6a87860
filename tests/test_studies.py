"""A study of someone's own method and score, from a file outside the package, and its comparison."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import soar
from runs import skip_report
from videos import write_classes

from soar_jax.config import load_config
from soar_jax.studies.definitions import STUDIES
from soar_jax.studies.sweep import _configured, _run_name

DOCS = Path(__file__).parents[1] / "docs"
LABEL = "=Mine | 100% <b>_x"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The extension is the example in the docs."""
    root = tmp_path_factory.mktemp("study")
    example = (DOCS / "studies.md").read_text().partition("```python\n")[2].partition("```")[0]
    ours = f"STUDIES['small'] = {{'BNN': Row({{'method': 'bnn'}}), {LABEL!r}: Row({{'method': 'centred'}}, 'margin')}}"
    (root / "mine.py").write_text(example + ours)
    settings = {"clip.frames": 2, "clip.short_side": 16, "clip.size": 16, "train.batch_size": 4, "train.epochs": 1}
    for seed, role in enumerate(("train", "test", "shifted", "unknown")):
        settings[f"data.{role}"] = write_classes(root / role, "ab", 2, seed)
    settings["data.calibration"] = ""
    settings["extension"] = root / "mine.py"

    def sweep(name="small"):
        return soar("sweep", name, "--config=demo", "--seeds=2", f"--workdir={root / 'runs'}", **settings)

    with pytest.MonkeyPatch.context() as patch:  # other tests cover the report, and it is the slowest part
        patch.setattr("soar_jax.experiment.evaluate.write_report", skip_report)
        status, output = sweep()
        assert status == 0, output
        yield root, sweep


def results(root, method):
    return [json.loads((root / "runs" / method / f"seed-{seed}" / "metrics.json").read_text()) for seed in (0, 1)]


def test_a_study_ends_in_tables_of_means_and_spreads(study):
    folder = study[0] / "runs" / "studies" / "small"
    with (folder / "comparison.csv").open(encoding="utf-8-sig") as file:
        rows = {(row["table"], row["row"], row["metric"]): row for row in csv.DictReader(file)}
    for row, method, score in (("BNN", "bnn", "bnn_svi"), (f"'{LABEL}", "centred", "margin")):
        values = [100 * metrics["unknown"]["unknown"][score]["aupr"] for metrics in results(study[0], method)]
        cell = rows["Against unknown", row, "AUPR"]
        assert [float(cell["mean"]), float(cell["std"])] == pytest.approx(
            [np.mean(values), np.std(values, ddof=1)], abs=1e-4
        )
    assert ("Known videos", "BNN", "Shifted top-1") in rows
    assert r"=Mine \| 100% \<b\>\_x" in (folder / "comparison.md").read_text()
    assert r"=Mine \textbar{} 100\% " in (folder / "comparison.tex").read_text()
    assert "&lt;b&gt;_x" in (folder / "comparison.html").read_text()
    assert (folder / "roc_unknown.pdf").read_bytes().startswith(b"%PDF")


def test_a_finished_study_trains_nothing_again(study):
    status, output = study[1]()
    assert status == 0 and output.count("Resuming from step 1") == 4 and "Training" not in output
    assert "Choose one of table1" in study[1]("table9")[1]


def test_an_own_method_trains_and_restores_but_its_code_runs_only_on_request(study, tmp_path):
    run = shutil.copytree(study[0] / "runs" / "centred" / "seed-0", tmp_path / "run")
    assert json.loads((run / "log.jsonl").read_text())["centre_loss"] > 0
    shutil.rmtree(run / "outputs")
    assert "--config.extension=FILE" in soar("evaluate", "--workdir", run)[1]
    assert soar("evaluate", "--workdir", run, extension=study[0] / "mine.py")[0] == 0
    assert json.loads((run / "metrics.json").read_text()) == results(study[0], "centred")[0]


def test_compare_groups_runs_by_their_settings_and_refuses_unlike_videos(study, tmp_path):
    runs = shutil.copytree(study[0] / "runs", tmp_path / "runs")
    status, output = soar("compare", runs, "--score=energy", f"--out={tmp_path}")
    aurocs = [100 * metrics["unknown"]["unknown"]["energy"]["auroc"] for metrics in results(study[0], "bnn")]
    line = next(line for line in output.partition("Against unknown")[2].splitlines() if line.startswith("bnn"))
    assert status == 0 and line.split()[:3] == ["bnn", "2", f"{np.mean(aurocs):.1f}"]
    assert "has no score 'bnn_svi'" in soar("compare", runs, "--score=bnn_svi", f"--out={tmp_path}")[1]
    assert (
        soar("evaluate", "--workdir", runs / "bnn" / "seed-0", **{"data.unknown": study[0] / "unknown" / "a"})[0] == 0
    )
    assert "different videos" in soar("compare", runs, f"--out={tmp_path}")[1]


@pytest.mark.parametrize(("name", "runs"), [("table1", 5), ("table2", 4), ("table3", 3), ("table5", 5), ("table6", 3)])
@pytest.mark.parametrize("config", ["soar", "demo"])
def test_the_papers_studies_are_valid_and_share_what_runs_they_can(config, name, runs):
    config = load_config(config)
    assert len({_run_name(config, _configured(config, label, row, 0)) for label, row in STUDIES[name].items()}) == runs
