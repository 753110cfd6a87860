"""The pictures that a report shows: the only part of it that reads videos or runs a network."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib
from flax import nnx

from soar_jax.data.canvas import cut_views
from soar_jax.data.motion.drawing import draw_tokens
from soar_jax.data.motion.viewer import SPARSE, MotionViewer
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import RawClip, stack
from soar_jax.data.views import EvaluationViewer
from soar_jax.losses.background import temporal_median
from soar_jax.losses.evidential import dirichlet, uncertainty
from soar_jax.losses.maps import normalise
from soar_jax.models.recognizer import Recognizer
from soar_jax.report.gallery import Insight, Still
from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.video.footage import Footage
from soar_jax.video.media import Video

_HEIGHT = 192


@dataclasses.dataclass(frozen=True)
class _VideoPictures:
    videos: dict[str, list[Video]]  # of the sets that can be read, row by row as in their outputs

    def still(self, name: str, row: int) -> Still | None:
        """Reads a video's middle frame."""
        with contextlib.suppress(UnreadableVideoError):
            footage = self._open(name, row)
            return Still(footage.read([footage.frames // 2])[0], footage.geometry.pixel_aspect)
        return None

    def _open(self, name: str, row: int) -> Footage:
        if name not in self.videos:
            raise UnreadableVideoError(name, "its videos have gone")
        return self.videos[name][row].media.open()


@dataclasses.dataclass(frozen=True)
class TokenPictures(_VideoPictures):
    """Shows what the method `focus` takes of a video."""

    explanation = (
        "Only the bright cells reach the encoder. They are chosen by what moves, and the orange ones weigh most."
    )

    def insights(self, chosen: Sequence[tuple[str, int]]) -> list[Insight]:
        """Draws the tokens of three time steps of each chosen video."""
        viewer = MotionViewer()
        insights = []
        for name, row in chosen:
            with contextlib.suppress(UnreadableVideoError):
                footage = self._open(name, row)
                views = viewer.views(footage)
                (frames,) = viewer.frames(footage, views)
                tokens = next(viewer.decode(footage, views)).tokens
                strengths = tokens.weights / tokens.weights.max()
                pictures = {
                    heading: draw_tokens(frames[SPARSE][2 * step], tokens, step, strengths, _HEIGHT)
                    for heading, step in (("Early", 1), ("Middle", 4), ("Late", 6))
                }
                insights.append(Insight(name, row, {"Frame": frames[len(frames) // 2]} | pictures))
        return insights


@dataclasses.dataclass(frozen=True)
class NetworkPictures(_VideoPictures):
    """Shows what a trained network makes of a video."""

    explanation = (
        "The background is the temporal median. The map is stretched per clip: yellow is uncertain, and dark is where "
        "the evidence lies. The less scene the features hold, the poorer is any decoder's reconstruction."
    )
    recognizer: Recognizer
    decoder: Any  # or None
    viewer: EvaluationViewer
    evidence: str | None  # that the head was trained with

    def insights(self, chosen: Sequence[tuple[str, int]]) -> list[Insight]:
        """Computes the paper's Fig. 5, for the middle frame of each chosen video's middle clip."""
        graph, variables = nnx.split((self.recognizer, self.decoder))
        look = jax.jit(lambda variables, raw: self._look(*nnx.merge(graph, variables), raw))
        middle = EvaluationViewer(dataclasses.replace(self.viewer.clip, sampler="centred"), clips=1, crops=1)
        insights = []
        for name, row in chosen:
            try:
                footage = self._open(name, row)
                raw = stack(cut_views(footage, middle.views(footage)))
            except UnreadableVideoError:
                continue
            frame, background, doubt, *rebuilt = jax.device_get(look(variables, raw))
            heat = 255 * matplotlib.colormaps["viridis"](doubt)[..., :3]
            images = [frame, background, 0.65 * heat + 0.35 * frame.mean(-1, keepdims=True), *rebuilt]
            headings = ("Frame", "Background", "Uncertainty", "Reconstruction")
            insights.append(Insight(name, row, dict(zip(headings, images, strict=False))))
        return insights

    def _look(self, recognizer: Any, decoder: Any, raw: RawClip) -> list[jax.Array]:
        pixels = recognizer.backbone.spec.pixels
        clips = rgb_clips(raw, self.viewer.clip.size)
        feature_map = recognizer.backbone(pixels.normalise(clips), train=False)
        logits = recognizer.head(feature_map)
        doubt = uncertainty(dirichlet(logits, self.evidence)) if self.evidence else -jax.nn.softmax(logits).max(-1)
        doubt = jax.image.resize(normalise(doubt), clips.shape[:-1], "linear")
        rebuilt = [] if decoder is None else [pixels.restore(decoder(feature_map, train=False))]
        columns = [clips, temporal_median(clips), doubt, *rebuilt]
        return [jnp.asarray(column[0, column.shape[1] // 2]) for column in columns]
