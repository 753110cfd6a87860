"""Lays out what a review shows: which clips, in which lists, and what other thresholds would do."""

import dataclasses
import math
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from soar_jax.experiment.review.grouping import condense, group, most_like
from soar_jax.experiment.review.pile import Pile
from soar_jax.experiment.review.refitting import Figures, Refit
from soar_jax.runtime.storage import fingerprint
from soar_jax.scoring.focus import FocusHead
from soar_jax.scoring.threshold import conformal_threshold
from soar_jax.sources.decisions import NO_ACTION, absolute_file
from soar_jax.video.files import File
from soar_jax.video.media import Video

_PERCENTS = range(1, 51)  # of known videos to reject
_MOST_UNSURE = 120
_MOST_SIMILAR = 120
_DOUBTED_SHARE, _FEWEST_DOUBTED = 0.1, 12  # of the training videos are listed, if fewer are suspects


@dataclasses.dataclass(frozen=True)
class Card:
    """A clip, as the page describes it."""

    name: str
    answer: str  # the best class; of a training video, the best besides its own
    unknown: bool = False
    label: str = ""  # of a training video
    is_suspect: bool = False  # whether cross-validation prefers the answer to the label


class Effect(NamedTuple):
    """What the threshold for one rate of rejection does."""

    rejection: float
    known: int  # training videos that it calls unknown, in cross-validation
    clips: int  # under review, likewise


@dataclasses.dataclass(frozen=True)
class Layout:
    """All that is shown of one model. Clips are given by their keys."""

    cards: dict[str, Card]
    groups: list[list[str]]  # of the unknown clips
    unsure: list[str]  # clips that were named, but barely
    doubted: list[str]  # training videos
    clips: int  # under review, that move and are not yet taught
    idle: int
    unreadable: list[str]
    rejection: float
    effects: list[Effect]
    figures: Figures


def key_of(file: File) -> str:
    """Returns the name under which the page knows a clip. It stays the same from one review to the next."""
    return fingerprint(file.path, *file.stretch)[:16]


def name_of(file: File) -> str:
    """Returns a clip's folder, file name and any times."""
    name = "/".join(PurePath(file.path).parts[-2:])
    if file.start or file.end < math.inf:
        name += " at {:.0f}:{:04.1f}".format(*divmod(file.start, 60))
    return name.encode(errors="replace").decode()


class Board:
    """Judges and sorts a pile with one model."""

    def __init__(self, pile: Pile, refit: Refit) -> None:
        training = [
            video._replace(media=absolute_file(video)) for video in refit.videos if isinstance(video.media, File)
        ]
        taught = {video.media for video in training}
        taught |= {each.file for each in refit.encoded.run.decisions if each.label == NO_ACTION}
        self.videos: dict[str, Video] = {_key(video): video for video in [*pile.clips, *training]}
        self._keys: list[str] = []  # of the clips that `_points` has
        self._points = np.empty((0, 1))

        cards = _doubted(refit)
        doubted = list(cards)
        groups, unsure, scores, idle = [], [], np.empty(0), 0
        if pile.clips:
            verdicts = refit.judge(pile.features)
            is_new = np.array([clip.media not in taught for clip in pile.clips])
            rows = np.flatnonzero(is_new & ~verdicts.idle)
            idle = int(np.sum(is_new & verdicts.idle))
            self._keys = [_key(pile.clips[row]) for row in rows]
            self._points = _points(pile, rows, refit)
            scores, is_unknown = verdicts.scores[rows], verdicts.unknown[rows]
            for key, best, unknown in zip(self._keys, verdicts.ranking[rows, 0], is_unknown.tolist(), strict=True):
                cards[key] = Card(_name(self.videos[key]), refit.judge.classes[best], unknown)
            unknown_rows, named_rows = np.flatnonzero(is_unknown), np.flatnonzero(~is_unknown)
            groups = [self._keys_of(unknown_rows[members]) for members in group(self._points[unknown_rows])]
            unsure = self._keys_of(named_rows[np.argsort(-scores[named_rows], kind="stable")][:_MOST_UNSURE])
        self.layout = Layout(
            cards=cards,
            groups=groups,
            unsure=unsure,
            doubted=doubted,
            clips=len(scores),
            idle=idle,
            unreadable=[text.encode(errors="replace").decode() for text in pile.unreadable],
            rejection=refit.judge.calibration.rejection,
            effects=_effects(refit, scores),
            figures=refit.figures,
        )

    def similar(self, keys: list[str]) -> list[str]:
        """Finds the clips under review that are most like some of them, whether the model knows them or not."""
        is_example = np.isin(self._keys, keys)
        if not is_example.any():
            return []
        order = most_like(self._points, np.flatnonzero(is_example))
        return self._keys_of(order[~is_example[order]][:_MOST_SIMILAR])

    def _keys_of(self, rows: np.ndarray) -> list[str]:
        return [self._keys[row] for row in rows]


def _key(video: Video) -> str:
    assert isinstance(video.media, File)
    return key_of(video.media)


def _name(video: Video) -> str:
    assert isinstance(video.media, File)
    return name_of(video.media)


def _points(pile: Pile, rows: np.ndarray, refit: Refit) -> np.ndarray:
    head = refit.judge.head
    assert isinstance(head, FocusHead)
    return condense(lambda some: head.embed({name: x[rows[some]] for name, x in pile.features.items()}), len(rows))


def _doubted(refit: Refit) -> dict[str, Card]:
    suspects = sum(doubt.margin > 0 for doubt in refit.doubts)
    count = max(suspects, math.ceil(_DOUBTED_SHARE * len(refit.videos)), _FEWEST_DOUBTED)
    cards = {}
    for row, rival, margin in refit.doubts[:count]:
        if isinstance((video := refit.videos[row]).media, File):
            file = absolute_file(video)
            answer = refit.judge.classes[rival]
            cards[key_of(file)] = Card(name_of(file), answer, label=str(video.label), is_suspect=margin > 0)
    return cards


def _effects(refit: Refit, scores: np.ndarray) -> list[Effect]:
    present = refit.judge.calibration
    effects = []
    for rejection in sorted({percent / 100 for percent in _PERCENTS} | {present.rejection}):
        threshold = present.threshold
        if rejection != present.rejection and refit.judge.known_scores is not None:
            threshold = conformal_threshold(refit.judge.known_scores, rejection)
        effects.append(Effect(rejection, int(np.sum(refit.scores > threshold)), int(np.sum(scores > threshold))))
    return effects
