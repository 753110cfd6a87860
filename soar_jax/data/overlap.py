"""The one check for videos and recordings that are in two sets, or in two classes of one set."""

import collections
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from soar_jax.data.video_sets import VideoSet
from soar_jax.runtime.errors import some_of
from soar_jax.sources.classes import class_key, plain_spelling

_EXAMPLES = 20
_ONLY_MEASURED = ("test", "shifted", "unknown")  # nothing is fitted on these, so they may share recordings


class Roster(NamedTuple):
    """What a set holds, as arrays [videos] that a run can keep after the files have gone."""

    ids: np.ndarray
    labels: np.ndarray  # empty where there is none
    groups: np.ndarray  # likewise
    digests: np.ndarray  # of the content that a video came from, or 0 if it cannot be read
    stretches: np.ndarray  # [videos, 2]: where in that content it starts and ends

    @classmethod
    def of(cls, videos: VideoSet) -> "Roster":
        """Makes the roster of a verified set."""
        origins = [videos.origin(row) for row in range(len(videos.videos))]
        return cls(
            np.array([video.id for video in videos.videos]),
            np.array([video.label or "" for video in videos.videos]),
            np.array([plain_spelling(video.group or "") for video in videos.videos]),
            np.array([origin.digest for origin in origins], np.uint64),
            np.array([(origin.start, origin.end) for origin in origins]),
        )

    def subset(self, rows: np.ndarray) -> "Roster":
        """Returns the roster of some videos, given by their numbers or by a mask."""
        return Roster(*(column[rows] for column in self))


class Overlap(NamedTuple):
    """What the set `name` has in common with the set `other`. If they are one set, it is videos in two classes."""

    name: str
    other: str
    videos: int  # that have the bytes of one in `other`, and overlap it in time
    groups: int
    videos_in_groups: int
    video_examples: list[str]
    group_examples: list[str]

    def describe(self) -> list[str]:
        """Returns a sentence on the shared videos and one on the shared groups, where there are any."""
        place = "in two of its classes" if self.name == self.other else f"also in {self.other}"
        on_videos = (
            f"{self.videos} video(s) of {self.name} are {place}: {some_of(self.video_examples, count=self.videos)}"
        )
        on_groups = (
            f"{self.videos_in_groups} video(s) of {self.name} are from {self.groups} group(s) that are also in "
            f"{self.other}: {some_of(self.group_examples, count=self.groups)}"
        )
        return [sentence for sentence, count in ((on_videos, self.videos), (on_groups, self.groups)) if count]


def find_overlaps(rosters: Mapping[str, Roster]) -> list[Overlap]:
    """Compares each set with itself and with those before it, by content and by group."""
    found = []
    for other, name in itertools.combinations_with_replacement(rosters, 2):
        ours = rosters[name]
        theirs = rosters[other]
        twins = _in_two_classes(ours) if name == other else _twins(ours, theirs)
        examples = [f"{ours.ids[row]} = {theirs.ids[twin]}" for row, twin in itertools.islice(twins.items(), _EXAMPLES)]
        groups_matter = name != other and not (name.startswith(_ONLY_MEASURED) and other.startswith(_ONLY_MEASURED))
        groups = sorted(set(ours.groups.tolist()) & set(theirs.groups.tolist()) - {""}) if groups_matter else []
        in_groups = int(np.isin(ours.groups, groups).sum()) if groups else 0
        if twins or groups:
            found.append(Overlap(name, other, len(twins), len(groups), in_groups, examples, groups[:_EXAMPLES]))
    return found


def overlap_sentences(metrics: Mapping[str, Any]) -> list[str]:
    """Describes the overlaps that a metrics.json carries."""
    return [sentence for entry in metrics.get("overlap", []) for sentence in Overlap(**entry).describe()]


def _twins(ours: Roster, theirs: Roster) -> dict[int, int]:
    """For each of our videos that shows what one of theirs does, the number of that one."""
    twins = {}
    their_rows = _rows_by_digest(theirs, np.isin(theirs.digests, ours.digests))
    for digest, rows in _rows_by_digest(ours, np.isin(ours.digests, theirs.digests)).items():
        candidates = np.array(their_rows[digest])
        starts, ends = theirs.stretches[candidates].T
        for row in rows:
            start, end = ours.stretches[row]
            if (overlaps := (start < ends) & (starts < end)).any():
                twins[row] = int(candidates[overlaps.argmax()])
    return dict(sorted(twins.items()))


def _in_two_classes(roster: Roster) -> dict[int, int]:
    """For each video that repeats an earlier one under another class, the number of that one."""
    twins = {}
    firsts = dict[tuple[Any, ...], int]()
    for row in _repeated_rows(roster):
        first = firsts.setdefault((roster.digests[row], *roster.stretches[row]), row)
        if class_key(roster.labels[first]) != class_key(roster.labels[row]):
            twins[row] = first
    return twins


def _repeated_rows(roster: Roster) -> Iterator[int]:
    _, places, counts = np.unique(roster.digests, return_inverse=True, return_counts=True)
    return map(int, np.flatnonzero((counts[places] > 1) & (roster.digests != 0) & (roster.labels != "")))


def _rows_by_digest(roster: Roster, chosen: np.ndarray) -> dict[int, list[int]]:
    rows = collections.defaultdict(list)
    for row in np.flatnonzero(chosen & (roster.digests != 0)).tolist():
        rows[int(roster.digests[row])].append(row)
    return rows
