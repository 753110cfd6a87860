"""Finds the events among a video's frames. A recording and a stream differ only in when windows are encoded."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator

from soar_jax.data.viewing import Decoded, WindowViewer, decode_views
from soar_jax.inference.answers import Event
from soar_jax.inference.events.joining import Answers, join_windows
from soar_jax.inference.events.windows import Attention, Kind, Mark, cut_windows
from soar_jax.runtime.parallel import ordered_map
from soar_jax.video.footage import Footage
from soar_jax.video.timed import TimedFrame


@dataclasses.dataclass(frozen=True)
class EventFinder:
    """Runs frames through the gate, the windows and a model's judge."""

    viewer: WindowViewer
    attention: Attention
    judge: Callable[[Iterable[Decoded]], Iterator[Answers]]  # it may read ahead, to fill a batch

    def in_stream(self, frames: Iterable[TimedFrame | None]) -> Iterator[Event]:
        """Judges each window as soon as it is cut, and a glimpse of each stretch before that."""
        cuts = cut_windows(frames, self.viewer, self.attention)
        return join_windows(
            (mark, None if footage is None else next(self.judge([self._decode(footage)]))) for mark, footage in cuts
        )

    def in_recording(self, frames: Iterable[TimedFrame]) -> Iterator[Event]:
        """Judges the windows in batches. The events end as those of a stream do."""
        return join_windows(self._judged_in_batches(frames))

    def _judged_in_batches(self, frames: Iterable[TimedFrame]) -> Iterator[tuple[Mark, Answers | None]]:
        waiting = collections.deque[Mark]()

        def windows() -> Iterator[Footage]:
            for mark, footage in cut_windows(frames, self.viewer, self.attention):
                if mark.kind is not Kind.GLIMPSE:
                    waiting.append(mark)
                    if footage:
                        yield footage

        with contextlib.closing(ordered_map(self._decode, windows(), workers=0)) as decoded:
            for answers in self.judge(decoded):
                while (mark := waiting.popleft()).kind is Kind.STOP:
                    yield mark, None
                yield mark, answers
        yield from ((mark, None) for mark in waiting)

    def _decode(self, window: Footage) -> Decoded:
        return decode_views(window, self.viewer, self.viewer.window_views(window))
