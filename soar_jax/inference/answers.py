"""What a model answers with."""

import dataclasses
from typing import Literal

LONG_SECONDS = 20  # a longer video is taken for a recording, which one answer does not do justice to


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The answer for one video."""

    label: str  # the best known class, even of an unknown video
    unknown: bool  # whether the score is above the threshold
    score: float
    threshold: float
    top: dict[str, float]  # the probabilities of the five best classes, best first
    idle: bool = False  # whether nothing happens, which is unknown too
    stranger: float | None = None  # the share of known videos with a higher score

    def describe(self) -> str:
        """Puts the answer into words."""
        return describe_answer(self.label, self.unknown, self.idle)


@dataclasses.dataclass(frozen=True)
class Explanation(Prediction):
    """An answer that has been drawn."""

    nearest: tuple[str, ...] = ()  # training videos, nearest first, if the method keeps their names


@dataclasses.dataclass(frozen=True)
class Segment:
    """A stretch of a long video with one answer: a named action, an unknown one, or idle."""

    start: float  # in seconds
    end: float
    label: str  # the best known class of most of its windows
    unknown: bool
    score: float  # their mean
    threshold: float
    idle: bool = False

    def describe(self) -> str:
        """Puts the answer into words."""
        return describe_answer(self.label, self.unknown, self.idle)


@dataclasses.dataclass(frozen=True)
class Event:
    """News of an action in a stream. The answer at its start is a first guess, and the one at its end is final."""

    event: Literal["start", "end"]
    start: float  # in seconds of the stream
    end: float | None  # None until it has ended
    label: str
    unknown: bool
    score: float
    threshold: float
    idle: bool  # only at an end: what began as motion was none after all
    at: float  # how much of the stream had been seen, in seconds

    def describe(self) -> str:
        """Puts the answer into words."""
        return describe_answer(self.label, self.unknown, self.idle)


def describe_answer(label: str, unknown: bool, idle: bool) -> str:
    """Puts an answer into words."""
    if idle:
        return "idle"
    return f"unknown (nearest: {label})" if unknown else label
