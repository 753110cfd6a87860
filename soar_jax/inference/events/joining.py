"""Joins the answers for windows into events, and events into a timeline."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from soar_jax.inference.answers import Event, Prediction, Segment
from soar_jax.inference.events.windows import Kind, Mark


class Answers(NamedTuple):
    """One window, judged twice."""

    strict: Prediction  # as a window that falls on its action: this can begin a named event
    lenient: Prediction  # as one that may be half off it: this is enough to carry an event on


class _Run:
    """Consecutive windows with one answer."""

    def __init__(self, start: float, first: Prediction) -> None:
        self.start = start
        self._newest = first
        self._labels = collections.Counter([first.label])
        self._total_score = first.score

    def takes(self, answers: Answers) -> bool:
        """Adds a window if it agrees."""
        answer = answers.strict if self._newest.unknown else answers.lenient
        if _kind(answer) != _kind(self._newest):
            return False
        self._newest = answer
        self._labels[answer.label] += 1
        self._total_score += answer.score
        return True

    def event(self, end: float | None, at: float) -> Event:
        return Event(
            event="start" if end is None else "end",
            start=round(self.start, 3),
            end=None if end is None else round(end, 3),
            label=self._labels.most_common(1)[0][0],
            unknown=self._newest.unknown,
            score=self._total_score / self._labels.total(),
            threshold=self._newest.threshold,
            idle=self._newest.idle,
            at=round(at, 3),
        )


class _Joiner:
    """Smooths as it goes: one window alone does not end a run, unless the next does not return to it."""

    def __init__(self) -> None:
        self._run: _Run | None = None
        self._dissent: tuple[float, Prediction] | None = None  # the last window's time and answer, if it differed
        self._is_announced = False

    def glimpse(self, mark: Mark, answers: Answers) -> Iterator[Event]:
        yield from self._announce(_Run(mark.time, answers.lenient), mark.at)

    def window(self, mark: Mark, answers: Answers) -> Iterator[Event]:
        if self._run is None:
            self._run = _Run(mark.time, answers.strict)
            yield from self._announce(self._run, mark.at)
        elif self._run.takes(answers):
            self._dissent = None
        elif self._dissent is None:
            self._dissent = mark.time, answers.strict
        elif self._dissent[1].unknown and not answers.strict.unknown:  # it only lay across two actions
            yield from self._change((self._dissent[0] + mark.time) / 2, answers.strict, mark.at)
        else:
            yield from self._change(*self._dissent, mark.at)
            yield from self.window(mark, answers)

    def stop(self, mark: Mark) -> Iterator[Event]:
        if self._dissent and not self._dissent[1].unknown:
            yield from self._change(*self._dissent, mark.at)
        yield from self._end(mark.time, mark.at)

    def _change(self, time: float, answer: Prediction, at: float) -> Iterator[Event]:
        yield from self._end(time, at)
        self._run = _Run(time, answer)
        yield from self._announce(self._run, at)

    def _announce(self, run: _Run, at: float) -> Iterator[Event]:
        event = run.event(None, at)
        if not (self._is_announced or event.idle):
            self._is_announced = True
            yield event

    def _end(self, time: float, at: float) -> Iterator[Event]:
        if self._run and self._is_announced:
            yield self._run.event(time, at)
        self._run = None
        self._dissent = None
        self._is_announced = False


def join_windows(judged: Iterable[tuple[Mark, Answers | None]]) -> Iterator[Event]:
    """Yields the start and then the end of each event, as soon as the windows show them. A stop has no answers."""
    joiner = _Joiner()
    for mark, answers in judged:
        if answers is None:
            yield from joiner.stop(mark)
        elif mark.kind is Kind.GLIMPSE:
            yield from joiner.glimpse(mark, answers)
        else:
            yield from joiner.window(mark, answers)


def without_gaps(events: Iterable[Event], idle: Segment) -> Iterator[Segment]:
    """Turns events into segments. `idle` spans the whole video, and fills the time between them."""
    reached = idle.start
    for event in events:
        if event.end is None or event.idle:
            continue
        if event.start > reached:
            yield dataclasses.replace(idle, start=reached, end=event.start)
        yield Segment(event.start, event.end, event.label, event.unknown, event.score, event.threshold)
        reached = event.end
    if idle.end > reached:
        yield dataclasses.replace(idle, start=reached)


def _kind(answer: Prediction) -> tuple[bool, str | None]:
    """Windows of one kind join: idle ones, other unknown ones, and those of each class."""
    return answer.idle, None if answer.unknown else answer.label
