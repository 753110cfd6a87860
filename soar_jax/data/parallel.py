"""Ordered work on many threads, in bounded memory."""

import contextlib
import os
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import grain
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count(requested: int) -> int:
    """`requested`, or for 0 the number of cores, up to 32."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return requested or min(cores, 32)


def prefetched(dataset: grain.MapDataset, workers: int, ahead: int) -> contextlib.closing[Any]:
    options = grain.ReadOptions(num_threads=thread_count(workers), prefetch_buffer_size=ahead + thread_count(workers))
    return contextlib.closing(iter(dataset.to_iter_dataset(options)))


def map_videos(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int, title: str
) -> Generator[Result, None, None]:
    """`map` with a progress bar. `function` must not return None, which Grain would drop."""
    if not items:
        return
    dataset = grain.MapDataset.range(len(items)).map(lambda number: function(items[number]))
    with prefetched(dataset, workers, ahead=thread_count(workers)) as results:
        yield from tqdm(results, title, len(items), unit="video", disable=None)
