"""The one batcher. It takes decoded views from anywhere, and runs encoders on them in full batches."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from soar_jax.data.raw import stack
from soar_jax.data.viewing import Decoded
from soar_jax.inference.compiled import CompiledEncoder, Features
from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.runtime.storage import Arrays

ByEncoder = list[Arrays]  # each encoder's features [views, ...] of one video or window


def encode_all(
    encoders: Sequence[CompiledEncoder], items: Iterable[Decoded | UnreadableVideoError]
) -> Iterator[ByEncoder | UnreadableVideoError]:
    """Yields the features of each item in turn, in bounded memory. An error is passed on in its place."""
    waiting: collections.deque[list[int] | UnreadableVideoError] = collections.deque()  # each item's `places`
    done: list[ByEncoder] = []  # by clip

    def clips() -> Iterator[Any]:
        for item in items:
            if isinstance(item, Decoded):
                waiting.append(item.places)
                yield from item.clips
            else:
                waiting.append(item)

    def finished() -> Iterator[ByEncoder | UnreadableVideoError]:
        while waiting and (not isinstance(waiting[0], list) or max(waiting[0]) < len(done)):
            if isinstance(places := waiting.popleft(), list):
                yield [stacked(views) for views in zip(*(done[place] for place in places), strict=True)]
                del done[: max(places) + 1]
            else:
                yield places

    for features in _encode_clips(encoders, clips()):
        done.append(features)
        yield from finished()
    yield from finished()


def stacked(items: Sequence[Arrays]) -> Arrays:
    """Stacks the arrays of several views or videos, name by name."""
    return {name: np.stack([item[name] for item in items]) for name in items[0]}


def merged(features: ByEncoder) -> Arrays:
    """Puts the features of all encoders into one dict."""
    return {name: values for each in features for name, values in each.items()}


def _encode_clips(encoders: Sequence[CompiledEncoder], clips: Iterator[Any]) -> Iterator[ByEncoder]:
    """Clip by clip. The devices work on one batch while the host prepares the next."""
    size = min(encoder.batch_size for encoder in encoders)
    small_size = min(encoder.small_batch_size for encoder in encoders)
    running: collections.deque[tuple[list[Features], int]] = collections.deque()
    while (batch := list(itertools.islice(clips, size))) or running:
        step = size if len(batch) == size else small_size
        for part in (batch[start : start + step] for start in range(0, len(batch), step)):
            padded = stack(part, step)
            running.append(([encoder(padded) for encoder in encoders], len(part)))
        while len(running) > bool(batch):
            outputs, count = jax.device_get(running.popleft())
            for row in range(count):
                yield [{name: values[row] for name, values in each.items()} for each in outputs]
