"""Finds videos that two sets have in common."""

import collections
from collections.abc import Iterator

import numpy as np

from soar_jax.data.verification import VideoSet, location


def shared_videos(first: VideoSet, second: VideoSet) -> list[str]:
    """Describes each video of `first` that has the bytes of one in `second` and overlaps it in time."""
    by_digest = collections.defaultdict(list)
    for number in _readable(second):
        by_digest[second.origin(number).digest].append(number)
    shared = []
    for number in _readable(first):
        ours = first.origin(number)
        for other in by_digest.get(ours.digest, ()):
            theirs = second.origin(other)
            if ours.start < theirs.end and theirs.start < ours.end:
                shared.append(f"{location(first.videos[number])} = {location(second.videos[other])}")
                break
    return shared


def shared_groups(first: VideoSet, second: VideoSet) -> list[str]:
    """The recordings that gave clips to both sets."""
    return sorted({v.group for v in first.videos if v.group} & {v.group for v in second.videos if v.group})


def _readable(videos: VideoSet) -> Iterator[int]:
    return map(int, np.flatnonzero(videos.digests))
