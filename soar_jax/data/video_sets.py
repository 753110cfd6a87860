"""Makes sure of videos before any long work, and keeps count of those that cannot be read."""

import copy
import dataclasses
import functools
import hashlib
import threading

import numpy as np

from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError, UnreadableVideoError, some_of
from soar_jax.runtime.parallel import map_videos
from soar_jax.runtime.storage import cache_dir, fingerprint, replacing
from soar_jax.runtime.terminal import warn
from soar_jax.video.media import Origin, Video

_NAMED_AT_START = 20


class Faults:
    """The unreadable videos of one set. A few are tolerated, and none goes unmentioned."""

    def __init__(self, name: str, videos: list[Video], tolerance: float) -> None:
        self.reasons: dict[int, str] = {}  # by the video's number
        self._name = name
        self._videos = videos
        self._lock = threading.Lock()
        self._limit = min(max(int(tolerance * len(videos)), int(tolerance > 0)), len(videos) - 1)

    def add(self, number: int, reason: str, announce: bool = True) -> None:
        """Notes why a video cannot be read, and raises an error once too many cannot."""
        with self._lock:
            if number not in self.reasons:
                self.reasons[number] = reason
                if announce:
                    warn(f"Skipping {self._describe(number)}")
            if len(self.reasons) > self._limit:
                listing = some_of([self._describe(number) for number in self.reasons], "\n  ", limit=10)
                raise SoarError(
                    f"More than {self._limit} of the {len(self._videos)} {self._name} videos cannot be read:\n"
                    f"  {listing}\n`soar check` lists them all. Replace or remove them, or raise config.data.tolerance."
                )

    def share(self) -> None:
        """Makes each host's findings those of all."""
        with self._lock:
            ours = list(self.reasons.items())
        for found in hosts.gather(ours):
            for number, reason in found:
                self.add(number, reason, announce=False)

    def subset(self, rows: list[int]) -> "Faults":
        """Returns the faults of the videos in `rows`, numbered anew."""
        part = copy.copy(self)
        part._videos = [self._videos[row] for row in rows]
        part._limit = min(self._limit, len(rows) - 1)
        part.reasons = {number: self.reasons[row] for number, row in enumerate(rows) if row in self.reasons}
        return part

    def announce(self) -> None:
        """Names the unreadable videos on stderr."""
        if self.reasons:
            listing = some_of([self._describe(number) for number in self.reasons], "\n  ", limit=_NAMED_AT_START)
            warn(f"Skipping {len(self.reasons)} unreadable {self._name} video(s):\n  {listing}")

    def by_id(self) -> dict[str, str]:
        """Returns the reasons by the videos' ids."""
        with self._lock:
            return {self._videos[number].id: self.reasons[number] for number in sorted(self.reasons)}

    def _describe(self, number: int) -> str:
        return f"{self._videos[number].location}: {self.reasons[number]}"


@dataclasses.dataclass(frozen=True)
class VideoSet:
    """A source's videos, once they have been verified."""

    videos: list[Video]
    digests: np.ndarray  # uint64 [videos]: of each video's bytes, or 0 if it was found unreadable
    faults: Faults
    versions: np.ndarray  # uint64 [videos]: of each sound file's size and times, and otherwise 0
    passed_over: tuple[str, ...] = ()  # sentences on what else its source holds

    def subset(self, rows: list[int]) -> "VideoSet":
        """Returns the set of the videos in `rows`."""
        videos = [self.videos[row] for row in rows]
        return VideoSet(videos, self.digests[rows], self.faults.subset(rows), self.versions[rows])

    @functools.cached_property
    def listing(self) -> str:
        """Digests the videos' ids and classes, which do not depend on where the set is mounted."""
        return fingerprint([(video.id, video.label) for video in self.videos])

    @functools.cached_property
    def fingerprint(self) -> str:
        """Digests the listing, and each video's group, scene and content."""
        notes = [(video.group, video.scene) for video in self.videos]
        return fingerprint(self.listing, notes, hashlib.sha256(self.digests.tobytes()).hexdigest())

    def origin(self, number: int) -> Origin:
        """Returns which stretch of which content a video shows."""
        return self.videos[number].media.origin(int(self.digests[number]))


def verify(
    name: str, videos: list[Video], workers: int, tolerance: float, examined: dict[int, int] | None = None
) -> VideoSet:
    """Opens every video and digests its bytes, each host its share.

    Files that passed before, here or in `examined` (digests by version), are not read again unless they have changed.
    """
    memo = cache_dir("verified") / f"{fingerprint(len(videos), videos[0].media.name, videos[-1].media.name)}.npy"
    passed = dict(np.load(memo).tolist()) if memo.exists() else {}
    passed |= examined or {}

    def examine(video: Video) -> tuple[int, int] | UnreadableVideoError:
        try:
            version = video.media.version()
            return version, passed.get(version) or video.media.examine(every_frame=False)
        except UnreadableVideoError as error:
            return error

    faults = Faults(name, videos, tolerance)
    rows = np.zeros((len(videos), 2), np.uint64)
    ours = range(hosts.index(), len(videos), hosts.count())
    try:
        results = map_videos(lambda number: examine(videos[number]), ours, workers, f"Checking {name}")
        for number, result in zip(ours, results, strict=True):
            if isinstance(result, UnreadableVideoError):
                faults.add(number, result.reason, announce=False)
            else:
                rows[number] = result
    finally:
        with replacing(memo) as scratch:
            np.save(scratch, rows[rows[:, 0] != 0])
    if hosts.count() > 1:
        for host, found in enumerate(hosts.gather(rows[ours].tolist())):
            rows[host :: hosts.count()] = np.array(found, np.uint64).reshape(-1, 2)
        faults.share()
    faults.announce()
    return VideoSet(videos, rows[:, 1].copy(), faults, rows[:, 0].copy())
