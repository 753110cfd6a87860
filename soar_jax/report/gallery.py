"""The report's pictures. They are its only parts that read videos, and the strip its only extra pass of the network."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import matplotlib
from flax import nnx
from ml_collections import ConfigDict

from soar_jax.data.canvas import cut_views
from soar_jax.data.preprocess import MEAN, STD, preprocess
from soar_jax.data.raw import RawClip
from soar_jax.data.views import evaluation_views
from soar_jax.losses.background import temporal_median
from soar_jax.losses.evidential import dirichlet, uncertainty
from soar_jax.losses.maps import normalise
from soar_jax.report.drawing import picture_uri
from soar_jax.training.methods import method_of
from soar_jax.video.footage import open_footage, rgb_frames
from soar_jax.video.media import UnreadableVideoError, Video

_THUMBNAIL_HEIGHT, _STRIP_HEIGHT = 120, 192


class StripRow(NamedTuple):
    video: Video
    pictures: dict[str, str]  # data addresses by column heading


def thumbnail(video: Video) -> str | None:
    """The middle frame, as a data address."""
    try:
        footage = open_footage(video)
        frame = rgb_frames(video, [footage.frames // 2])[0]
    except UnreadableVideoError:
        return None
    return picture_uri(frame, _THUMBNAIL_HEIGHT, footage.geometry.pixel_aspect)


def strip(videos: list[Video], recognizer: Any, decoder: Any, config: ConfigDict) -> list[StripRow]:
    """The paper's Fig. 5, for the middle frame of each video's middle clip."""
    graph, variables = nnx.split((recognizer, decoder))
    render = jax.jit(lambda variables, raw: _columns(*nnx.merge(graph, variables), raw, config))
    clip, rows = ConfigDict(config.clip.to_dict() | {"sampler": "centred"}), []
    for video in videos:
        try:
            footage = open_footage(video)
            (raw,) = cut_views(footage, evaluation_views(footage, clip, clips=1, crops=1))
        except UnreadableVideoError:
            continue
        frame, background, doubt, *rebuilt = jax.device_get(render(variables, jax.tree.map(lambda x: x[None], raw)))
        heat = 255 * matplotlib.colormaps["viridis"](doubt)[..., :3]
        images = [frame, background, 0.65 * heat + 0.35 * frame.mean(-1, keepdims=True), *rebuilt]
        headings = ("Frame", "Background", "Uncertainty", "Reconstruction")
        rows.append(
            StripRow(video, {h: picture_uri(image, _STRIP_HEIGHT) for h, image in zip(headings, images, strict=False)})
        )
    return rows


def _columns(recognizer: Any, decoder: Any, raw: RawClip, config: ConfigDict) -> list[jax.Array]:
    clips = preprocess(raw, config.clip.size)
    feature_map = recognizer.backbone(clips, train=False)
    logits = recognizer.head(feature_map)
    doubt = (
        uncertainty(dirichlet(logits, config.model.evidence))
        if method_of(config).evidential
        else -jax.nn.softmax(logits).max(-1)
    )
    doubt = jax.image.resize(normalise(doubt), clips.shape[:-1], "linear")
    rebuilt = [] if decoder is None else [decoder(feature_map, train=False) * STD + MEAN]
    columns = [clips * STD + MEAN, temporal_median(clips) * STD + MEAN, doubt, *rebuilt]
    return [jnp.asarray(column[0, column.shape[1] // 2]) for column in columns]
