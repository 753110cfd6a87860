"""What the method `focus` takes of a video: whether it moves, its tokens and its flow."""

import cv2
import numpy as np
import pytest
from actors import act

from soar_jax.data.motion.flow import mirrored
from soar_jax.data.motion.viewer import MotionViewer
from soar_jax.video.footage import array_footage


def view(frames, rate=8):
    footage, viewer = array_footage(np.ascontiguousarray(frames), rate), MotionViewer()
    return next(viewer.decode(footage, viewer.views(footage)))


def grain(frames, rng):
    return frames + rng.normal(0, 6, frames.shape)


def flicker(frames, rng):
    return frames * rng.uniform(0.75, 1.1, (len(frames), 1, 1, 1))


def time_stamp(frames, _):
    for number, frame in enumerate(frames):
        cv2.putText(frame, f"12:04:{37 * number % 60}", (4, 14), cv2.FONT_HERSHEY_PLAIN, 1, (255, 255, 255))
    return frames


def shake(frames, rng):
    moves = (
        cv2.getRotationMatrix2D((128, 96), rng.normal(0, 0.4), 1) + rng.normal(0, [0, 0, 2], (2, 3)) for _ in frames
    )
    return np.stack(
        [cv2.warpAffine(f, move, f.shape[1::-1])[12:-12, 12:-12] for f, move in zip(frames, moves, strict=True)]
    )


@pytest.mark.parametrize("disturb", [lambda frames, _: frames, grain, flicker, time_stamp, shake])
@pytest.mark.parametrize("action", ["stand", "bounce"])
def test_only_an_actor_counts_as_motion(disturb, action):
    frames = np.stack([cv2.resize(frame, (256, 192)) for frame in act(action, 0, frames=16)])
    assert view(disturb(frames, np.random.default_rng(0)).clip(0, 255).astype(np.uint8)).is_still == (action == "stand")


def test_a_small_actor_in_the_dark_moves_and_gets_the_tokens():
    frames = act("right", 0, frames=16, actor=(12, 6))
    clip = view(frames // 10)
    middles = (clip.tokens.boxes[:, 0] + clip.tokens.boxes[:, 2]) / 2
    for step in (1, 6):
        ours = clip.tokens.positions[:, 0] == step
        column = np.abs(frames[2 * step].astype(int) - np.median(frames, axis=0)).sum((0, 2)).argmax() / 128
        assert np.average(middles[ours], weights=clip.tokens.weights[ours]) == pytest.approx(column, abs=0.08)
    assert not clip.is_still


def test_flow_follows_the_action_and_not_the_scene_and_mirrors_as_the_video_does():
    def likeness(a, b):
        return (a * b).sum(-1).mean()

    right, left = (view(act(action, 0)).flow for action in ("right", "left"))
    assert likeness(right, view(act("right", 1, scene=5)).flow) > likeness(right, left) + 0.2
    assert likeness(mirrored(right), view(act("right", 0)[:, :, ::-1]).flow) > 0.97


@pytest.mark.parametrize("start", [0, 60, 152])
def test_a_short_action_anywhere_in_a_long_video_is_seen(start):
    action = act("bounce", 0)
    frames = np.concatenate([action[[0] * start], action, action[[-1] * (152 - start)]])
    (numbers,) = MotionViewer().views(array_footage(frames, 8))
    assert numbers[0] <= start and start + 7 <= numbers[-1]


@pytest.mark.parametrize("shape", [(1, 96, 128), (2, 1, 1), (5, 8, 600), (5, 300, 9), (3, 33, 47)])
@pytest.mark.parametrize("rate", [0.2, 30])
def test_any_video_gives_finite_features_of_one_shape(shape, rate):
    clip = view(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8), rate)
    assert (clip.tokens.pixels.shape, clip.flow.shape) == ((96, 1536), (3, 3072))
    assert np.isfinite(clip.flow).all() and clip.tokens.weights.sum() == pytest.approx(1)
