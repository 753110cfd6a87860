"""Keeps some known videos out of training, whole recordings at a time, to set the threshold and to test on."""

import re

import numpy as np
import scipy.sparse

from soar_jax.data.overlap import Roster
from soar_jax.data.video_sets import VideoSet
from soar_jax.runtime.terminal import say
from soar_jax.video.media import Video

_JOBS = {"calibration": "set the threshold", "test": "test on"}
_FEWEST_TO_SPARE_ONE = 4  # videos in a class


def with_groups(videos: list[Video], pattern: str) -> list[Video]:
    """Gives a video without a group what `pattern` finds in its file name, or else the subfolder of its class."""
    search = re.compile(pattern).search

    def grouped(video: Video) -> Video:
        *folders, name = video.id.split("/")
        if pattern and (match := search(name)):
            return video._replace(group=match[1 if match.lastindex else 0])
        return video._replace(group=folders[1]) if folders[1:] and folders[0] == video.label else video

    return [video if video.group else grouped(video) for video in videos]


def choose_held_out(videos: VideoSet, shares: dict[str, float]) -> dict[str, list[str]]:
    """Chooses, for each job, the ids of about that share of each class. It does not depend on the seed."""
    if not shares:
        return {}
    roster = Roster.of(videos)
    recordings = _units(roster, by_recording=True)
    copies = _units(roster, by_recording=False)
    chosen = _choose(videos, recordings, shares)
    if recordings.max() == copies.max():
        say(
            "Found no groups, so videos are held out one by one. If several come from one recording, the threshold "
            "will reject too many new videos: give each recording a subfolder, or set config.data.group_pattern."
        )
    elif len(chosen) < len(shares):
        say(
            f"The videos come from only {recordings.max() + 1} group(s), too few to hold out whole ones, so they are "
            "held out one by one. The threshold may reject too many videos of new recordings."
        )
        recordings = copies
        chosen = _choose(videos, copies, shares)
    for job in shares:
        if job in chosen:
            say(f"Holding out {len(chosen[job])} videos in {len(set(recordings[chosen[job]]))} groups to {_JOBS[job]}")
        else:
            say(f"There are too few videos to hold out any to {_JOBS[job]}. Add more, or set config.data.{job}.")
    return {job: [videos.videos[row].id for row in rows] for job, rows in chosen.items()}


def divide(videos: VideoSet, held_out: dict[str, list[str]]) -> dict[str, VideoSet]:
    """Splits a set into the videos to "train" on, and those for each job."""
    if not held_out:
        return {"train": videos}
    jobs = {name: job for job, ids in held_out.items() for name in ids}
    rows: dict[str, list[int]] = {}
    for row, video in enumerate(videos.videos):
        rows.setdefault(jobs.get(video.id, "train"), []).append(row)
    return {job: videos.subset(chosen) for job, chosen in rows.items()}


def cross_validation_groups(roster: Roster) -> tuple[np.ndarray, list[str]]:
    """Numbers the sets of videos that must be held out together.

    A class that has only one would leave nothing to learn it from, so its videos part. Those classes are named too.
    """
    groups = _units(roster, by_recording=True)
    copies = _units(roster, by_recording=False)
    parted = []
    for label in np.unique(roster.labels).tolist():
        rows = np.flatnonzero(roster.labels == label)
        if np.ptp(groups[rows]) == 0 and np.ptp(copies[rows]) > 0:
            groups[rows] = len(groups) + copies[rows]
            parted.append(label)
    return groups, parted


def _units(roster: Roster, by_recording: bool) -> np.ndarray:
    """Numbers the sets of videos that stay together: copies, and perhaps the clips of one group or one file."""
    count = len(roster.ids)
    keys: dict[object, int] = {}
    links = []
    columns = (column.tolist() for column in (roster.digests, roster.stretches, roster.groups))
    for row, (digest, stretch, group) in enumerate(zip(*columns, strict=True)):
        ties = [(digest, *stretch)] if digest else []
        if by_recording and digest:
            ties.append(group or digest)
        links += [(row, count + keys.setdefault(tie, len(keys))) for tie in ties]
    graph = scipy.sparse.coo_array((np.ones(len(links)), np.transpose(links)), (count + len(keys),) * 2)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][:count]


def _choose(videos: VideoSet, units: np.ndarray, shares: dict[str, float]) -> dict[str, list[int]]:
    """Takes each unit that brings the classes nearer to their share, and leaves training over a third of each."""
    classes = np.unique([str(video.label) for video in videos.videos], return_inverse=True)[1]
    readable = np.flatnonzero(videos.digests)
    totals = np.bincount(classes[readable], minlength=classes.max() + 1)
    by_unit = readable[np.argsort(units[readable], kind="stable")]
    members = np.split(by_unit, np.flatnonzero(np.diff(units[by_unit])) + 1)
    taken = {job: np.zeros_like(totals) for job in shares}
    chosen = dict[str, list[int]]()
    for rows in (members[number] for number in np.random.default_rng(0).permutation(len(members))):
        kinds, counts = np.unique(classes[rows], return_counts=True)
        total = totals[kinds]
        if (3 * (counts + sum(held[kinds] for held in taken.values())) > 2 * total).any():
            continue
        for job, held in taken.items():
            gap = held[kinds] - shares[job] * total
            first = (held[kinds] == 0) & (total >= _FEWEST_TO_SPARE_ONE) & (2 * counts <= total)
            if first.all() or np.square(gap + counts).sum() < np.square(gap).sum():
                held[kinds] += counts
                chosen.setdefault(job, []).extend(rows.tolist())
                break
    return {job: sorted(chosen[job]) for job in shares if job in chosen}
