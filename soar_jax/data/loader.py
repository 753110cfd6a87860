"""Grain pipelines from videos to batches of raw clips."""

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

import grain
import numpy as np
from ml_collections import ConfigDict

from soar_jax.data.canvas import RawClip, cut_views
from soar_jax.data.footage import Footage, open_footage
from soar_jax.data.parallel import prefetched
from soar_jax.data.sampling import View, training_view
from soar_jax.data.verification import VideoSet
from soar_jax.data.video import UnreadableVideoError

Place = tuple[int, list[int]]  # a video's number, and which of its views a clip is


class ViewBatch(NamedTuple):
    clips: RawClip  # padded to the batch size
    places: list[Place]  # of the clips that are not padding


def training_batches(
    videos: VideoSet, config: ConfigDict, first_step: int = 0, stream: int = 0
) -> Generator[tuple[RawClip, np.ndarray], None, None]:
    """Endless batches of clips with their videos' numbers. Each is a pure function of the seed, stream and step."""

    def load(number: int, rng: np.random.Generator) -> tuple[RawClip, int]:
        while True:  # until a clip is read, or `faults` has had enough
            if videos.digests[number]:
                try:
                    footage = open_footage(videos.videos[number])
                    return cut_views(footage, [training_view(footage, config.clip, rng)])[0], number
                except UnreadableVideoError as error:
                    videos.faults.add(number, error.reason)
            number = int(rng.integers(len(videos.videos)))

    size, seed = config.train.batch_size, config.seed + (stream << 31)
    examples = grain.MapDataset.range(len(videos.videos)).seed(seed).shuffle().repeat().random_map(load)
    with prefetched(examples[first_step * size :], config.data.workers, ahead=size) as loaded:
        while True:
            clips, numbers = zip(*itertools.islice(loaded, size), strict=True)
            yield _stack(clips), np.array(numbers)


def view_batches(
    videos: VideoSet, choose: Callable[[Footage], list[View]], views: int, size: int, workers: int
) -> Iterator[ViewBatch]:
    """The `views` views of every readable video, in order. Those that coincide, as a short video's do, come once."""

    def load(number: int) -> list[tuple[RawClip, Place]]:
        places: dict[View, list[int]] = {}
        try:
            footage = open_footage(videos.videos[number])
            for place, view in enumerate(choose(footage)):
                places.setdefault(view, []).append(place)
            clips = cut_views(footage, list(places))
        except UnreadableVideoError as error:
            videos.faults.add(number, error.reason)
            return []
        return [(clip, (number, same)) for clip, same in zip(clips, places.values(), strict=True)]

    readable = grain.MapDataset.source(np.flatnonzero(videos.digests).tolist())
    with prefetched(readable.map(load), workers, ahead=size // views + 1) as per_video:
        stream = itertools.chain.from_iterable(per_video)
        while chunk := list(itertools.islice(stream, size)):
            clips, places = zip(*chunk, strict=True)
            yield ViewBatch(_stack(clips + clips[-1:] * (size - len(clips))), list(places))


def _stack(clips: Sequence[RawClip]) -> RawClip:
    return RawClip(*map(np.stack, zip(*clips, strict=True)))
