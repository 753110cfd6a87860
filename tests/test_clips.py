"""Sampling, the host's canvas and the device's preprocessing, from a file to the network's input."""

import itertools
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from torch.nn import functional as F
from videos import footage, mean_error, video_set, waves, write_classes, write_video

from soar_jax import read_frames
from soar_jax.config import default_config
from soar_jax.data.canvas import cut_views
from soar_jax.data.footage import Footage
from soar_jax.data.loader import training_batches, view_batches
from soar_jax.data.pictures import Geometry
from soar_jax.data.sampling import evaluation_views, scene_view, training_view
from soar_jax.training.preprocess import MEAN, STD, preprocess


def ucf_like(frames):
    return Footage(frames, 25.0, Geometry((240, 320)), None)


def small_config():
    config = default_config()
    config.clip.update(frames=4, interval=2, short_side=32, size=28)
    config.train.batch_size = 4
    return config


def rendered(path, views, size):
    raw = jax.tree.map(lambda *parts: np.stack(parts), *cut_views(footage(path), views))
    return np.asarray(jax.jit(preprocess, static_argnums=1)(raw, size)) * STD + MEAN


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


def test_device_preprocessing_equals_crop_then_resize(tmp_path):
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
    view = scene_view(footage(path), 4)
    expected = resized(read_frames(path, [2, 7, 12, 17]), (256, 256))[:, 16:240, 16:240]
    assert mean_error(rendered(path, [view], 224)[0], expected) < 1.5


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return video_set(write_classes(tmp_path_factory.mktemp("clips"), "ab", 3, frames=20))


def test_a_batch_depends_on_the_seed_and_step_alone(videos):
    def batches(first, count, seed=0, workers=1):
        config = small_config()
        config.seed, config.data.workers = seed, workers
        return list(itertools.islice(training_batches(videos, config, first), count))

    whole = batches(0, 6)
    np.testing.assert_equal(batches(4, 2, workers=3), whole[4:])
    epochs = np.concatenate([numbers for _, numbers in whole]).reshape(4, 6)
    assert (np.sort(epochs) == np.arange(6)).all() and len(np.unique(epochs, axis=0)) > 1
    of_first_video = np.concatenate([clips.luma[numbers == 0] for clips, numbers in whole])
    assert len(np.unique(of_first_video, axis=0)) > 1
    assert not np.array_equal(batches(0, 1, seed=1)[0][0].luma, whole[0][0].luma)


def test_every_view_is_served_and_equal_views_only_once(videos):
    clip = small_config().clip
    clip.interval = 5  # the videos have room for 1, 2 and 3 different starts
    batches = list(
        view_batches(
            video_set(Path(videos.videos[0].uri).parent),
            lambda index: evaluation_views(index, clip, 3, 1),
            views=3,
            size=4,
            workers=2,
        )
    )
    assert [len(batch.clips.luma) for batch in batches] == [4, 4]
    places = [place for batch in batches for place in batch.places]
    assert places == [(0, [0, 1, 2]), (1, [0, 1]), (1, [2]), (2, [0]), (2, [1]), (2, [2])]
