"""The stretches of recordings that lie between their labelled events."""

import collections
import itertools
import math
from collections.abc import Iterator

import numpy as np

from soar_jax.runtime.errors import SoarError
from soar_jax.video.files import File
from soar_jax.video.media import WHOLE, Video

# In seconds.
_MARGIN = 0.3  # is kept from each event, whose ends people mark only roughly
_SHORTEST, _LONGEST = 1.0, 3.2
_MOST_CLIPS = 500


def unlabelled_clips(source: str, events: list[Video]) -> list[Video]:
    """Cuts all that no event covers into clips without a class. Of very many, it keeps an even spread."""
    by_file = collections.defaultdict(list)
    for event in events:
        if not isinstance(event.media, File):
            raise SoarError(f"{source} must list stretches of video files, as a table with path,label,start,end does.")
        by_file[event.media.path].append(event)
    clips = [clip for path, rows in by_file.items() for clip in _clips_between(path, rows)]
    if not clips:
        raise SoarError(f"{source} labels all of its videos' time, so there is none that shows nothing.")
    return [clips[number] for number in np.linspace(0, len(clips) - 1, min(len(clips), _MOST_CLIPS), dtype=int)]


def _clips_between(path: str, rows: list[Video]) -> Iterator[Video]:
    clock = File(path).open().clock
    # A row with only a path is a recording in which nothing happens.
    labelled = sorted(row.media.stretch for row in rows if row.label or row.media.stretch != WHOLE)
    name = rows[0].recording_id
    free = 0.0
    for start, end in [*labelled, (clock.time_of(clock.frames) + _MARGIN, math.inf)]:
        if _SHORTEST <= (length := start - _MARGIN - free) < math.inf:
            edges = np.linspace(free, free + length, math.ceil(length / _LONGEST) + 1).round(3).tolist()
            for first, last in itertools.pairwise(edges):
                if clock.first_frame_from(first) < clock.first_frame_from(last):  # a pause has no frames
                    yield Video(f"{name}@{first:.10g}-{last:.10g}", File(path, first, last))
        free = max(free, end + _MARGIN)
