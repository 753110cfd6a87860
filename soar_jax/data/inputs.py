"""Gathers the videos that a config names, and makes sure of them before any long work."""

import dataclasses
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ml_collections import ConfigDict
from tqdm import tqdm

from soar_jax.data.decoding import read_frames
from soar_jax.data.index import UnreadableVideoError, index_video
from soar_jax.data.sources import Role, absolute, named_sources, read_source
from soar_jax.data.video import Video
from soar_jax.errors import SoarError, some_of
from soar_jax.storage import cache_dir, file_digest, fingerprint, write_json


@dataclasses.dataclass(frozen=True)
class VideoSet:
    videos: list[Video]
    fingerprint: str  # changes with any video's id, class or content, and not with where the set is mounted


def worker_count(config: ConfigDict) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return config.data.workers or min(cores, 32)


def make_sources_absolute(config: ConfigDict) -> None:
    data = config.data
    data.train, data.test = absolute(data.train), absolute(data.test)
    data.unknown = ",".join(f"{name}={absolute(source)}" for name, source in named_sources(data.unknown).items())


def list_videos(config: ConfigDict, roles: Sequence[Role]) -> dict[str, list[Video]]:
    """The videos under "train", "test" and "unknown/NAME". One error tells of all the sources that are faulty."""
    sources: dict[str, tuple[str, Role]] = {role: (config.data[role], role) for role in ("train", "test")}
    sources |= {f"unknown/{name}": (text, "unknown") for name, text in named_sources(config.data.unknown).items()}
    listed, faults = {}, {}
    for name, (source, role) in sources.items():
        if source and role in roles:
            try:
                listed[name] = read_source(source, role)
            except SoarError as error:
                faults[name] = f"config.data.{role}: {error}"
    if faults:
        raise SoarError("\n\n".join(faults.values()))
    return listed


def class_names(videos: Sequence[Video]) -> list[str]:
    classes = sorted({str(video.label) for video in videos})
    if len(classes) < 2:
        raise SoarError(
            f"config.data.train has only the class {classes[0]!r}. It needs one folder for each of two or more."
        )
    return classes


def class_numbers(videos: Sequence[Video], classes: Sequence[str]) -> list[int]:
    """Each video's place among the training classes, found by name."""
    numbers = {name: number for number, name in enumerate(classes)}
    if strangers := sorted({str(video.label) for video in videos} - set(classes)):
        raise SoarError(
            f"config.data.test has classes that training does not: {some_of(strangers)}. Rename them to match "
            f"({some_of(classes)}), or move them to config.data.unknown."
        )
    return [numbers[str(video.label)] for video in videos]


def verify(name: str, videos: list[Video], workers: int) -> VideoSet:
    """Decodes both ends of every video and digests its bytes. Files that passed before, unchanged, are not read."""
    memo = cache_dir("verified") / f"{fingerprint([video.uri for video in videos])}.json"
    passed: dict[str, str] = json.loads(memo.read_text()) if memo.exists() else {}

    def examine(video: Video) -> tuple[str, str] | UnreadableVideoError:
        try:
            status = Path(video.uri).stat()
            # The change time moves with every write, even one that restores the modification time.
            version = f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
            if version in passed:
                return version, passed[version]
            read_frames(video.uri, [index_video(video.uri).frames - 1])
            return version, file_digest(video.uri)
        except OSError as error:
            return UnreadableVideoError(video.uri, str(error.strerror).lower())
        except UnreadableVideoError as error:
            return error

    with ThreadPoolExecutor(workers) as threads:
        results = list(tqdm(threads.map(examine, videos), f"Checking {name}", len(videos), unit="video", disable=None))
    good = [result for result in results if isinstance(result, tuple)]
    write_json(memo, dict(good))
    if bad := [str(result) for result in results if not isinstance(result, tuple)]:
        listing = some_of(bad, "\n  ", limit=10)
        raise SoarError(
            f"{len(bad)} of the {len(videos)} {name} videos cannot be read. Replace or remove:\n  {listing}"
        )
    described = [(video.id, video.label, digest) for video, (_, digest) in zip(videos, good, strict=True)]
    return VideoSet(videos, fingerprint(described))
