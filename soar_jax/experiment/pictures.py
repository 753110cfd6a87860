"""The pictures that a report shows: the only part of it that reads videos or runs a network."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from soar_jax.data.canvas import cut_views
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import RawClip, stack
from soar_jax.data.views import EvaluationViewer
from soar_jax.losses.background import temporal_median
from soar_jax.losses.evidential import dirichlet, uncertainty
from soar_jax.losses.maps import normalise
from soar_jax.models.recognizer import Recognizer
from soar_jax.report.gallery import Insight, Still
from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.video.media import Video


@dataclasses.dataclass(frozen=True)
class NetworkPictures:
    """Makes the pictures of some sets' videos, which are given row by row as in their outputs."""

    videos: dict[str, list[Video]]
    recognizer: Recognizer
    decoder: Any  # or None
    viewer: EvaluationViewer
    evidence: str | None  # that the head was trained with

    def still(self, name: str, row: int) -> Still | None:
        """Reads a video's middle frame."""
        try:
            footage = self.videos[name][row].media.open()
            return Still(footage.read([footage.frames // 2])[0], footage.geometry.pixel_aspect)
        except UnreadableVideoError:
            return None

    def insights(self, chosen: Sequence[tuple[str, int]]) -> list[Insight]:
        """Computes the paper's Fig. 5, for the middle frame of each chosen video's middle clip."""
        graph, variables = nnx.split((self.recognizer, self.decoder))
        look = jax.jit(lambda variables, raw: self._look(*nnx.merge(graph, variables), raw))
        middle = EvaluationViewer(dataclasses.replace(self.viewer.clip, sampler="centred"), clips=1, crops=1)
        insights = []
        for name, row in chosen:
            try:
                footage = self.videos[name][row].media.open()
                raw = stack(cut_views(footage, middle.views(footage)))
            except UnreadableVideoError:
                continue
            insights.append(Insight(name, row, *jax.device_get(look(variables, raw))))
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
