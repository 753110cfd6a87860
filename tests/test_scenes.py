import os

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch_reference import ImageResNet, save_places365
from videos import video_set, waves, write_video

from soar_jax import SoarError, read_frames
from soar_jax.config import default_config
from soar_jax.experiment import scenes
from soar_jax.experiment.workdir import Workdir
from soar_jax.inference.compiled import CompiledEncoder
from soar_jax.models.pixels import IMAGENET
from soar_jax.sources import demo
from soar_jax.sources.listing import read_source


@pytest.fixture
def clips(tmp_path, monkeypatch):
    """Two still scenes, each with and without something that crosses it."""
    monkeypatch.setenv("SOAR_CACHE", str(tmp_path / "cache"))
    for scene in (0, 1):
        frames = waves(1, 256, 256, seed=scene).repeat(3, axis=0)
        write_video(tmp_path / "clips" / "empty" / f"{scene}.mp4", frames)
        for t in range(3):
            frames[t, 60:200, 80 * t : 80 * t + 80] = 255
        write_video(tmp_path / "clips" / "crossed" / f"{scene}.mp4", frames)
    return tmp_path / "clips"


def label(clips, workdir, network, **settings):
    config = default_config()
    if network is not None:
        save_places365(network, clips.parent / "scenes.pth.tar")
    config.scenes.update(weights=str(clips.parent / "scenes.pth.tar"), **{"frames": 3, "clusters": 2} | settings)
    videos = video_set(clips)
    loaded = scenes.SceneNetwork(config, Workdir(clips.parent / workdir))
    labels = loaded.labels(videos, videos.fingerprint)
    return {"ids": [v.id for v in videos.videos], "labels": labels, "features": loaded.features("train", np.arange(4))}


def images(path):
    return torch.tensor(np.array(IMAGENET.normalise(read_frames(path, [0, 1, 2])[:, 16:240, 16:240]))).movedim(-1, 1)


def test_places_labels_are_the_softmax_of_the_frames_mean_logits(clips):
    network = ImageResNet(18, 365)
    found = label(clips, "run", network, source="places365")
    for name, labels, features in zip(found["ids"], found["labels"], found["features"], strict=True):
        np.testing.assert_allclose(features, network.features(images(clips / name)).mean(0), atol=0.02)
        np.testing.assert_allclose(labels, F.softmax(network(images(clips / name)).mean(0), 0), rtol=0.02)


def test_clusters_follow_the_background_and_not_the_actor(clips):
    network = ImageResNet(18, 1000)
    found = label(clips, "run", network, source="clusters")
    expected = [network.features(images(clips / name).median(0, keepdim=True).values)[0] for name in found["ids"]]
    np.testing.assert_allclose(found["features"], np.stack(expected), atol=0.02)
    crossed_0, crossed_1, empty_0, empty_1 = found["labels"].argmax(1)
    assert crossed_0 == empty_0 != crossed_1 == empty_1


def test_the_cache_is_used_until_anything_behind_it_changes(clips, monkeypatch):
    calls, weights = [], clips.parent / "scenes.pth.tar"

    def encode(_, raw):
        calls.append(1)
        return {"logits": np.zeros((len(raw.luma), 365)), "features": raw.luma[:, 0, 100, ::32] + 1.0}

    monkeypatch.setattr(CompiledEncoder, "__call__", encode)
    save_places365(ImageResNet(18, 365), weights)

    def computes(workdir="run", **settings):
        calls.clear()
        label(clips, workdir, None, **settings)
        return bool(calls)

    assert computes() and not computes() and not computes("another run")
    assert computes(frames=2) and computes(source="clusters")
    assert label(clips, "run", None, source="clusters", clusters=3)["labels"].shape == (4, 3)
    assert not computes()

    video = clips / "empty" / "0.mp4"
    before = video.stat()
    video.write_bytes(video.read_bytes().replace(b"Lavf", b"Lavg"))  # the same size
    os.utime(video, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert computes("a new run")
    torch.save(ImageResNet(18, 365, seed=1).state_dict(), weights)
    assert computes()


def test_an_imagenet_classifier_is_not_taken_for_places365(clips):
    with pytest.raises(SoarError, match=r"fc.bias is \(1000,\), not \(365,\)"):
        label(clips, "run", ImageResNet(18, 1000), source="places365")


def test_the_demo_ties_scenes_to_actions_only_in_training(monkeypatch, tmp_path):
    monkeypatch.setenv("SOAR_CACHE", str(tmp_path))
    monkeypatch.setattr(demo, "TRAINING_VIDEOS_PER_ACTION", 5)
    monkeypatch.setattr(demo, "TEST_VIDEOS_PER_ACTION", {"test": 2, "unknown": 2})
    train, test, unknown = (read_source(f"demo:{split}", split) for split in ("train", "test", "unknown"))
    home = dict(zip(demo.KNOWN, demo.FAMILIAR, strict=True))
    assert np.mean([video.scene == home[video.label] for video in train]) == 0.8
    assert np.mean([video.scene in demo.FAMILIAR for video in test + unknown]) == 0.5
    assert not {video.label for video in unknown} & set(demo.KNOWN)
    labels = scenes.given_scenes(train)
    assert [sorted(demo.FAMILIAR)[n] for n in labels.argmax(1)] == [video.scene for video in train]


def test_the_demos_actions_differ_in_motion_and_not_in_looks():
    videos = [demo.render(action, "sea", np.random.default_rng(0)) for action in ("rise", "fall", "slide_left", "spin")]
    assert len(np.unique([video[0] for video in videos], axis=0)) == 1
    assert len(np.unique([video[3] for video in videos], axis=0)) == 4
