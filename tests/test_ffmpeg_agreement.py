"""Decoding against the ffmpeg program, on real files and on files that it makes."""

import shlex
import shutil
import subprocess

import numpy as np
import pytest
from videos import footage, mean_error

from soar_jax import read_frames
from soar_jax.video import decoding, index

pytestmark = pytest.mark.skipif(shutil.which("ffmpeg") is None, reason="the ffmpeg program is not installed")

X264 = "-c:v libx264 -preset veryfast -g 12"
KINDS = {
    "bt709.mp4": f"{X264} -pix_fmt yuv420p -colorspace bt709",
    "bt2020-hdr.mp4": f"{X264} -pix_fmt yuv420p10le -colorspace bt2020nc -color_trc smpte2084 -color_primaries bt2020",
    "smpte240m.mkv": f"{X264} -pix_fmt yuv422p -colorspace smpte240m",
    "full-range.webm": "-c:v libvpx-vp9 -deadline realtime -pix_fmt yuv420p -color_range pc -colorspace bt709",
    "odd-size.webm": "-vf scale=131:75 -c:v libvpx-vp9 -deadline realtime -pix_fmt yuv420p",
    "hidden-frames.webm": "-c:v libvpx -auto-alt-ref 1 -lag-in-frames 8 -g 20 -pix_fmt yuv420p",
    "444-10-bit.mkv": f"{X264} -pix_fmt yuv444p10le",
    "rgb.mkv": "-c:v libx264rgb -g 12",
    "grey.mp4": f"{X264} -pix_fmt gray",
    "anamorphic.mp4": f"-vf setsar=4/3 {X264} -pix_fmt yuv420p",
    "variable-rate.mp4": f"-vf setpts=N*N/200/TB+N/25/TB -fps_mode vfr {X264} -pix_fmt yuv420p",
    "late-start.ts": f"{X264} -pix_fmt yuv420p -output_ts_offset 1000",
    "interlaced.mts": f"{X264} -pix_fmt yuv420p -flags +ildct+ilme -f mpegts",
    "fragmented.mp4": f"{X264} -pix_fmt yuv420p -movflags frag_keyframe+empty_moov",
    "hevc.mkv": "-c:v libx265 -preset ultrafast -g 12 -pix_fmt yuv420p -x265-params log-level=none",
    "prores.mov": "-c:v prores_ks -pix_fmt yuva444p10le -profile:v 4",
    "theora.ogv": "-c:v libtheora -q:v 7 -pix_fmt yuv420p",
    "mpeg1.mpg": "-c:v mpeg1video -bf 2 -q:v 3",
    "xvid-b.avi": "-c:v mpeg4 -bf 2 -g 12 -q:v 3",
    "dv.avi": "-vf scale=720:576 -c:v dvvideo -pix_fmt yuv411p -frames:v 5",
    "sorenson.flv": "-c:v flv -q:v 3",
    "uyvy.avi": "-c:v rawvideo -pix_fmt uyvy422",
    "bottom-up.avi": "-c:v rawvideo -pix_fmt bgr24",
    "palette.gif": "",
    "raw.y4m": "-pix_fmt yuv420p",
    "one-frame.mp4": f"{X264} -pix_fmt yuv420p -frames:v 1",
}


def ffmpeg(*arguments):
    return subprocess.run(["ffmpeg", "-v", "error", *arguments], capture_output=True, check=True).stdout


def generate(path, options, frames=40, size="160x120"):
    ffmpeg("-f", "lavfi", "-i", f"testsrc2=size={size}:duration={frames / 25}", *shlex.split(options), path)
    return path


def worst_error(path):
    """Over a few frames, which must each be the same when read alone as when read among others."""
    video = footage(path)
    numbers = sorted({0, video.frames - 1, *np.random.default_rng(0).integers(video.frames, size=3).tolist()})
    # Frames after the last that we count are selected too, so a miscount changes the length.
    chosen = "+".join([*(f"eq(n,{number})" for number in numbers), f"gte(n,{video.frames})"])
    options = ["-fps_mode", "passthrough", "-vf", f"select='{chosen}'"]
    raw = ffmpeg("-i", path, *options, "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    found = read_frames(path, numbers[::-1])[::-1]
    for number, frame in zip(numbers, found, strict=True):
        np.testing.assert_array_equal(read_frames(path, [number])[0], frame)
    return mean_error(found, np.frombuffer(raw, np.uint8).reshape(-1, *found.shape[1:]))


@pytest.mark.parametrize("name", KINDS)
def test_generated_files(tmp_path, name, record_property):
    error = worst_error(generate(tmp_path / name, KINDS[name]))
    record_property("mean error", float(error))
    assert error < 3


@pytest.mark.parametrize("pattern", ["awkward/*", "originals/hmdb51/*/*", "originals/ucf101/*/*", "originals/kin*/*/*"])
def test_real_files(shared, pattern, record_property):
    errors = {path.name: worst_error(path) for path in (shared / "data").glob(pattern)}
    record_property("mean error", float(max(errors.values())))
    assert {name: error for name, error in errors.items() if error >= 3} == {}


def test_real_jpeg_frames(shared):
    folder = shared / "data" / "originals" / "ped2_frames" / "09"
    found = read_frames(folder, range(40))
    raw = ffmpeg("-i", folder / "%03d.jpg", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    assert mean_error(found, np.frombuffer(raw, np.uint8).reshape(found.shape)) < 3


def test_a_recording_that_starts_between_key_frames(tmp_path):
    content = generate(tmp_path / "whole.ts", f"{X264} -pix_fmt yuv420p").read_bytes()
    (tmp_path / "joined-late.ts").write_bytes(content[len(content) // 188 // 6 * 188 :])
    assert worst_error(tmp_path / "joined-late.ts") < 3


def test_joined_recordings_whose_clock_and_size_change(tmp_path):
    options = f"{X264} -pix_fmt yuv420p"
    parts = [generate(tmp_path / f"{size}.ts", options, size=size).read_bytes() for size in ("320x240", "480x360")]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    raw = ffmpeg("-i", path, "-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    expected = np.frombuffer(raw, np.uint8).reshape(-1, 240, 320, 3)
    assert footage(path).frames == len(expected) == 80
    assert mean_error(read_frames(path, [70, 30]), expected[[70, 30]]) < 3


@pytest.mark.parametrize("name", ["bt709.mp4", "late-start.ts", "interlaced.mts", "h264.avi", "sorenson.flv"])
def test_a_clip_of_a_long_file_decodes_little_of_it(tmp_path, monkeypatch, name):
    path = generate(tmp_path / name, KINDS.get(name, f"{X264} -pix_fmt yuv420p"), frames=1500, size="96x64")
    select = decoding._select
    monkeypatch.setattr(index, "_count_by_decoding", lambda *_: pytest.fail("it decoded all to count"))
    monkeypatch.setattr(
        decoding, "_select", lambda *a, seek: select(*a, seek) if seek else pytest.fail("it lost its place")
    )
    assert worst_error(path) < 3
    assert np.diff([0, *index.scan(decoding.Encoded(str(path))).key_frames[:, 0], 1500]).max() <= 12
