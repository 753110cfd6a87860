"""Which training videos of a `focus` run are also encoded in an altered form, and what each kind of twin is for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from soar_jax.data.motion.viewer import SECONDS
from soar_jax.data.overlap import Roster
from soar_jax.data.video_sets import VideoSet
from soar_jax.runtime.vectors import unit
from soar_jax.sources.twins.base import Digested
from soar_jax.sources.twins.pasting import Pasted
from soar_jax.sources.twins.sliding import Slid
from soar_jax.sources.twins.stills import Stilled
from soar_jax.video.media import Media, Video

FROZEN = "twins/frozen"  # their middle frame at the moving tokens: what the scene alone looks like, to erase it
STILLED = "twins/stilled"  # frozen or emptied as a whole: outliers for a motionless class
PASTED = "twins/pasted"  # on the background of another class: more examples of their own class
SLID = "twins/slid"  # up to half off their action: they show how much worse such a window scores

_MOST = {FROZEN: 100, STILLED: 100, PASTED: 600, SLID: 16}
_LEAST_LIKENESS = 0.35  # a cosine
_SLIDES = (-0.5, -0.25, 0.25, 0.5)  # of a window
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it spreads small numbers over 64 bits


class TwinPlan(NamedTuple):
    """Numbers of training videos."""

    rows: dict[str, list[int]]  # by the kinds of twin that the run has
    backdrops: list[int]  # for each pasted one

    def videos(self, kind: str, train: VideoSet) -> VideoSet:
        """Makes the twins of one kind."""
        chosen = train.subset(self.rows[kind])
        if kind == FROZEN:  # the viewer freezes them
            return chosen

        def digested(row: int) -> Video:
            video = train.videos[row]
            return video._replace(media=Digested(video.media, int(train.digests[row])))

        alter: dict[str, Callable[[Video, int, int], Media]] = {
            STILLED: lambda video, digest, _: Stilled(video.media, emptied=digest % 2 == 1),
            PASTED: lambda video, _, number: Pasted(video.media, digested(self.backdrops[number])),
            SLID: lambda video, digest, _: Slid(video.media, _SLIDES[digest % len(_SLIDES)], SECONDS),
        }
        keys = _keys(Roster.of(chosen)).tolist()
        originals = enumerate(map(digested, self.rows[kind]))
        twins = [video._replace(media=alter[kind](video, keys[n], n)) for n, video in originals]
        digests = np.array([twin.media.digest() for twin in twins], np.uint64)
        return VideoSet(twins, digests, chosen.faults, np.zeros_like(digests))


def plan_twins(train: Roster, readable: np.ndarray, moving: np.ndarray, has_still_class: bool) -> TwinPlan:
    """Chooses twins among the `moving` videos, and backdrops among the `readable` ones. Both are numbers in `train`.

    It goes by the videos' content, so that adding some changes few of the twins.
    """
    order = readable[np.argsort(_keys(train)[readable], kind="stable")]
    candidates = order[np.isin(order, moving)]
    kinds = [kind for kind in _MOST if len(candidates) and (kind != STILLED or has_still_class)]
    rows = {kind: sorted(candidates[: _MOST[kind]].tolist()) for kind in kinds}
    labels = np.unique(train.labels, return_inverse=True)[1]

    def next_of_another_class(row: int) -> int:
        following = np.roll(order, -np.flatnonzero(order == row)[0])
        return int(following[np.argmax(labels[following] != labels[row])])

    return TwinPlan(rows, [next_of_another_class(row) for row in rows.get(PASTED, [])])


def pasting_keeps_actions(flows: np.ndarray, pasted_flows: np.ndarray) -> bool:
    """Tells whether most pasted twins still move as their videos do, by their flow features [N, parts, W].

    In the dark an actor hardly differs from the background, so pasting loses them, and the twins would teach noise.
    """
    centre = flows.mean(0, dtype=np.float32)
    likeness = (unit(flows - centre) * unit(pasted_flows - centre)).sum(-1).mean(-1)
    return bool(np.median(likeness) > _LEAST_LIKENESS)


def _keys(videos: Roster) -> np.ndarray:
    """Numbers that look random, and depend only on what each video shows. Stretches of one file share a digest."""
    return videos.digests + (1000 * videos.stretches[:, 0]).astype(np.uint64) * _SCATTER
