"""Long videos whose events are known, and how a model's timelines compare with them."""

import collections
import contextlib
from typing import NamedTuple

import numpy as np

from soar_jax.data.overlap import Roster
from soar_jax.inference.model import Model
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.terminal import progress
from soar_jax.scoring.events import Comparison, Span
from soar_jax.sources.classes import class_numbers, plain_spelling
from soar_jax.sources.listing import read_source
from soar_jax.video.files import File
from soar_jax.video.media import WHOLE, Video


class Recording(NamedTuple):
    """A file, and the rows that list its events."""

    file: File
    seconds: float
    rows: list[Video]

    @property
    def name(self) -> str:
        """Returns the file as its table names it."""
        return self.rows[0].recording_id


def read_recordings(source: str) -> list[Recording]:
    """Reads config.data.recordings, which may be unset, and makes sure of its files and times."""
    rows = collections.defaultdict(list)
    try:
        for row in read_source(source, "unknown") if source else ():
            if not isinstance(row.media, File):
                raise SoarError("it must list video files, as a table with path,label,start,end does.")
            row.media.open()  # it refuses an event that lies past the file's end
            rows[File(row.media.path)].append(row)
        clocks = {file: file.open_whole().clock for file in rows}
    except (SoarError, OSError) as error:
        raise SoarError(f"config.data.recordings: {error}") from error
    return [Recording(file, clock.time_of(clock.frames), rows[file]) for file, clock in clocks.items()]


def compare_timelines(model: Model, recordings: list[Recording]) -> list[Comparison]:
    """Finds the events of each recording. A true event of a class that the model lacks is an unknown action."""
    comparisons = []
    for recording in progress(recordings, desc="Finding events", unit="recording"):
        segments = [segment for segment in model.timeline(recording.file.path) if not segment.idle]
        found = [Span(each.start, each.end, None if each.unknown else each.label) for each in segments]
        true = []
        for row in recording.rows:
            start, end = row.media.stretch
            if row.label or (start, end) != WHOLE:  # a bare path is a recording in which nothing happens
                true.append(Span(start, min(end, recording.seconds), _known_class(row.label, model.classes)))
        comparisons.append(Comparison(recording.name, recording.seconds, sorted(true, key=lambda s: s.start), found))
    return comparisons


def known_events(recordings: list[Recording], classes: list[str]) -> list[Video]:
    """Returns the events that are of one of the `classes`, as clips."""
    return [row for recording in recordings for row in recording.rows if _known_class(row.label, classes)]


def overlap_notes(recordings: list[Recording], train: Roster) -> list[str]:
    """Says which recordings the model has partly trained on."""
    groups = {plain_spelling(group) for group in train.groups.tolist()} - {""}
    seen = [
        recording.name
        for recording in recordings
        if np.uint64(recording.file.digest()) in train.digests
        or any(plain_spelling(row.group or "") in groups for row in recording.rows)
    ]
    note = f"Training had clips or groups of {some_of(seen)}. The figures for events are not those of new recordings."
    return [note] if seen else []


def _known_class(label: str | None, classes: list[str]) -> str | None:
    with contextlib.suppress(SoarError):
        return classes[class_numbers([label], classes)[0]] if label else None
    return None
