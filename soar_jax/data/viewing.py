"""From opened videos to decoded views, for any kind of view. Batching them is another layer's job."""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.runtime.parallel import ordered_map
from soar_jax.video.footage import Footage

AnyView = TypeVar("AnyView", bound=Hashable)
Clip = TypeVar("Clip")  # a named tuple of arrays, whose shapes do not depend on the video
Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class Viewer(abc.ABC, Generic[AnyView, Clip]):
    """Chooses the same views of a video every time, and decodes them. Its fields are part of a cache's key."""

    @property
    def count(self) -> int:
        """Returns the number of views of each video."""
        return 1

    @abc.abstractmethod
    def views(self, video: Footage) -> list[AnyView]:
        """Chooses the views that stand for a whole video."""

    @abc.abstractmethod
    def decode(self, video: Footage, views: Sequence[AnyView]) -> Iterator[Clip]:
        """Yields the views' clips, from one pass over the video."""

    def to_input(self, batch: Clip) -> Any:
        """Turns a batch of clips into an encoder's input, on the device."""
        return batch


class Window(NamedTuple, Generic[AnyView]):
    """A stretch of a long video, in seconds, and the views that stand for it."""

    start: float
    end: float
    views: list[AnyView]


class Decoded(NamedTuple):
    """The views of one video or window. Views that coincide, as a short video's do, share a clip."""

    clips: list[Any]
    places: list[int]  # each view's clip


def cover(
    video: Footage, length: int, by_ticks: bool, views_at: Callable[[int], list[AnyView]]
) -> list[Window[AnyView]]:
    """Covers a video with windows of `length` ticks or frames. The last one's views reach back, to be as long."""

    def time_at(step: int) -> float:
        is_tick = by_ticks and step < video.frames
        return video.clock.time_of(int(video.clock.frames_at(np.array(step))) if is_tick else step)

    last_start = max(video.frames - length, 0)
    return [
        Window(time_at(start), time_at(min(start + length, video.frames)), views_at(min(start, last_start)))
        for start in range(0, video.frames, length)
    ]


def decode_all(
    items: Iterable[Item], open_item: Callable[[Item], Footage], viewer: Viewer, workers: int
) -> Generator[Decoded | UnreadableVideoError, None, None]:
    """Decodes the views of many videos on threads, in order. One that cannot be read gives its error."""

    def decode(item: Item) -> Decoded | UnreadableVideoError:
        try:
            footage = open_item(item)
            return next(decode_each(footage, viewer, [viewer.views(footage)]))
        except UnreadableVideoError as error:
            return error

    return ordered_map(decode, items, workers)


def decode_each(video: Footage, viewer: Viewer, lists: Sequence[Sequence[Hashable]]) -> Iterator[Decoded]:
    """Decodes several lists of views, such as a long video's windows, in one pass. A file need not be able to seek."""
    distinct = [list(dict.fromkeys(views)) for views in lists]
    clips = viewer.decode(video, list(itertools.chain.from_iterable(distinct)))
    for views, kept in zip(lists, distinct, strict=True):
        yield Decoded(list(itertools.islice(clips, len(kept))), [kept.index(view) for view in views])
