"""Makes sure of videos before any long work, and keeps count of those that cannot be read."""

import copy
import dataclasses
import functools
import hashlib
import stat
import threading
from pathlib import Path

import numpy as np

from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.parallel import map_videos
from soar_jax.runtime.storage import cache_dir, file_digest, fingerprint, replacing
from soar_jax.runtime.terminal import warn
from soar_jax.video.containers import reporting_damage
from soar_jax.video.footage import file_version, frame_paths, open_whole
from soar_jax.video.media import Origin, UnreadableVideoError, Video

_NAMED_AT_START = 20


class Faults:
    """The unreadable videos of one set. A few are tolerated, and none goes unmentioned."""

    def __init__(self, name: str, videos: list[Video], tolerance: float) -> None:
        self.reasons: dict[int, str] = {}  # by the video's number
        self._name, self._videos, self._lock = name, videos, threading.Lock()
        self._limit = min(max(int(tolerance * len(videos)), int(tolerance > 0)), len(videos) - 1)

    def add(self, number: int, reason: str, announce: bool = True) -> None:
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
        part = copy.copy(self)
        part._videos, part._limit = [self._videos[row] for row in rows], min(self._limit, len(rows) - 1)
        part.reasons = {number: self.reasons[row] for number, row in enumerate(rows) if row in self.reasons}
        return part

    def announce(self) -> None:
        if self.reasons:
            listing = some_of([self._describe(number) for number in self.reasons], "\n  ", limit=_NAMED_AT_START)
            warn(f"Skipping {len(self.reasons)} unreadable {self._name} video(s):\n  {listing}")

    def by_id(self) -> dict[str, str]:
        with self._lock:
            return {self._videos[number].id: self.reasons[number] for number in sorted(self.reasons)}

    def _describe(self, number: int) -> str:
        return f"{location(self._videos[number])}: {self.reasons[number]}"


@dataclasses.dataclass(frozen=True)
class VideoSet:
    videos: list[Video]
    digests: np.ndarray  # uint64 [videos]: of each video's bytes, or 0 if it was found unreadable
    faults: Faults
    versions: np.ndarray  # uint64 [videos]: of each sound file's size and times, and otherwise 0
    passed_over: tuple[str, ...] = ()  # sentences on what else its source holds

    def subset(self, rows: list[int]) -> "VideoSet":
        videos = [self.videos[row] for row in rows]
        return VideoSet(videos, self.digests[rows], self.faults.subset(rows), self.versions[rows])

    @functools.cached_property
    def listing(self) -> str:
        """Changes with any video's id or class, and not with where the set is mounted."""
        return fingerprint([(video.id, video.label) for video in self.videos])

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the listing, and with any video's group, scene or content."""
        notes = [(video.group, video.scene) for video in self.videos]
        return fingerprint(self.listing, notes, hashlib.sha256(self.digests.tobytes()).hexdigest())

    def origin(self, number: int) -> Origin:
        return origin_of(self.videos[number], int(self.digests[number]))


def location(video: Video) -> str:
    """What to call a video in a message."""
    whole_file = video.record is None and video.fault is None and Origin(0, video.start, video.end) == Origin(0)
    return video.uri if whole_file else video.id


def origin_of(video: Video, digest: int) -> Origin:
    return video.record.origin if video.record and not video.backdrop else Origin(digest, video.start, video.end)


def verify(
    name: str, videos: list[Video], workers: int, tolerance: float, examined: dict[int, int] | None = None
) -> VideoSet:
    """Opens every video and digests its bytes, each host its share.

    Files that passed before, here or in `examined` (digests by version), are not read again unless they have changed.
    """
    memo = cache_dir("verified") / f"{fingerprint(len(videos), videos[0].uri, videos[-1].uri)}.npy"
    passed = dict(np.load(memo).tolist()) if memo.exists() else {}
    passed |= examined or {}

    def examine(video: Video) -> tuple[int, int] | UnreadableVideoError:
        try:
            if video.noise or video.backdrop:
                return 0, examine_video(video, every_frame=False)
            if video.record:  # packing has examined it, and a pod must not have to read the whole bucket
                return 0, video.record.digest
            version = _version(video)
            return version, passed.get(version) or examine_video(video, every_frame=False)
        except UnreadableVideoError as error:
            return error

    faults, rows = Faults(name, videos, tolerance), np.zeros((len(videos), 2), np.uint64)
    ours = range(hosts.index(), len(videos), hosts.count())
    try:
        for number, result in zip(
            ours, map_videos(lambda n: examine(videos[n]), ours, workers, f"Checking {name}"), strict=True
        ):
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


def examine_video(video: Video, every_frame: bool) -> int:
    """The digest of a video that is sound. Opening it decodes its first frame and reads all its packets."""
    if backdrop := video.backdrop:
        own = examine_video(video._replace(backdrop=None), every_frame)
        try:
            return short_digest(
                repr((own, examine_video(backdrop, every_frame), backdrop.start, backdrop.end)).encode()
            )
        except UnreadableVideoError as error:
            raise UnreadableVideoError(video.uri, f"its scene is from {backdrop.id}: {error.reason}") from error
    if video.noise:
        return short_digest(video.uri.encode())
    footage = open_whole(video)
    for number, frame in enumerate(footage.decode(list(range(footage.frames))) if every_frame else ()):
        if frame.is_corrupt:
            raise UnreadableVideoError(video.uri, f"it is damaged at frame {number}")
    return video.record.digest if video.record else _digest(video.uri, _files_version(video))


def short_digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) or 1


def _version(video: Video) -> int:
    return short_digest(repr((_files_version(video), video.start, video.end)).encode())


def _files_version(video: Video) -> tuple[tuple[int, ...], ...]:
    if video.fault:
        raise UnreadableVideoError(video.id, video.fault)
    with reporting_damage(video.uri):
        status = Path(video.uri).stat()
        if stat.S_ISDIR(status.st_mode):
            return tuple(file_version(path.stat()) for path in frame_paths(video.uri))
        return (file_version(status),)


@functools.lru_cache(maxsize=64)  # for the many stretches of one long file
def _digest(uri: str, _version: object) -> int:
    with reporting_damage(uri):
        paths = frame_paths(uri) if Path(uri).is_dir() else [Path(uri)]
        return short_digest("".join(map(file_digest, paths)).encode())
