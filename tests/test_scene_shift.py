import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from videos import rgb_frames, write_video

from soar_jax.data.video_sets import verify
from soar_jax.runtime.errors import SoarError
from soar_jax.sources.listing import absolute, read_source
from soar_jax.sources.twins.pasting import with_backdrops
from soar_jax.video.files import File
from soar_jax.video.media import Video

GRASS, SAND, SEA, WHITE = (40, 140, 40), (190, 160, 90), (30, 60, 170), (250, 250, 250)


def square_on(colour, row, size=(64, 96)):
    frames = np.tile(np.uint8(colour), (20, *size, 1))
    for time, frame in enumerate(frames):
        frame[row : row + 16, 4 * time : 4 * time + 16] = WHITE
    return frames


@pytest.fixture
def clips(tmp_path):
    write_video(tmp_path / "test/run/a.mp4", square_on(GRASS, 8))
    write_video(tmp_path / "scenes/run/b.mp4", square_on(SAND, 40))
    write_video(tmp_path / "scenes/swim/c.mp4", square_on(SEA, 40, size=(128, 128)))
    return tmp_path


@pytest.mark.parametrize(("option", "colour"), [("scenes", SEA), ("own_scenes", SAND)])
def test_the_action_stays_and_only_the_other_videos_background_arrives(clips, monkeypatch, option, colour):
    monkeypatch.chdir(clips)
    source = absolute(f"test::{option}=scenes")
    monkeypatch.chdir("/")
    (video,) = read_source(source, "test")
    errors = np.abs(rgb_frames(video, range(20)).astype(int) - square_on(colour, 8)).max(-1)
    assert video.label == "run"
    assert np.mean(errors > 25) < 0.03  # the seam
    assert errors[:, 32:].max() < 8
    assert errors[10, 12:20, 44:52].max() < 8


def test_saved_outputs_cannot_outlive_a_change_of_scene(clips):
    def fingerprint(options):
        return verify("test", read_source(f"{clips}/test{options}", "test"), 1, 0).fingerprint

    before = [fingerprint(options) for options in ("", f"::scenes={clips}/scenes", f"::own_scenes={clips}/scenes")]
    write_video(clips / "scenes/swim/c.mp4", square_on(SAND, 20))
    assert len({*before, fingerprint(f"::scenes={clips}/scenes")}) == 4


def test_faults_name_the_scene_that_is_to_blame(clips):
    with pytest.raises(SoarError, match=r"run/a\.mp4 needs the scene of another recording of its own class"):
        read_source(f"{clips}/test::own_scenes={clips}/test", "test")
    with pytest.raises(SoarError, match="of another class"):
        read_source(f"{clips}/test::scenes={clips}/test", "test")
    with pytest.raises(SoarError, match="two kinds of scene"):
        read_source(f"{clips}/test::scenes=x::own_scenes=y", "test")
    (clips / "scenes/swim/c.mp4").write_bytes(b"")
    with pytest.raises(SoarError, match=r"its scene is from .*c\.mp4: it is empty"):
        verify("test", read_source(f"{clips}/test::scenes={clips}/scenes", "test"), 1, 0)


@given(st.integers(2, 4), st.integers(3, 7), st.booleans(), st.slices(6))
def test_a_scene_is_of_the_right_class_and_another_group_whatever_else_is_tested(classes, each, same_class, part):
    videos = [
        Video(f"{c}/{n}", File(f"/{c}/{n}"), str(c), f"{c}-{n // 2}") for c in range(classes) for n in range(each)
    ]
    pasted = with_backdrops(videos, videos, same_class)
    assert all((v.media.backdrop.label == v.label) == same_class and v.media.backdrop.group != v.group for v in pasted)
    assert with_backdrops(videos[part], videos, same_class) == pasted[part]
