"""Generates the demo's videos: actors that differ only in how they move, on scenes that give the action away."""

import colorsys
import itertools
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy as np
from scipy import ndimage

from soar_jax.runtime.storage import cache_dir, file_digest, fingerprint
from soar_jax.runtime.terminal import progress
from soar_jax.sources import demo_atypical
from soar_jax.video.files import File
from soar_jax.video.media import Video
from soar_jax.video.transcoding import write_mp4

SPLITS = ("train", "test", "unknown", "biased", "calibration", "atypical")
SIZE, FRAMES = 64, 16
KNOWN = ("rise", "fall", "slide_left", "slide_right", "spin", "pulse")
UNKNOWN = ("shake", "orbit", "wander")
# Each known action has a home: the familiar scene at its position.
FAMILIAR = ("lawn", "bricks", "sea", "tiles", "sand", "curtain")
UNFAMILIAR = ("lava", "fence", "ice", "carpet")
TRAINING_VIDEOS_PER_ACTION = 160
SHARE_AT_HOME = {"train": 0.8, "biased": 0.95}  # the two training sets
TEST_VIDEOS_PER_ACTION = {"test": 40, "unknown": 60, "calibration": 20}
VIDEOS_PER_FAMILY = 40

# Hue, and how far the texture is smeared along rows and columns.
_LOOKS = {
    "lawn": (0.30, 3.0, 0.8),
    "bricks": (0.03, 1.2, 4.0),
    "sea": (0.58, 1.0, 7.0),
    "tiles": (0.76, 2.5, 2.5),
    "sand": (0.13, 0.8, 0.8),
    "curtain": (0.90, 9.0, 1.2),
    "lava": (0.07, 4.0, 4.0),
    "fence": (0.20, 6.0, 1.8),
    "ice": (0.48, 1.6, 1.6),
    "carpet": (0.68, 1.0, 2.0),
}
_ACTORS = 4


def read_demo(split: str) -> list[Video]:
    """Lists the videos of one split, and first writes them to the cache if they are not there."""
    folder = cache_dir("demo") / fingerprint(file_digest(__file__), file_digest(demo_atypical.__file__))[:12] / split
    videos = [
        Video(name := f"{action}/{scene}_{number:04d}.mp4", File(str(folder / name)), action, scene=scene)
        for number, (action, scene) in enumerate(_cast(split))
    ]
    folder.parent.mkdir(exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            _generate(videos, folder, SPLITS.index(split))
    return videos


def render(action: str, scene: str, rng: np.random.Generator) -> np.ndarray:
    """Draws a video, uint8 [FRAMES, SIZE, SIZE, 3]. The actors' looks do not depend on the action."""
    if action in demo_atypical.FAMILIES:
        return (255 * demo_atypical.render_atypical(action, _scene(scene, rng), FRAMES, rng)).round().astype(np.uint8)
    frames = np.repeat(_scene(scene, rng)[None], FRAMES, axis=0)
    pixels = np.arange(SIZE, dtype=np.float32)
    for actor in range(_ACTORS):
        colour = np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.5), rng.uniform(0.9, 1)), np.float32)
        radius = rng.uniform(7, 9)
        arms = int(rng.integers(2, 4))
        start = (np.array(divmod(actor, 2)) + rng.uniform(0.3, 0.7, 2)) * SIZE / 2
        shift, angle, scale = _motion(action, rng)
        # The stage wraps around, so that no position gives an action away.
        centre = (start + shift).astype(np.float32)
        dy, dx = ((pixels - centre[:, axis, None] + SIZE / 2) % SIZE - SIZE / 2 for axis in (0, 1))
        dy = dy[:, :, None]
        dx = dx[:, None, :]
        angle, scale = (values.astype(np.float32)[:, None, None] for values in (angle, scale))
        outline = radius * scale * (0.8 + 0.35 * np.cos(arms * (np.arctan2(dy, dx) - angle)))
        frames += np.clip(outline - np.hypot(dy, dx), 0, 1)[..., None] * (colour - frames)
    return (255 * frames).round().astype(np.uint8)


def _cast(split: str) -> Iterator[tuple[str, str]]:
    """The action and scene of each video."""
    if split == "atypical":
        yield from itertools.product(demo_atypical.FAMILIES, np.resize(FAMILIAR, VIDEOS_PER_FAMILY).tolist())
        return
    for home, action in enumerate(UNKNOWN if split == "unknown" else KNOWN):
        if split in SHARE_AT_HOME:
            at_home = round(SHARE_AT_HOME[split] * TRAINING_VIDEOS_PER_ACTION)
            elsewhere = [scene for scene in FAMILIAR if scene != FAMILIAR[home]]
            scenes = [FAMILIAR[home]] * at_home + np.resize(elsewhere, TRAINING_VIDEOS_PER_ACTION - at_home).tolist()
        else:
            half = TEST_VIDEOS_PER_ACTION[split] // 2
            familiar = FAMILIAR if split == "unknown" else [FAMILIAR[home]]
            scenes = np.resize(familiar, half).tolist() + np.resize(UNFAMILIAR, half).tolist()
        yield from ((action, scene) for scene in scenes)


def _scene(name: str, rng: np.random.Generator) -> np.ndarray:
    hue, *smear = _LOOKS[name]
    texture = ndimage.gaussian_filter(rng.standard_normal((SIZE, SIZE)), smear, mode="wrap")
    brightness = 0.42 + 0.14 * np.tanh(texture / texture.std())
    tint = colorsys.hsv_to_rgb((hue + rng.normal(0, 0.015)) % 1, rng.uniform(0.4, 0.7), 1)
    return (brightness[..., None] * tint).astype(np.float32)


def _motion(action: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per frame: the shift in rows and columns, the angle, and the scale."""
    time = np.arange(FRAMES) * rng.uniform(0.8, 1.2)
    phase = rng.uniform(0, 2 * np.pi)
    sense = rng.choice([-1, 1])
    shift = np.zeros((FRAMES, 2))
    angle = np.full(FRAMES, rng.uniform(0, 2 * np.pi))
    scale = np.ones(FRAMES)
    headings = {"rise": (-1, 0), "fall": (1, 0), "slide_left": (0, -1), "slide_right": (0, 1)}
    if action in headings:
        shift += 2.0 * np.outer(time, headings[action])
    elif action == "spin":
        angle += 0.35 * sense * time
    elif action == "pulse":
        scale += 0.3 * np.sin(phase + 1.1 * time)
    elif action == "shake":
        shift += 1.2 * np.outer((-1) ** np.arange(FRAMES), [np.sin(phase), np.cos(phase)])
    elif action == "orbit":
        shift += 2.5 * np.stack([np.sin(phase + 0.9 * sense * time), np.cos(phase + 0.9 * sense * time)], axis=1)
    else:
        shift += np.cumsum(rng.normal(0, 1.4, (FRAMES, 2)), axis=0)
    return shift, angle, scale


def _generate(videos: list[Video], folder: Path, seed: int) -> None:
    scratch = folder.with_suffix(".partial")
    shutil.rmtree(scratch, ignore_errors=True)

    def write(number: int, video: Video) -> None:
        (scratch / video.id).parent.mkdir(parents=True, exist_ok=True)
        frames = render(str(video.label), str(video.scene), np.random.default_rng([seed, number]))
        write_mp4(scratch / video.id, frames, rate=12)

    with ThreadPoolExecutor(2) as threads:
        written = threads.map(write, range(len(videos)), videos)
        list(progress(written, desc=f"Generating {folder}", total=len(videos), unit="video"))
    scratch.rename(folder)
