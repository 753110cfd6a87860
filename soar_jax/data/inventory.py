"""`soar check`: decodes every frame of some sets, and reports what is in them and what is wrong."""

import collections
from typing import NamedTuple

import numpy as np

from soar_jax.data.overlap import Roster, find_overlaps
from soar_jax.data.video_sets import Faults, VideoSet
from soar_jax.runtime.errors import SoarError, UnreadableVideoError, some_of
from soar_jax.runtime.parallel import map_videos
from soar_jax.runtime.terminal import say
from soar_jax.sources.classes import class_names, twin_classes
from soar_jax.sources.listing import Listing, check_classes
from soar_jax.video.media import Video


class _Sound(NamedTuple):
    digest: int
    size: str
    frames: int
    seconds: float


def check_sets(listed: dict[str, Listing], workers: int) -> int:
    """Prints the report, and returns the number of problems."""
    rosters = {}
    problems = 0
    for name, (videos, passed_over) in listed.items():
        results = list(map_videos(_decode, videos, workers, f"Decoding {name}"))
        digests = np.array([result.digest if isinstance(result, _Sound) else 0 for result in results], np.uint64)
        faults = Faults(name, videos, tolerance=1)
        rosters[name] = Roster.of(VideoSet(videos, digests, faults, np.zeros_like(digests)))
        twins = twin_classes({video.label for video in videos if video.label})
        notes = [*passed_over.describe(), *(f"One class is spelt in several ways: {names}" for names in twins)]
        say("\n  ".join([_describe(name, videos, results), *notes]) + "\n")
        problems += int(np.sum(digests == 0)) + len(twins) + len(passed_over.classes)
    for overlap in find_overlaps(rosters):
        say("\n".join(overlap.describe()) + "\n")
        problems += overlap.videos
    if "train" in listed:
        try:
            check_classes(listed, class_names(listed["train"].videos))
        except SoarError as error:
            say(f"{error}\n")
            problems += 1
    say(f"{problems} problem(s) found." if problems else "No problems found.")
    return problems


def _decode(video: Video) -> _Sound | str:
    try:
        digest = video.media.examine(every_frame=True)
        footage = video.media.open()
    except UnreadableVideoError as error:
        return error.reason
    height, width = footage.geometry.size
    return _Sound(digest, f"{width}x{height}", footage.frames, footage.frames / footage.rate)


def _describe(name: str, videos: list[Video], results: list[_Sound | str]) -> str:
    sound = [result for result in results if isinstance(result, _Sound)]
    lines = [f"{name}: {len(videos)} video(s), {len(sound)} readable"]
    if sound:
        sizes = collections.Counter(result.size for result in sound).most_common()
        lines.append(f"  Sizes: {some_of([f'{size} ({count})' for size, count in sizes], limit=8)}")
        for title, values in (("Frames", [r.frames for r in sound]), ("Seconds", [round(r.seconds, 1) for r in sound])):
            lines.append(f"  {title}: {min(values):g} to {max(values):g}, median {np.median(values):g}")
    classes = collections.Counter(video.label or "(no class)" for video in videos)
    if set(classes) != {"(no class)"}:
        lines += [f"  Classes: {len(classes)}", *(f"  {classes[label]:8d}  {label}" for label in sorted(classes))]
    faults = [
        f"    {v.location}: {result}" for v, result in zip(videos, results, strict=True) if isinstance(result, str)
    ]
    return "\n".join([*lines, f"  Unreadable: {len(faults)}", *faults] if faults else lines)
