import functools
import itertools

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from videos import decode_all, footage, mean_error, waves, write_video

from soar_jax import SoarError, read_frames

FRAMES = 40
X264 = {"g": "8", "bf": "2", "sc_threshold": "0"}
KINDS = {
    "h264.mp4": {"options": X264},
    "h264.mkv": {"options": X264},
    "h264.ts": {"options": X264},
    "h264.avi": {"options": X264},
    "h264.flv": {"options": X264},
    "bare.h264": {"options": X264},
    "open-gop.mp4": {"options": X264 | {"x264-params": "open-gop=1:b-adapt=0"}},
    "intra-refresh.mp4": {"options": {"g": "8", "x264-params": "intra-refresh=1"}},
    "10-bit.mp4": {"codec": "libx265", "pix_fmt": "yuv420p10le", "options": {"g": "8", "x265-params": "log-level=0"}},
    "vp8.webm": {"codec": "libvpx", "options": {"g": "8"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "8"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"g": "8"}},
    "mpeg4-b.avi": {"codec": "mpeg4", "options": {"g": "9", "bf": "2"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"g": "9", "bf": "2"}},
    "windows.wmv": {"codec": "wmv2", "options": {"g": "8"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj422p"},
    "rgb.mov": {"codec": "qtrle", "pix_fmt": "rgb24"},
    "grey.mkv": {"codec": "ffv1", "pix_fmt": "gray"},
}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")

    @functools.cache
    def make(name):
        path = write_video(folder / name, waves(FRAMES), **KINDS[name])
        return path, read_frames(path, range(FRAMES))

    return make


@pytest.mark.parametrize("name", KINDS)
def test_frames_equal_ffmpegs_and_are_counted_without_the_header(sample, name):
    path, frames = sample(name)
    assert footage(path).frames == FRAMES
    assert mean_error(frames, decode_all(path)) < 3


@pytest.mark.parametrize("name", KINDS)
@given(indices=st.lists(st.integers(0, FRAMES - 1) | st.just(FRAMES - 1), max_size=5))
def test_any_indices_give_the_frames_of_sequential_decoding(sample, name, indices):
    path, frames = sample(name)
    np.testing.assert_array_equal(read_frames(path, indices), frames[indices])


@pytest.mark.parametrize(("degrees", "mirrored"), list(itertools.product((0, 90, 180, 270), (False, True))))
def test_frames_come_upright(tmp_path, degrees, mirrored):
    frames = waves(2)
    expected = np.rot90(frames, degrees // 90, axes=(1, 2))[:, :, :: -1 if mirrored else 1]
    path = write_video(tmp_path / "turned.mp4", frames, options={"crf": "1"}, turn=(degrees, mirrored))
    assert mean_error(read_frames(path, [0, 1]), expected) < 3


def test_a_stream_copied_cut_has_only_the_frames_it_shows(sample, tmp_path):
    source, frames = sample("h264.mp4")
    with av.open(source) as whole, av.open(tmp_path / "cut.mp4", "w") as cut:
        stream = cut.add_stream_from_template(whole.streams.video[0])
        for packet in whole.demux(video=0):
            if packet.size:
                packet.pts, packet.dts = (time - 5 * packet.duration for time in (packet.pts, packet.dts))
                packet.stream = stream
                cut.mux(packet)
    assert footage(tmp_path / "cut.mp4").frames == FRAMES - 5
    np.testing.assert_array_equal(read_frames(tmp_path / "cut.mp4", [0, 20, 34]), frames[[5, 25, 39]])


def test_a_title_that_is_not_utf8_and_a_name_like_a_protocol(tmp_path, monkeypatch):
    path = write_video(tmp_path / "plain.avi", waves(3), "mpeg4", title="TITLE")
    (tmp_path / "take:2.avi").write_bytes(path.read_bytes().replace(b"TITLE", b"TI\x8cLE"))
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(read_frames("take:2.avi", [2]), read_frames(path, [2]))


@pytest.mark.parametrize("indices", [[FRAMES], [-1], [0.5], [[1]]])
def test_impossible_indices_are_refused(sample, indices):
    with pytest.raises(SoarError, match=r"h264\.mp4"):
        read_frames(sample("h264.mp4")[0], indices)
