"""The clips under review: short videos as they are, and the events of long ones."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from soar_jax.data.video_sets import VideoSet, verify
from soar_jax.experiment.encoded.focus import FocusRun
from soar_jax.inference.answers import LONG_SECONDS
from soar_jax.inference.batching import stacked
from soar_jax.inference.events.windows import LEAD
from soar_jax.inference.feature_cache import DECODING_VERSION, FeatureCache
from soar_jax.inference.model import Model
from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.runtime.storage import Arrays, fingerprint
from soar_jax.sources.annotations.stretches import stretch_id
from soar_jax.sources.decisions import absolute_file
from soar_jax.sources.listing import read_videos
from soar_jax.video.files import File
from soar_jax.video.media import Video

MOST_CLIPS = 50_000
Tell = Callable[[str], None]  # is given what is being done


@dataclasses.dataclass(frozen=True)
class Pile:
    """Clips, and what no update of the model changes about them."""

    clips: list[Video]  # each is a `File` with an absolute path
    features: Arrays  # [clips, 1, ...]
    unreadable: list[str]  # a sentence for each video that is left out


def list_files(sources: Sequence[str]) -> list[Video]:
    """Lists the videos of some sources, each once. A decision refers to a path, so they must be files."""
    videos = {}
    for source in sources:
        listed = read_videos(source)
        if not any(Path(video.media.name).exists() for video in listed if isinstance(video.media, File)):
            raise SoarError(f"There is no video file in {source}. Name files, folders or a table of them.")
        for video in listed:
            if not isinstance(video.media, File):
                raise SoarError(f"{source} does not consist of video files, so decisions could not refer to it.")
            file = absolute_file(video)
            videos[file] = video._replace(media=file)
    _check_count(len(videos))
    return list(videos.values())


def gather(videos: list[Video], encoded: FocusRun, model: Model, tell: Tell) -> Pile:
    """Cuts the long videos into events, and encodes all. Both are cached for each video."""
    if not videos:
        return Pile([], {}, [])
    tell(f"Checking {len(videos)} videos")
    workers = encoded.run.config.data.workers
    given = verify("reviewed", videos, workers, tolerance=1)
    cache = FeatureCache()
    clips, rows = [], []
    for row in np.flatnonzero(given.digests).tolist():
        tell(f"Looking for events: {row} of {len(videos)} videos")
        try:
            found = _clips_of(videos[row], int(given.digests[row]), model, cache)
        except UnreadableVideoError as error:
            given.faults.add(row, error.reason)
        else:
            clips += found
            rows += [row] * len(found)
    _check_count(len(clips))

    kept: list[Video] = []
    features = []
    unreadable = [f"{name}: {reason}" for name, reason in given.faults.by_id().items()]
    tell(f"Encoding {len(clips)} clips")
    results = encoded.encode_others(VideoSet(clips, given.digests[rows], given.faults, given.versions[rows]))
    for clip, result in zip(clips, results, strict=True):
        tell(f"Encoding: {len(kept)} of {len(clips)} clips")
        if isinstance(result, UnreadableVideoError):
            unreadable.append(f"{clip.id}: {result.reason}")
        else:
            kept.append(clip)
            features.append(result)
    return Pile(kept, stacked(features) if features else {}, unreadable)


def _clips_of(video: Video, digest: int, model: Model, cache: FeatureCache) -> list[Video]:
    """Named events count too, and the stretches outlive an update, so that decisions keep their clips."""
    key = fingerprint("stretches", DECODING_VERSION, digest, video.media.stretch)
    if (saved := cache.get(key)) is None:
        cache.put(key, saved := {"stretches": np.array(_stretches(video, model)).reshape(-1, 2)})
    path = video.media.name
    return [
        video._replace(id=stretch_id(video.recording_id, start, end), media=File(path, start, end))
        for start, end in saved["stretches"].tolist()
    ]


def _stretches(video: Video, model: Model) -> list[tuple[float, float]]:
    footage = video.media.open()
    first, last = video.media.stretch
    if footage.frames / footage.rate <= LONG_SECONDS:
        return [(first, last)]
    events = (segment for segment in model.timeline(video) if not segment.idle)
    return [(round(max(each.start - LEAD, first), 3), round(min(each.end + LEAD, last), 3)) for each in events]


def _check_count(count: int) -> None:
    if count > MOST_CLIPS:
        raise SoarError(f"{count:,} clips are over the limit of {MOST_CLIPS:,} for one review. Name fewer at a time.")
