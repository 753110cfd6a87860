"""The report's pictures of videos: its worst mistakes, and what the network sees."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from soar_jax.report.drawing import picture_uri
from soar_jax.scoring.analysis import Analysis
from soar_jax.scoring.outputs import Outputs

_THUMBNAIL_HEIGHT, _STRIP_HEIGHT = 120, 192
_MISTAKES_SHOWN = 6


class Still(NamedTuple):
    """One frame of a video."""

    rgb: np.ndarray  # [H, W, 3], from 0 to 255
    pixel_aspect: float


class Insight(NamedTuple):
    """What the model makes of the video in a `row` of the set `name`."""

    name: str
    row: int
    images: dict[str, np.ndarray]  # RGB [H, W, 3], from 0 to 255, by column heading


class Pictures(Protocol):
    """Where a report gets its pictures. A video is given by its set's name and its row there."""

    @property
    def explanation(self) -> str:
        """Returns a note on how to read the insights."""

    def still(self, name: str, row: int) -> Still | None:
        """Returns a frame, or None if the video cannot be read."""

    def insights(self, chosen: Sequence[tuple[str, int]]) -> list[Insight]:
        """Returns those of the chosen videos that can be read."""


class Mistake(NamedTuple):
    """A card for a video that was judged wrongly."""

    id: str
    label: str
    answer: str
    score: float
    picture: str | None  # a data address


class StripRow(NamedTuple):
    """A row of the paper's Fig. 5."""

    label: str
    is_unknown: bool
    pictures: dict[str, str]  # data addresses by column heading


def mistakes(
    analysis: Analysis, outputs: dict[str, Outputs], classes: list[str], pictures: Pictures
) -> dict[str, list[Mistake]]:
    """Finds the most confident mistakes of each kind, by heading."""
    scores = {name: by_score[analysis.deciding] for name, by_score in analysis.scores.items()}

    def card(name: str, row: int) -> Mistake:
        still = pictures.still(name, row)
        picture = picture_uri(still.rgb, _THUMBNAIL_HEIGHT, still.pixel_aspect) if still else None
        answer = classes[analysis.answers[name][row]]
        return Mistake(str(outputs[name].ids[row]), str(outputs[name].labels[row]), answer, scores[name][row], picture)

    def worst(name: str, wrong: np.ndarray, sign: int) -> list[Mistake]:
        order = np.argsort(sign * scores[name][wrong], kind="stable")
        return [card(name, row) for row in np.flatnonzero(wrong)[order[:_MISTAKES_SHOWN]]]

    found = {}
    for name in _unknown_sets(outputs):
        heading = f"Videos of {name.removeprefix('unknown/')} taken for known"
        found[heading] = worst(name, scores[name] <= analysis.threshold, 1)
    found["Known videos given the wrong class"] = worst("test", analysis.answers["test"] != analysis.truths, 1)
    found["Known videos taken for unknown"] = worst("test", scores["test"] > analysis.threshold, -1)
    return {heading: cards for heading, cards in found.items() if cards}


def strip(truths: np.ndarray, outputs: dict[str, Outputs], pictures: Pictures) -> list[StripRow]:
    """Draws the paper's Fig. 5 for the first test video of up to three classes, and for an unknown video."""
    firsts = np.unique(truths, return_index=True)[1]
    spread = np.unique(np.linspace(0, len(firsts) - 1, 3).astype(int))
    chosen = [("test", int(row)) for row in firsts[spread]] + [(name, 0) for name in _unknown_sets(outputs)[:1]]
    rows = []
    for insight in pictures.insights(chosen):
        uris = {heading: picture_uri(image, _STRIP_HEIGHT) for heading, image in insight.images.items()}
        rows.append(StripRow(str(outputs[insight.name].labels[insight.row]), insight.name != "test", uris))
    return rows


def _unknown_sets(outputs: dict[str, Outputs]) -> list[str]:
    return [name for name in outputs if name.startswith("unknown/")]
