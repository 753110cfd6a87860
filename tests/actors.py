"""Generated clips of one actor on a textured scene, and small random weights for V-JEPA 2."""

import cv2
import numpy as np
import safetensors.numpy
from flax import nnx
from videos import write_video

from soar_jax.models.encoders.vjepa2 import Sizes, Vjepa2

PATHS = {
    "left": lambda t: (0, -40 * t),
    "right": lambda t: (0, 40 * t),
    "bounce": lambda t: (12 * np.sin(14 * t), 0),
    "circle": lambda t: (14 * np.sin(9 * t), 14 * np.cos(9 * t)),
    "stand": lambda t: (0, 0),
}


def texture(rng, height, width, blur=2.0):
    noise = cv2.GaussianBlur(rng.standard_normal((height, width, 3)).astype(np.float32), (0, 0), blur)
    return noise / noise.std()


def act(action, seed, scene=0, frames=8, actor=(28, 20)):
    """uint8 [frames, 96, 128, 3]. The actor's looks and place do not depend on the action."""
    rng = np.random.default_rng(seed)
    video = np.repeat(100 + 20 * texture(np.random.default_rng(scene), 96, 128)[None], frames, axis=0)
    looks, centre = 190 + 30 * texture(rng, *actor, blur=1.5), rng.uniform([40, 55], [56, 73])
    for frame, time in zip(video, np.linspace(-0.5, 0.5, frames), strict=True):
        top, left = (centre + PATHS[action](time) - np.divide(actor, 2)).astype(int)
        frame[top : top + actor[0], left : left + actor[1]] = looks
    return video.clip(0, 255).astype(np.uint8)


def write_actions(root, actions, count, first_seed=0, **how):
    for action in actions:
        for seed in range(first_seed, first_seed + count):
            write_video(root / action / f"{seed}.mp4", act(action, [seed, len(action)], **how), options={"crf": "12"})
    return root


def save_small_encoder(folder):
    rng, network = np.random.default_rng(0), nnx.eval_shape(lambda: Vjepa2(Sizes(64, 2, 64), rngs=nnx.Rngs(0)))
    tensors = {
        key: 0.05 * rng.standard_normal(shape, np.float32) + ("norm" in key and "weight" in key)
        for key, shape in network.torch_shapes().items()
    }
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(tensors | {"predictor.unused": np.zeros(3, np.float32)}, folder / "model.safetensors")
    return folder
