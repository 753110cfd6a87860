"""Grain pipelines from videos to training batches. A batch is a pure function of the seed and the step."""

import collections
import contextlib
import itertools
import sys
from collections.abc import Generator

import grain
import numpy as np

from soar_jax.config.options import LoaderOptions
from soar_jax.data.canvas import cut_views
from soar_jax.data.raw import RawClip, stack
from soar_jax.data.video_sets import VideoSet
from soar_jax.data.views import training_view
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.runtime.parallel import thread_count

Batches = Generator[tuple[RawClip, np.ndarray], None, None]


def known_batches(videos: VideoSet, options: LoaderOptions, first_step: int = 0) -> Batches:
    """Yields this host's share of endless batches of clips, with their videos' numbers."""
    order = _balanced(videos, options.seed) if options.balanced else _shuffled(len(videos.videos), options.seed)
    return _batches(order.map(lambda number: (videos, number)), options, first_step)


def outlier_batches(
    sets: list[VideoSet], options: LoaderOptions, first_step: int = 0
) -> Generator[RawClip, None, None]:
    """Yields this host's share of endless batches of outliers, from each set by its size or its weight in the mix."""
    seed = options.seed + 2**31
    sizes = [len(videos.videos) for videos in sets]
    starts = np.cumsum([0, *sizes])
    if options.outlier_mix:
        own = [_shuffled(size, seed).map(int(start).__add__) for size, start in zip(sizes, starts, strict=False)]
        order = grain.MapDataset.mix(own, list(options.outlier_mix)).seed(seed)
    else:
        order = _shuffled(sum(sizes), seed)

    def locate(number: int) -> tuple[VideoSet, int]:
        which = np.searchsorted(starts, number, "right") - 1
        return sets[which], int(number - starts[which])

    with contextlib.closing(_batches(order.map(locate), options, first_step)) as batches:
        yield from (clips for clips, _ in batches)


def _shuffled(count: int, seed: int) -> grain.MapDataset:
    return grain.MapDataset.range(count).seed(seed).shuffle().repeat()


def _balanced(videos: VideoSet, seed: int) -> grain.MapDataset:
    """Rounds of one video from each class, in a new order each time. A class goes through all its videos in turn."""
    by_class = collections.defaultdict(list)
    for number, video in enumerate(videos.videos):
        by_class[video.label].append(number)
    turns = [
        _shuffled(len(numbers), (seed + 1 + n) % 2**32).map(numbers.__getitem__)
        for n, numbers in enumerate(by_class.values())
    ]
    return _shuffled(len(turns), seed).map_with_index(lambda place, n: turns[n][place // len(turns)])


def _batches(order: grain.MapDataset, options: LoaderOptions, first_step: int) -> Batches:
    def load(choice: tuple[VideoSet, int], rng: np.random.Generator) -> tuple[RawClip, int]:
        videos, number = choice
        while True:  # until a clip is read, or `faults` has had enough
            if videos.digests[number]:
                try:
                    footage = videos.videos[number].media.open()
                    return cut_views(footage, [training_view(footage, options.clip, rng)])[0], number
                except UnreadableVideoError as error:
                    videos.faults.add(number, error.reason)
            number = int(rng.integers(len(videos.videos)))

    # Each host takes its stretch of every microbatch, after the random draws, so that these ignore the hosts.
    examples = order.random_map(load)
    whole = options.microbatch_size
    share = whole // hosts.count()
    size = options.batch_size // hosts.count()
    offset = hosts.index() * share
    ours = grain.MapDataset.range(first_step * size, sys.maxsize >> 16)
    ours = ours.map(lambda n: examples[n // share * whole + offset + n % share])
    threads = thread_count(options.workers)
    reading = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=size + threads)
    with contextlib.closing(iter(ours.to_iter_dataset(reading))) as loaded:
        while True:
            clips, numbers = zip(*itertools.islice(loaded, size), strict=True)
            yield stack(clips), np.array(numbers)
