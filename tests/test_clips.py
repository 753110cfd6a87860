"""Sampling, the host's canvas and the device's preprocessing, from a file to the network's input."""

import itertools

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from videos import footage, mean_error, video_set, waves, write_classes, write_video

from soar_jax import read_frames
from soar_jax.config import default_config, load_config
from soar_jax.config.options import ClipOptions, LoaderOptions
from soar_jax.data import preprocess as preprocessing
from soar_jax.data.canvas import cut_views
from soar_jax.data.loader import known_batches, outlier_batches
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import stack
from soar_jax.data.viewing import decode_all
from soar_jax.data.views import EvaluationViewer, SceneViewer, training_view
from soar_jax.inference.batching import encode_all
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.sources.listing import read_source
from soar_jax.video.clock import Clock
from soar_jax.video.colour import Jitter
from soar_jax.video.footage import Footage
from soar_jax.video.pictures import Geometry


def ucf_like(frames):
    return Footage(Clock(frames, 25.0), Geometry((240, 320)), None)


def evaluation_views(video, clip, clips, crops):
    return EvaluationViewer(ClipOptions(**clip), clips, crops).views(video)


def small_config():
    config = default_config()
    config.clip.update(frames=4, interval=2, short_side=32, size=28)
    config.train.batch_size = 4
    return config


def rendered(path, views, size):
    raw = jax.tree.map(lambda *parts: np.stack(parts), *cut_views(footage(path), views))
    return np.asarray(jax.jit(lambda raw: rgb_clips(raw, size))(raw))


def resized(frames, size, antialias=False):
    planes = torch.tensor(frames).float().movedim(-1, 1)
    return F.interpolate(planes, size, mode="bilinear", antialias=antialias).movedim(1, -1).numpy()


@pytest.mark.parametrize(
    ("length", "expected"),
    [(1, [0] * 32), (32, [*range(0, 32, 2)] * 2), (63, [*range(0, 63, 2)]), (64, [*range(0, 64, 2)])],
)
def test_short_videos_loop(length, expected):
    clip, video = default_config().clip, ucf_like(length)
    views = [training_view(video, clip, np.random.default_rng(0)), *evaluation_views(video, clip, 10, 3)]
    assert {view.frames for view in views} == {tuple(expected)}


def test_training_views_are_those_of_the_released_recipe():
    rng = np.random.default_rng(0)
    views = [training_view(ucf_like(70), default_config().clip, rng) for _ in range(400)]
    assert {view.frames[0] for view in views} == set(range(6))
    assert {view.picture for view in views} == {(256, 341)}
    large = {(0, left, 256) for left in (0, 42, 84)}
    small = {(0, 0, 204), (0, 136, 204), (52, 0, 204), (52, 136, 204), (26, 68, 204)}
    assert {view.box for view in views} == large | small
    assert 0.4 < np.mean([view.flip for view in views]) < 0.6


def test_evaluation_views_are_those_of_the_released_recipe():
    clip = default_config().clip
    views = evaluation_views(ucf_like(164), clip, 10, 3)
    assert [view.frames[0] for view in views[::3]] == [0, 11, 22, 33, 44, 55, 66, 77, 88, 100]
    assert [view.box for view in views[:3]] == [(0, 0, 256), (0, 84, 256), (0, 42, 256)]
    clip.sampler = "centred"
    assert [view.frames[0] for view in evaluation_views(ucf_like(164), clip, 2, 1)] == [25, 75]


@pytest.mark.parametrize("way", ["_by_picking", "_by_products"])  # a CPU's, and an accelerator's
def test_device_preprocessing_equals_crop_then_resize(tmp_path, monkeypatch, way):
    monkeypatch.setattr(preprocessing, "_resample", getattr(preprocessing, way))
    noise = np.random.default_rng(0).integers(70, 180, (12, 32, 90, 3), np.uint8)
    path = write_video(tmp_path / "noise.mp4", noise)
    rng, clip = np.random.default_rng(0), small_config().clip
    views = [training_view(footage(path), clip, rng) for _ in range(12)]
    assert len({view.box for view in views}) > 4 and len({view.flip for view in views}) == 2
    for view, found in zip(views, rendered(path, views, 20), strict=True):
        top, left, side = view.box
        expected = resized(read_frames(path, view.frames)[:, top : top + side, left : left + side], (20, 20))
        np.testing.assert_allclose(found, expected[:, :, ::-1] if view.flip else expected, atol=0.6)


@pytest.mark.parametrize(
    ("stored", "settings", "picture"),
    [
        ((24, 30), {}, (32, 40)),
        ((360, 640), {}, (32, 57)),
        ((96, 128), {"turn": (90,)}, (43, 32)),
        ((64, 64), {"aspect": 2}, (32, 64)),
        ((64, 64), {"aspect": 2, "turn": (90,)}, (64, 32)),
        ((45, 71), {"pix_fmt": "yuv444p"}, (32, 50)),
        ((64, 80), {"pix_fmt": "yuvj420p"}, (32, 40)),
        ((64, 80), {"pix_fmt": "yuv420p10le"}, (32, 40)),
    ],
)
def test_any_video_reaches_the_device_in_one_shape_and_looks_right(tmp_path, stored, settings, picture):
    path = write_video(tmp_path / "video.mp4", waves(9, *stored), **settings)
    index = footage(path)
    views = evaluation_views(index, small_config().clip, 1, 3)
    assert views[0].picture == picture
    assert {clip.luma.shape for clip in cut_views(index, views)} == {(4, 38, 38)}
    whole = resized(read_frames(path, views[0].frames), picture, antialias=True)
    for (top, left, _), found in zip((view.box for view in views), rendered(path, views, 32), strict=True):
        assert mean_error(found, whole[:, top : top + 32, left : left + 32]) < 3


def test_the_scene_view_squashes_the_whole_frame(tmp_path):
    path = write_video(tmp_path / "video.mp4", waves(20, 120, 400))
    view = SceneViewer(4).views(footage(path))[0]
    expected = resized(read_frames(path, [2, 7, 12, 17]), (256, 256))[:, 16:240, 16:240]
    assert mean_error(rendered(path, [view], 224)[0], expected) < 1.5


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return video_set(write_classes(tmp_path_factory.mktemp("clips"), "ab", 3, frames=20))


def test_a_batch_depends_on_the_seed_and_step_alone(videos):
    def batches(first, count, seed=0, workers=1):
        config = small_config()
        config.seed, config.data.workers = seed, workers
        return list(itertools.islice(known_batches(videos, LoaderOptions.of(config), first), count))

    whole = batches(0, 6)
    np.testing.assert_equal(batches(4, 2, workers=3), whole[4:])
    epochs = np.concatenate([numbers for _, numbers in whole]).reshape(4, 6)
    assert (np.sort(epochs) == np.arange(6)).all() and len(np.unique(epochs, axis=0)) > 1
    of_first_video = np.concatenate([clips.luma[numbers == 0] for clips, numbers in whole])
    assert len(np.unique(of_first_video, axis=0)) > 1
    assert not np.array_equal(batches(0, 1, seed=1)[0][0].luma, whole[0][0].luma)


def test_hosts_share_each_microbatch_out(videos, monkeypatch):
    config = small_config()
    config.train.update(batch_size=8, microbatch_size=4, balanced=True)
    whole = next(known_batches(videos, LoaderOptions.of(config), 3))[0].luma.reshape(2, 2, 2, -1)
    monkeypatch.setattr(hosts, "count", lambda: 2)
    for host in (0, 1):
        monkeypatch.setattr(hosts, "index", lambda host=host: host)
        np.testing.assert_array_equal(
            next(known_batches(videos, LoaderOptions.of(config), 3))[0].luma.reshape(2, 2, -1), whole[:, host]
        )


def test_balanced_batches_take_classes_evenly_and_their_videos_in_turn(videos):
    config = small_config()
    config.train.balanced = True
    batches = itertools.islice(known_batches(videos.subset([0, 1, 2, 3]), LoaderOptions.of(config)), 3)
    assert np.bincount(np.concatenate([numbers for _, numbers in batches])).tolist() == [2, 2, 2, 6]


@pytest.mark.parametrize(("mix", "share"), [((), 2 / 8), ((3.0, 1.0), 3 / 4)])
def test_outliers_are_mixed_by_size_or_by_weight(mix, share):
    config = small_config()
    config.exposure.mix = mix
    sets = [video_set("noise:bernoulli::count=2"), video_set("noise:gaussian::count=6")]
    batches = list(itertools.islice(outlier_batches(sets, LoaderOptions.of(config)), 4))
    binary = [len(np.unique(clip)) == 2 for batch in batches for clip in batch.luma]
    assert np.mean(binary) == share
    np.testing.assert_equal(next(outlier_batches(sets, LoaderOptions.of(config), 3)), batches[3])


def test_every_view_is_served_and_equal_views_only_once(videos):
    clip, seen = small_config().clip, []
    clip.interval = 5  # the videos have room for 1, 2 and 3 different starts

    def network(raw):
        seen.append(len(raw.luma))
        return {"luma": raw.luma}

    network.batch_size, network.small_batch_size, paths = 4, 4, [video.media.path for video in videos.videos[:3]]
    viewer = EvaluationViewer(ClipOptions(**clip), 3, 1)
    decoded = decode_all(["absent", *paths[:2], "absent", paths[2], "absent"], footage, viewer, workers=2)
    results = list(encode_all([network], decoded))
    assert seen == [4, 4] and all(isinstance(results[n], UnreadableVideoError) for n in (0, 3, 5))
    for path, n in zip(paths, (1, 2, 4), strict=True):
        clips = cut_views(footage(path), viewer.views(footage(path)))
        np.testing.assert_array_equal(results[n][0]["luma"], [raw.luma for raw in clips])


@pytest.mark.parametrize(("rate", "expected"), [(25, [0, 8, 16, 24]), (60, [0, 19, 38, 57]), (2, [0, 0, 1, 1])])
def test_a_clip_of_seconds_covers_the_same_time_at_any_rate(rate, expected):
    clip = small_config().clip
    clip.update(seconds=1.28, whole_frame=True)
    (view,) = set(evaluation_views(Footage(Clock(500, rate * (1 - 1e-9)), Geometry((1920, 1080)), None), clip, 1, 3))
    assert (list(view.frames), view.picture, view.box) == (expected, (32, 32), (0, 0, 32))


@given(st.integers(16, 2000), st.integers(16, 2000), st.integers(0, 1000))
def test_a_resized_crop_lies_in_the_frame_and_has_its_area_and_aspect(height, width, seed):
    clip, video = load_config("soar:slowfast").clip, Footage(Clock(100, 25.0), Geometry((height, width)), None)
    view = training_view(video, clip, np.random.default_rng(seed))
    top, left, side = view.box
    assert 0 <= top <= view.picture[0] - side and 0 <= left <= view.picture[1] - side and side <= view.largest_crop
    shares = side / np.array(view.picture)
    assert 0.74 < shares[0] * height / (shares[1] * width) < 1.35
    assert shares.prod() > 0.078 or side == 256


def test_jitter_changes_brightness_contrast_saturation_and_hue():
    def changed(*jitter):
        return np.array([200, 100, 50, 1]) @ Jitter(*jitter).apply(np.eye(4, 3))

    np.testing.assert_allclose(changed(0.2, 0, 0, 0), [240, 120, 60])
    np.testing.assert_allclose(changed(0, -1, 0, 0), [127.5] * 3)
    np.testing.assert_allclose(changed(0, 0, -1, 0), [0.299 * 200 + 0.587 * 100 + 0.114 * 50] * 3)
    assert sorted(changed(0, 0, 0, 4 / 3)) == pytest.approx([50, 100, 200]) != list(changed(0, 0, 0, 4 / 3))


@pytest.mark.parametrize(("kind", "deviation", "clipped"), [("gaussian", 0.359, 0.317), ("bernoulli", 0.5, 1)])
def test_noise_reaches_the_network_with_its_distribution(kind, deviation, clipped):
    clip = small_config().clip
    clip.short_side = 64
    source = read_source(f"noise:{kind}", "unknown")[0].media.open()
    rgb = np.asarray(rgb_clips(stack(cut_views(source, evaluation_views(source, clip, 1, 1))), 64))[0] / 255
    assert (rgb.mean(), rgb.std(), np.isin(rgb, [0, 1]).mean()) == pytest.approx((0.5, deviation, clipped), abs=0.015)
    assert abs(np.corrcoef(rgb.transpose(0, 3, 1, 2).reshape(12, -1)) - np.eye(12)).max() < 0.12
    assert {v.id for v in read_source(f"noise:{kind}", "outliers")}.isdisjoint(
        v.id for v in read_source(f"noise:{kind}", "unknown")
    )
