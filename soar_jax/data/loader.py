"""Grain pipelines from videos to batches of raw clips."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import grain
import numpy as np
from ml_collections import ConfigDict

from soar_jax.data.canvas import RawClip, cut_views
from soar_jax.data.index import VideoIndex, index_video
from soar_jax.data.inputs import worker_count
from soar_jax.data.sampling import View, training_view
from soar_jax.data.video import Video


class ViewBatch(NamedTuple):
    clips: RawClip  # padded to the batch size
    places: list[tuple[int, list[int]]]  # per real clip: its video's number, and which of that video's views it is


def training_batches(
    videos: Sequence[Video], config: ConfigDict, first_step: int = 0
) -> Generator[tuple[RawClip, np.ndarray], None, None]:
    """Endless batches of clips with their videos' numbers. Each is a pure function of the seed and the step."""

    def load(number: int, rng: np.random.Generator) -> tuple[RawClip, int]:
        index = index_video(videos[number].uri)
        return cut_views(videos[number].uri, index, [training_view(index, config.clip, rng)])[0], number

    size, workers = config.train.batch_size, worker_count(config)
    stream = grain.MapDataset.range(len(videos)).seed(config.seed).shuffle().repeat().random_map(load)
    with _prefetched(stream[first_step * size :], workers, ahead=size + workers) as examples:
        while True:
            clips, numbers = zip(*itertools.islice(examples, size), strict=True)
            yield _stack(clips), np.array(numbers)


def view_batches(
    videos: Sequence[Video], choose: Callable[[VideoIndex], list[View]], size: int, workers: int
) -> Iterator[ViewBatch]:
    """Every view of every video, in order. Views that coincide, as those of a short video do, come once."""

    def load(number: int) -> list[tuple[RawClip, tuple[int, list[int]]]]:
        index = index_video(videos[number].uri)
        places: dict[View, list[int]] = {}
        for place, view in enumerate(choose(index)):
            places.setdefault(view, []).append(place)
        clips = cut_views(videos[number].uri, index, list(places))
        return [(clip, (number, same)) for clip, same in zip(clips, places.values(), strict=True)]

    with _prefetched(grain.MapDataset.range(len(videos)).map(load), workers, ahead=2 * workers) as per_video:
        views = itertools.chain.from_iterable(per_video)
        while chunk := list(itertools.islice(views, size)):
            clips, places = zip(*chunk, strict=True)
            yield ViewBatch(_stack(clips + clips[-1:] * (size - len(clips))), list(places))


def _prefetched(dataset: grain.MapDataset, workers: int, ahead: int) -> contextlib.closing[Any]:
    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=ahead)
    return contextlib.closing(iter(dataset.to_iter_dataset(options)))


def _stack(clips: Sequence[RawClip]) -> RawClip:
    return RawClip(*map(np.stack, zip(*clips, strict=True)))
