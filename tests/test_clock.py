"""Frames are chosen, and times reported, by a video's own time line."""

import json

import numpy as np
import pytest
from commands import soar
from hypothesis import given
from hypothesis import strategies as st
from videos import footage, mean_error, rgb_frames, waves, write_video

import soar_jax
from soar_jax.config import load_config
from soar_jax.config.options import ClipOptions
from soar_jax.data.views import EvaluationViewer
from soar_jax.sources.listing import read_source
from soar_jax.video import decoding
from soar_jax.video.clock import Clock

UNEVEN = np.r_[np.arange(64) / 50, 1.28 + np.arange(16) / 12.5]  # a phone that slows down in the dark


def chosen_frames(video, clips=2):
    return [
        view.frames for view in EvaluationViewer(ClipOptions.of(load_config("custom:small")), clips, 1).views(video)
    ]


@pytest.mark.parametrize("late_from", [20, 59])
def test_a_pause_changes_no_choice_of_frames(tmp_path, late_from):
    times = np.arange(60) / 25 + 60 * (np.arange(60) >= late_from)
    plain, paused = write_video(tmp_path / "a.mp4", waves(60)), write_video(tmp_path / "b.mp4", waves(60), times=times)
    assert (
        chosen_frames(footage(paused)) == chosen_frames(footage(plain)) == [(*range(7, 36, 4),), (*range(21, 50, 4),)]
    )
    assert footage(paused, start=30).frames == 60 - late_from


def test_an_uneven_rate_is_sampled_by_the_clock_also_after_packing_and_cutting(tmp_path):
    file = write_video(tmp_path / "clips" / "a.mkv", waves(80), times=UNEVEN)
    assert soar("pack", file, tmp_path / "packed")[0] == 0
    for video in (footage(file), read_source(f"tfds:{tmp_path / 'packed'}", "unknown")[0].media.open()):
        (frames,) = chosen_frames(video, clips=1)
        np.testing.assert_allclose(UNEVEN[list(frames)], 0.62 + 0.16 * np.arange(8), atol=0.08)  # the slowest gap
    assert soar("clips", file, tmp_path / "cut")[0] == 0
    (clip,) = (tmp_path / "cut").rglob("*.mp4")
    assert mean_error(soar_jax.read_frames(clip, [40]), soar_jax.read_frames(file, [63])) < 4  # both at 1.26 s


def test_a_clock_that_restarts_runs_on(finished, tmp_path):
    parts = [write_video(tmp_path / f"{n}.ts", waves(count, seed=n)) for n, count in enumerate((50, 40))]
    (joined := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert list(soar_jax.load(finished[0]).timeline(joined))[-1].end == 3.6
    (tmp_path / "late.csv").write_text("path,start,end\njoined.ts,2.4,3")
    (late,) = read_source(str(tmp_path / "late.csv"), "unknown")
    np.testing.assert_array_equal(rgb_frames(late, [0, 14]), soar_jax.read_frames(parts[1], [10, 24]))
    lines = soar("predict", "--workdir", finished[0], "--timeline", "--json", tmp_path / "late.csv")[1].splitlines()
    assert (json.loads(lines[0])["start"], json.loads(lines[-1])["end"]) == (2.4, 3)


def test_real_recordings_with_a_pause_and_a_restart(shared, finished):
    faults, model = shared / "data" / "faults", soar_jax.load(finished[0])
    assert chosen_frames(footage(faults / "paused.mp4")) == chosen_frames(footage(faults / "clap.mp4"))
    assert [list(model.timeline(faults / name))[-1].end for name in ("paused.mp4", "joined.ts")] == [62.733, 5.267]


@given(st.lists(st.sampled_from([0.02, 0.04, 0.1, 30]), min_size=1, max_size=40))
def test_any_clock_chooses_frames_in_order_and_reports_their_own_times(gaps):
    clock = Clock.from_times(times := np.r_[0, np.cumsum(gaps)])
    frames = clock.frames_at(np.arange(clock.frames))
    assert (np.diff(frames) >= 0).all() and (frames[0], frames[-1]) == (0, len(gaps))
    np.testing.assert_allclose([clock.time_of(n) for n in range(len(times))], times, atol=0.25 / clock.rate)


def test_a_timeline_decodes_a_file_that_cannot_seek_once(finished, tmp_path, monkeypatch):
    file, passes, select = write_video(tmp_path / "long.h264", waves(200)), [], decoding._select
    monkeypatch.setattr(decoding, "_select", lambda *arguments, **how: passes.append(1) or select(*arguments, **how))
    assert list(soar_jax.load(finished[0]).timeline(file))[-1].end == 8 and len(passes) == 1
