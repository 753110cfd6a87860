"""Runs a network over the views of many videos, in full batches and bounded memory."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from soar_jax.data.canvas import cut_views
from soar_jax.data.raw import RawClip, stack
from soar_jax.data.views import View
from soar_jax.inference.compiled import CompiledNetwork
from soar_jax.runtime.parallel import ordered_map
from soar_jax.runtime.storage import Arrays
from soar_jax.video.footage import Footage
from soar_jax.video.media import UnreadableVideoError

Job = TypeVar("Job")


def infer(
    network: CompiledNetwork, jobs: Iterable[Job], choose: Callable[[Job], tuple[Footage, list[View]]], workers: int
) -> Iterator[Arrays | UnreadableVideoError]:
    """For each job in turn, the outputs [views, ...] of the views that it chooses, or why it has none.

    Views that coincide, as a short video's do, are computed once.
    """
    waiting: collections.deque[list[int] | UnreadableVideoError] = collections.deque()  # each view's clip
    done: list[Arrays] = []

    def cut(job: Job) -> tuple[list[RawClip], list[int] | UnreadableVideoError]:
        try:
            footage, views = choose(job)
            distinct = {view: place for place, view in enumerate(dict.fromkeys(views))}
            return cut_views(footage, list(distinct)), [distinct[view] for view in views]
        except UnreadableVideoError as error:
            return [], error

    def clips(loaded: Iterator[Any]) -> Iterator[RawClip]:
        for found, places in loaded:
            waiting.append(places)
            yield from found

    def finished() -> Iterator[Arrays | UnreadableVideoError]:
        while waiting and (not isinstance(waiting[0], list) or max(waiting[0]) < len(done)):
            if isinstance(places := waiting.popleft(), list):
                yield {name: np.stack([done[place][name] for place in places]) for name in done[0]}
                del done[: max(places) + 1]
            else:
                yield places

    with contextlib.closing(ordered_map(cut, jobs, workers)) as loaded:
        for outputs in _outputs(network, clips(loaded)):
            done.append(outputs)
            yield from finished()
    yield from finished()


def _outputs(network: CompiledNetwork, clips: Iterator[RawClip]) -> Iterator[Arrays]:
    """Clip by clip. The devices work on one batch while the host prepares the next."""
    running: collections.deque[tuple[dict[str, jax.Array], int]] = collections.deque()
    while (batch := list(itertools.islice(clips, network.batch_size))) or running:
        if batch:
            running.append((network(stack(batch, network.batch_size)), len(batch)))
        if len(running) > 1 or not batch:
            outputs, count = jax.device_get(running.popleft())
            yield from ({name: values[row] for name, values in outputs.items()} for row in range(count))
