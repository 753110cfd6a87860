"""What people really bring is read, and nothing else is opened or given away."""

import json
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from commands import soar
from runs import settings_for, weights
from videos import waves, write_video

import soar_jax
from soar_jax.sources.listing import read_source
from soar_jax.training.checkpoints import saved_steps

ROOT = Path(__file__).parents[1]
PLAYLISTS = {
    "text.mp4": "ffconcat version 1.0\nfile other.ts\n",
    "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
}


@pytest.mark.parametrize("name", PLAYLISTS)
def test_a_playlist_is_not_a_video(tmp_path, name):
    write_video(tmp_path / "other.ts", waves(20))
    (tmp_path / name).write_text(PLAYLISTS[name])
    with pytest.raises(soar_jax.SoarError, match="is not a video"):
        soar_jax.read_frames(tmp_path / name, [0])


@pytest.mark.parametrize(("listed", "on_disk"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_table_finds_a_name_in_the_other_unicode_form(tmp_path, listed, on_disk):
    write_video(tmp_path / unicodedata.normalize(on_disk, "été/café.mp4"), waves(3))
    (tmp_path / "t.csv").write_text(unicodedata.normalize(listed, "path\nété/café.mp4"), encoding="utf-8")
    status, output = soar("check", tmp_path / "t.csv")
    assert status == 0 and "1 readable" in output


def test_cells_may_have_several_lines_but_a_stray_quote_hides_no_rows(tmp_path):
    def read(text):
        (tmp_path / "t.csv").write_text(text)
        return [(video.id, video.label) for video in read_source(str(tmp_path / "t.csv"), "train")]

    wrapped = '"file\nname",label,notes\na.mp4,"jump\nrope","one,\ntwo"\nb.mp4,run,\n'
    assert read(wrapped) == [("a.mp4", "jump rope"), ("b.mp4", "run")]
    for last_note in ("", 'wide"'):
        with pytest.raises(soar_jax.SoarError, match="line 2 has an unclosed quote"):
            read(f'path,label,notes\na.mp4,sit,"12 inches\nb.mp4,run,{last_note}\nc.mp4,run,\n')


def test_prediction_takes_the_sources_that_training_takes(data, finished, tmp_path):
    model, files = soar_jax.load(finished[0]), sorted((data / "unknown").iterdir())
    expected = [model.predict(file) for file in files]
    assert list(model.predict_all(str(data / "unknown"))) == expected
    assert list(model.predict_all(files[0])) == expected[:1]
    shutil.copytree(data / "unknown", tmp_path / "clips")
    (table := tmp_path / "t.csv").write_text("path;start;end\nclips/0.mp4;;\nclips/1.mp4;0,2;0,36")
    status, output = soar("predict", "--workdir", finished[0], "--json", table)
    whole, stretch = map(json.loads, output.splitlines())
    assert status == 0 and (whole["path"], whole["score"]) == (str(tmp_path / "clips" / "0.mp4"), expected[0].score)
    assert (stretch["start"], stretch["end"]) == (0.2, 0.36) and stretch["score"] != expected[1].score
    assert soar("predict", "--workdir", finished[0], "--csv", table)[1].startswith("path,start,end,label")


@pytest.mark.parametrize("first_format", [False, True])
def test_an_added_training_video_does_not_block_evaluation(data, run, tmp_path, no_more_reports, first_format):
    if first_format:
        (run / "rosters.npz").unlink(missing_ok=True)
    more = shutil.copytree(data / "train", tmp_path / "more")
    write_video(more / "run" / "added.mp4", waves(10, seed=9))
    status, output = soar("evaluate", "--workdir", run, **{"data.train": more, "test.clips": 1})
    assert status == 0 and "run/added.mp4 is new" in output
    assert json.loads((run / "metrics.json").read_text())["videos"]["train"] == 6
    (more / "sit" / "1.mp4").unlink()
    output = soar("train", "--config=demo", f"--workdir={run}", **settings_for(data) | {"data.train": more})[1]
    assert "run/added.mp4 is new" in output and (first_format or "sit/1.mp4 has gone" in output)


def test_a_full_disk_gets_one_message_and_costs_no_checkpoint(data, finished, run):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    code = f"{limit}; import sys; from soar_jax.cli import main; sys.exit(main(sys.argv[1:]))"
    settings = [f"--config.{key}={value}" for key, value in (settings_for(data) | {"train.epochs": 4}).items()]
    command = [sys.executable, "-c", code, "train", "--config=demo", f"--workdir={run}", *settings]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"})
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1, result.stderr
    assert "Cannot save a checkpoint" in result.stderr
    assert saved_steps(run / "checkpoints") == [4, 6]
    np.testing.assert_equal(weights(run), weights(finished[0]))


def test_escape_codes_in_names_never_reach_the_terminal(finished, tmp_path):
    (folder := tmp_path / "\x1b]0;title\x07").mkdir()
    (folder / "\x1b[2J\x9b.mp4").touch()
    write_video(folder / "\x1b[31m.mp4", waves(3))
    for arguments in (
        ["check"],
        ["predict", "--workdir", finished[0]],
        ["predict", "--workdir", finished[0], "--json"],
    ):
        output = soar(*arguments, tmp_path)[1]
        assert r"\x1b[2J\x9b.mp4: it is empty" in output and not set(output) & set("\x1b\x07\x9b")


def test_an_export_holds_no_path_of_this_machine(finished, tmp_path):
    assert soar("export", "--workdir", finished[0], "--out", tmp_path)[0] == 0
    content = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    for private in (Path(soar_jax.__file__).parent, "site-packages", finished[0]):
        assert str(private).encode() not in content
