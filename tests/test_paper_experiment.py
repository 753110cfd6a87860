import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from torch_reference import ImageResNet, save_mmaction, save_places365


def lay_out(data, root):
    """The real files under the official split lists, trimmed to the files at hand, and UCF101 to three classes."""
    for name, lists in (("ucf101", "ucfTrainTestlist"), ("hmdb51", "testTrainMulti_7030_splits")):
        (root / name / lists).mkdir(parents=True)
        (root / name / "videos").symlink_to(data / "originals" / name)
        present = {path.name.encode() for path in (data / "originals" / name).glob("*/*")}
        present = {file for file in present if name != "ucf101" or file.startswith((b"v_Bi", b"v_Sw", b"v_Jug"))}
        for listing in (data / "annotations" / name / lists).iterdir():
            lines = listing.read_bytes().splitlines(keepends=True)
            kept = [line for line in lines if line.split()[0].rpartition(b"/")[2] in present]
            (root / name / lists / listing.name).write_bytes(b"".join(kept))


def test_the_papers_config_trains_every_head_on_real_videos(shared, seeded, tmp_path):
    lay_out(shared / "data", tmp_path / "data")
    save_mmaction(seeded.state_dict("i3d_r50"), tmp_path / "kinetics.pth", legacy=True)
    save_places365(ImageResNet(50, 365), tmp_path / "places365.pth.tar")
    root = Path(__file__).parents[1]
    settings = (
        "model.weights=kinetics.pth scenes.weights=places365.pth.tar data.unknown=hmdb51=hmdb51:data/hmdb51 "
        "train.batch_size=2 train.epochs=1 test.clips=1 test.crops=1 "
        "clip.frames=8 clip.short_side=72 clip.size=64 scenes.frames=1"
    )
    command = [sys.executable, root / "launch" / "train.py", f"--config={root / 'configs' / 'soar.py'}"]
    command += [f"--config.{setting}" for setting in settings.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    workdir = tmp_path / "runs" / "soar"
    records = [json.loads(line) for line in (workdir / "log.jsonl").read_text().splitlines()]
    assert len(records) == 2
    for record in records:
        terms = [record[f"{name}_loss"] for name in ("action", "reconstruction", "scene", "guide")]
        assert min(terms) > 0 and np.isclose(record["loss"], np.dot(terms, [1, 1, 1, 0.1]))
    assert np.load(workdir / "scenes.npz")["labels"].shape == (3, 365)
    metrics = json.loads((workdir / "metrics.json").read_text())
    assert metrics["videos"] == {"train": 3, "test": 3, "unknown/hmdb51": 2}
    assert set(metrics["unknown"]["hmdb51"]["uncertainty"]) > {"auroc", "fpr95", "tpr10", "aupr"}
