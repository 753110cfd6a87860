"""Label Studio's annotations of videos.

It counts frames from 1, includes a range's last frame, and counts at the `frameRate` of the labelling interface.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.terminal import warn
from soar_jax.sources.annotations.documents import Count, Seconds, checked
from soar_jax.sources.annotations.label_studio_tasks import Annotation, read_tasks
from soar_jax.sources.annotations.locating import paths_in
from soar_jax.sources.annotations.marks import Choices, Mark, listed

_UPLOAD_HASH = re.compile(r"[0-9a-f]{8}-")


class _Range(msgspec.Struct):
    start: Count
    end: Count


class _Keyframe(msgspec.Struct):
    frame: Count
    enabled: bool = True  # whether the box stays in view after this frame
    time: Seconds = 0.0  # the frame's number over the frame rate


class _Value(msgspec.Struct):
    ranges: list[_Range] = []
    sequence: list[_Keyframe] = []
    start: Seconds | None = None
    end: Seconds | None = None
    timelinelabels: list[str | int] = []
    labels: list[str | int] = []
    choices: list[str | int] = []


def read_label_studio(path: Path, records: list[Any], choices: Choices) -> list[Mark]:
    """Returns the marks of one annotator for each video. The controls of the labelling interface are their tiers."""
    rate = _given_rate(choices.fps)
    marks = []
    for address, task in read_tasks(path, records).items():
        whole = Mark(path, task.key, _names(address), "")
        annotations = [annotation for annotation in task.annotations if annotation.ground_truth] or task.annotations
        annotations.sort(key=lambda annotation: annotation.updated_at or "")  # so that each annotator's latest counts
        opinions = {annotation.annotator: list(_marks(whole, annotation, rate)) for annotation in annotations}
        marks += _settled(whole.place, opinions, choices)
    if any(mark.in_frames for mark in marks):
        warn(
            f"{path} does not say at what rate Label Studio counted frames, so they are taken for the videos' own. "
            "If the frameRate of its <Video> tag differs, give that, as in ::fps=24, which is Label Studio's default."
        )
    return marks


def _given_rate(text: str) -> float | None:
    if text and not (re.fullmatch(r"\d{1,6}(\.\d{1,20})?", text) and float(text) > 0):
        raise SoarError(f"::fps must be a number above 0, such as 24 or 29.97, not {text!r}.")
    return float(text) if text else None


def _names(address: str) -> tuple[str, ...]:
    """An upload is stored with a hash before its name, which the user's own copy does not have."""
    paths = paths_in(address)
    file_names = [path.rpartition("/")[2] for path in paths]
    return *paths, *(name[match.end() :] for name in file_names if (match := _UPLOAD_HASH.match(name)))


def _settled(place: str, opinions: dict[str, list[Mark]], choices: Choices) -> list[Mark]:
    """The marks of the preferred annotator, or else those on which all agree."""
    for annotator in listed(choices.annotator):
        if annotator in opinions:
            return opinions[annotator]
    tiers = listed(choices.tier)
    versions = {frozenset(mark for mark in marks if not tiers or mark.tier in tiers) for marks in opinions.values()}
    if len(versions) > 1:
        raise SoarError(
            f"{place}: the annotators {some_of(list(opinions))} disagree. Say whose work counts, in order of "
            f"preference, as in ::annotator={','.join(opinions)}"
        )
    return next(iter(opinions.values()), [])


def _marks(whole: Mark, annotation: Annotation, rate: float | None) -> Iterator[Mark]:
    values = [
        (result.from_name, checked(result.value, _Value, f"{whole.place}, {result.from_name}"))
        for result in annotation.result or []
        if "text" not in result.value  # a transcript, or a span of its characters
    ]
    rate = rate or _stated_rate([value for _, value in values])
    for tier, value in values:
        for label in value.timelinelabels or value.labels or value.choices or [""]:
            mark = whole._replace(label=str(label), tier=tier)
            if value.ranges or value.sequence:
                runs = [(span.start, span.end) for span in value.ranges] or _runs_in_view(value.sequence)
                yield from (_on_frames(mark, first, last, rate) for first, last in runs)
            elif value.start is not None and value.end is not None:
                yield mark._replace(start=value.start, end=value.end)
            elif value.choices:
                yield mark


def _stated_rate(values: list[_Value]) -> float | None:
    """Boxes give the frame rate away, as their keyframes have times too."""
    timed = [(key.frame, key.time) for value in values for key in value.sequence if key.frame and key.time > 1e-6]
    if not timed:
        return None
    frame, time = max(timed)
    return round(frame / time, 6)


def _runs_in_view(sequence: list[_Keyframe]) -> list[tuple[int, float]]:
    """The first and last frames of each run. A keyframe that is not enabled still shows its box."""
    runs: list[tuple[int, float]] = []
    first = None
    for keyframe in sorted(sequence, key=lambda keyframe: keyframe.frame):
        if first is None:
            first = keyframe.frame
        if not keyframe.enabled:
            runs.append((first, keyframe.frame))
            first = None
    return runs if first is None else [*runs, (first, math.inf)]


def _on_frames(mark: Mark, first: int, last: float, rate: float | None) -> Mark:
    start = max(first - 1, 0)
    if not rate:
        return mark._replace(start=start, end=last, in_frames=True)
    return mark._replace(start=round(start / rate, 6), end=round(last / rate, 6))
