"""The per-video feature cache, and the seams at which an extension adds an encoder or a loss term."""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from commands import soar
from runs import logged, metrics_of, train
from videos import waves, write_video

import soar_jax
from soar_jax.inference import feature_cache
from soar_jax.inference.feature_cache import FeatureCache

pytestmark = pytest.mark.usefixtures("no_more_reports")
TOY_ENCODER = """
import dataclasses
from soar_jax.models.encoders import Encoder
from soar_jax.training.methods import METHODS as BUILT_IN

class Brightness(Encoder):
    name = "brightness"

    def __call__(self, clips, dtype):
        return {"brightness": clips.mean((1, 2, 3, 4))}

METHODS = {"lit": dataclasses.replace(BUILT_IN["soar"], encoders=[Brightness])}
SCORES = {"darkness": lambda _: lambda videos: -videos.encoded["brightness"].mean(1)}
"""
TOY_TERM = """
import jax
import jax.numpy as jnp
from flax import nnx
from soar_jax.training.methods import Method, Term, evidential_terms

class Level(nnx.Module):
    def __init__(self):
        self.value = nnx.Param(jnp.zeros(()))

def level_losses(forward):
    red = forward.clips[..., 0].mean()
    return {"level": (0.5, jnp.square(forward.auxiliary.value[...] - 2)), "red": (None, red)}

def one_colour(clips, key):
    return jnp.full_like(clips, 123.675 + 58.395 * jax.random.uniform(key))

LEVEL = Term(level_losses, "level", lambda sizes, rngs: Level())
METHODS = {"levelled": Method([evidential_terms, LEVEL], "uncertainty", evidential=True, augment=one_colour)}
"""


@pytest.fixture
def encoded(monkeypatch, tmp_path):
    """The names of the encoders that each video is given to, with an empty cache."""
    monkeypatch.setenv("SOAR_CACHE", str(tmp_path / "cache"))
    calls, encode_all = [], feature_cache.encode_all

    def counting(encoders, items):
        for result in encode_all(encoders, items):
            calls.append([each.encoder.name for each in encoders])
            yield result

    monkeypatch.setattr(feature_cache, "encode_all", counting)
    return calls


def test_adding_one_video_encodes_one_video(data, run, tmp_path, encoded):
    def evaluate(**settings):
        encoded.clear()
        assert soar("evaluate", "--workdir", run, **{"data.unknown": clips} | settings)[0] == 0
        return len(encoded), np.load(run / "outputs" / "unknown" / "unknown.npz")["logits"]

    clips = shutil.copytree(data / "outliers", tmp_path / "clips")
    count, before = evaluate()
    assert count == 4
    write_video(clips / "street" / "0a.mp4", waves(10, seed=9))
    count, after = evaluate()
    assert count == 1 and len(after) == 5
    np.testing.assert_array_equal(np.delete(after, 3, axis=0), before)
    (clips / "cartoon" / "1.mp4").rename(clips / "street" / "9.mp4")
    assert evaluate()[0] == 0
    next((tmp_path / "cache" / "features").glob("*/*")).write_bytes(b"damaged")
    (clips / "street" / "9.mp4").rename(clips / "cartoon" / "1.mp4")
    count, mended = evaluate()
    assert count == 1 and mended == pytest.approx(after, abs=1e-6)


def test_the_cache_keeps_to_its_limit_and_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("SOAR_CACHE", str(tmp_path))
    monkeypatch.setenv("SOAR_FEATURE_CACHE_GB", "0.00035")
    cache = FeatureCache()
    for age, key in enumerate(["aa", "bb", "cc"]):
        cache.put(key, {"x": np.zeros(100_000, np.uint8)})
        os.utime(next(tmp_path.rglob(f"{key}.*")), (age, age))
    assert cache.has("aa")
    cache.put("dd", {"x": np.zeros(100_000, np.uint8)})
    assert sorted(path.stem for path in tmp_path.glob("features/*/*")) == ["aa", "cc", "dd"]
    monkeypatch.setenv("SOAR_FEATURE_CACHE_GB", "lots")
    with pytest.raises(soar_jax.SoarError, match="number of gigabytes"):
        FeatureCache()


def test_many_small_passes_keep_to_the_limit_too(tmp_path, monkeypatch):
    monkeypatch.setenv("SOAR_CACHE", str(tmp_path))
    monkeypatch.setenv("SOAR_FEATURE_CACHE_GB", "0.0003")
    sizes = []
    for number in range(60):
        cache = FeatureCache()
        cache.put(f"key{number}", {"x": np.zeros(10_000, np.uint8)})
        cache.close()
        sizes.append(sum(path.stat().st_size for path in tmp_path.glob("features/*/*")))
    assert 300_000 < max(sizes) < 335_000


def hammer(seed):
    """Reads and writes a few keys in a cache that is too small for them. Gives the hits, which must all be right."""
    cache, hits = FeatureCache(), 0
    for number in np.random.default_rng(seed).integers(8, size=600):
        if (found := cache.get(f"key{number}")) is None:
            cache.put(f"key{number}", {"x": np.full(20_000, number)})
        else:
            np.testing.assert_array_equal(found["x"], np.full(20_000, number))
            hits += 1
    return hits


def test_processes_share_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SOAR_CACHE", str(tmp_path))
    monkeypatch.setenv("SOAR_FEATURE_CACHE_GB", "0.0007")
    with ProcessPoolExecutor(2, get_context("spawn")) as processes:
        assert all(0 < hits < 600 for hits in processes.map(hammer, range(2)))


def test_an_encoder_is_one_file(data, run, finished, tmp_path, encoded):
    (file := tmp_path / "mine.py").write_text(TOY_ENCODER)
    (run / "run.json").write_text((run / "run.json").read_text().replace('"soar"', '"lit"'))  # it trains as soar does
    assert soar("evaluate", "--workdir", run, extension=file)[0] == 0
    scores, model = np.load(run / "scores" / "test.npz"), soar_jax.load(finished[0])
    expected = [-model.clips(data / "test" / name).mean() for name in scores["ids"]]
    np.testing.assert_allclose(scores["score/darkness"], expected, rtol=1e-4)
    assert "darkness" in metrics_of(run)["unknown"]["unknown"] and encoded == [["recognizer", "brightness"]] * 15

    encoded.clear()
    file.write_text(TOY_ENCODER.replace("clips.mean", "2 * clips.mean"))
    assert soar("evaluate", "--workdir", run, extension=file)[0] == 0 and encoded == [["brightness"]] * 15
    np.testing.assert_allclose(np.load(run / "scores" / "test.npz")["score/darkness"], 2 * scores["score/darkness"])


def test_a_loss_term_and_an_augmentation_are_one_file(data, tmp_path):
    (file := tmp_path / "mine.py").write_text(TOY_TERM)
    settings = {"data.test": "", "data.unknown": "", "clip.size": 16, "train.epochs": 2}
    status, output = train(data, tmp_path / "run", extension=file, method="levelled", **settings)
    assert status == 0, output
    first, *_, last = records = logged(tmp_path / "run")
    assert first["level_loss"] == 4 > last["level_loss"]
    assert first["loss"] == pytest.approx(first["action_loss"] + 0.5 * 4)
    assert len({record["red"] for record in records}) == 4 and all(0 < record["red"] < 1 for record in records)
    assert (tmp_path / "run" / "checkpoints" / "4" / "level").is_dir()
