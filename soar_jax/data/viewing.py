"""From opened videos to decoded views, for any kind of view. Batching them is another layer's job."""

import abc
import dataclasses
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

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


class WindowViewer(Viewer[AnyView, Clip]):
    """A viewer that can also follow a long video, window by window."""

    @property
    @abc.abstractmethod
    def short_side(self) -> int:
        """Returns the most pixels on a picture's short side that it has use for."""

    @abc.abstractmethod
    def window_seconds(self, rate: float) -> float:
        """Returns how long a window is, in a video of that many frames a second."""

    def window_views(self, window: Footage) -> list[AnyView]:
        """Chooses the views that stand for one window."""
        return self.views(window)


class Decoded(NamedTuple):
    """The views of one video or window. Views that coincide, as a short video's do, share a clip."""

    clips: list[Any]
    places: list[int]  # each view's clip


def decode_all(
    items: Iterable[Item], open_item: Callable[[Item], Footage], viewer: Viewer, workers: int
) -> Generator[Decoded | UnreadableVideoError, None, None]:
    """Decodes the views of many videos on threads, in order. One that cannot be read gives its error."""

    def decode(item: Item) -> Decoded | UnreadableVideoError:
        try:
            footage = open_item(item)
            return decode_views(footage, viewer, viewer.views(footage))
        except UnreadableVideoError as error:
            return error

    return ordered_map(decode, items, workers)


def decode_views(video: Footage, viewer: Viewer, views: Sequence[Hashable]) -> Decoded:
    """Decodes some views of a video in one pass, and each distinct one once."""
    distinct = list(dict.fromkeys(views))
    return Decoded(list(viewer.decode(video, distinct)), [distinct.index(view) for view in views])
