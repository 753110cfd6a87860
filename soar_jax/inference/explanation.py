"""Draws where a trained network found the evidence for its answer."""

import functools
from pathlib import Path

import jax
import matplotlib
import numpy as np
from flax import nnx

from soar_jax.data.canvas import View, cut_views
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import RawClip, stack
from soar_jax.data.views import EvaluationViewer, span
from soar_jax.inference.animation import HEIGHT, captioned, write_animation
from soar_jax.inference.stored import StoredModel
from soar_jax.models.recognizer import Recognizer
from soar_jax.video.footage import Footage

_OPACITY = 0.6  # where the evidence is strongest


def write_explanation(
    model: StoredModel, footage: Footage, views: list[View], label: str, caption: str, out: Path
) -> None:
    """Draws the evidence for `label` over the views. Clips follow one another, and their crops stand side by side."""
    viewer = EvaluationViewer.of(model.settings)
    views = sorted(set(views), key=lambda view: (view.frames, view.box))
    look = nnx.jit(functools.partial(_cells, side=viewer.side))
    seen = [look(model.recognizer, stack([raw])) for raw in cut_views(footage, views)]
    clips = np.concatenate([np.asarray(clip) for clip, _ in seen])
    logits = np.concatenate([np.asarray(cells[..., model.judge.classes.index(label)]) for _, cells in seen])
    strength = np.asarray(
        jax.image.resize((logits - logits.min()) / max(np.ptp(logits), 1e-6), clips.shape[:-1], "linear")
    )

    crops = len({view.box for view in views})
    (height, width) = footage.geometry.with_short_side(HEIGHT)
    aspect = np.clip(width / height, 1 / 3, 3) if viewer.clip.whole_frame else crops
    size = (2 * round(HEIGHT * aspect / 2), HEIGHT)
    frames = []
    for first in range(0, len(views), crops):
        for time in range(clips.shape[1]):
            picture, heat = (np.hstack(list(x[first : first + crops, time])) for x in (clips, strength))
            tint = 255 * matplotlib.colormaps["inferno"](heat)[..., :3]
            share = _OPACITY * heat[..., None]
            frames.append(captioned((1 - share) * picture + share * tint, size, caption))

    rate = float(np.clip(viewer.clip.frames * footage.rate / span(footage, viewer.clip), 1, 30))
    write_animation(frames, rate, out)


def _cells(recognizer: Recognizer, raw: RawClip, side: int) -> tuple[jax.Array, jax.Array]:
    """The clip, and the logits of each cell of its feature map. Their mean is the clip's logits."""
    clips = rgb_clips(raw, side)
    feature_map = recognizer.backbone(recognizer.backbone.spec.pixels.normalise(clips), train=False)
    return clips, recognizer.head(feature_map)
