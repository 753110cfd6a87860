"""Reads a live source on a thread of its own, and opens it again whenever it is lost."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

import av
from av.container import InputContainer

from soar_jax.runtime.errors import SoarError
from soar_jax.video.clock import USUAL_RATE
from soar_jax.video.containers import OPEN_OPTIONS
from soar_jax.video.live.addresses import Address
from soar_jax.video.live.backlog import Backlog
from soar_jax.video.pictures import geometry_of
from soar_jax.video.timed import TimedFrame

LOG = logging.getLogger("soar_jax.stream")

# In seconds.
_PATIENCE = (15.0, 5.0)  # for opening, and for each packet
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 8.0  # between attempts
_LARGEST_JUMP = 60.0  # of a stream's clock; more means that it was set anew

_WITHOUT_CLOCK = ("mpjpeg", "mjpeg", "jpeg_pipe")  # FFmpeg assumes 25 frames a second for these


class _LostError(Exception):
    """A connection has ended, and why."""


class Feed:
    """Iterates over a source's frames, with None at each break. Their times run on through any outage."""

    def __init__(self, address: Address) -> None:
        self.name = address.name
        self._address = address
        self._backlog = Backlog()
        self._stopped = threading.Event()
        self._fault: BaseException | None = None
        self._last: TimedFrame | None = None
        self._last_arrival = 0.0

    def __iter__(self) -> Iterator[TimedFrame | None]:
        threading.Thread(target=self._run, name=f"reading {self.name}", daemon=True).start()
        try:
            yield from self._backlog
        finally:
            self.stop()

    def stop(self) -> None:
        """Ends the iteration after the frames that have arrived. Any thread may call it."""
        self._stopped.set()
        self._backlog.close()

    def raise_fault(self) -> None:
        """Raises what ended the iteration, if that was a fault."""
        if self._fault:
            raise self._fault

    def _run(self) -> None:
        try:
            self._follow()
        except Exception as error:
            self._fault = error
        finally:
            self._backlog.close()

    def _follow(self) -> None:
        wait = _FIRST_WAIT
        while not self._stopped.is_set():
            before = self._last
            try:
                return self._read()
            except _LostError as error:
                if self._last is None:
                    raise SoarError(f"Cannot read {self.name}: {error}. {self._address.advice}") from None
                if self._last is not before:
                    LOG.warning("Lost %s at %.1f s: %s. Trying again.", self.name, self._last.end, error)
                    self._backlog.put(None)
                    wait = _FIRST_WAIT
            self._stopped.wait(wait)
            wait = min(2 * wait, _LONGEST_WAIT)
        return None

    def _read(self) -> None:
        """Reads one connection. It returns only if the source has ended for good."""
        address = self._address
        timeout = _PATIENCE if address.can_return else None
        has_length = False
        try:
            with av.open(
                address.target, "r", address.format, container_options=address.options, timeout=timeout, **OPEN_OPTIONS
            ) as container:
                has_length = address.format is None and bool(container.size)
                for frame in self._timed_frames(container):
                    if dropped := self._backlog.put(frame):
                        LOG.warning("Dropped %.1f s of %s before %.1f s to keep up.", dropped, self.name, frame.time)
                    if self._stopped.is_set():
                        return
        except (av.FFmpegError, OSError) as error:  # its own text holds the whole address
            reason = "it sends nothing" if isinstance(error, av.ExitError) else str(error.strerror)
            if self._last and (has_length or not address.can_return):  # opening it again would repeat its events
                raise SoarError(f"{self.name} broke off at {self._last.end:.1f} s: {reason}.") from None
            raise _LostError(reason) from None
        if self._last is None:
            raise _LostError("it has no frames")
        if address.can_return and not has_length:
            raise _LostError("it has ended")

    def _timed_frames(self, container: InputContainer) -> Iterator[TimedFrame]:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise _LostError("it has no video that FFmpeg can decode")
        stream.codec_context.thread_count = 1  # more threads would hold frames back
        rate = float(stream.guessed_rate or USUAL_RATE)
        by_arrival = self._address.can_return and container.format.name in _WITHOUT_CLOCK and not container.size
        geometry = None
        previous_stamp = None
        for frame in _decoded(container, stream):
            now = time.monotonic()
            stamp = now if by_arrival else frame.time
            if self._last is None:
                seconds = 0.0
            elif geometry is None:
                seconds = max(self._last.time + now - self._last_arrival, self._last.end)
                LOG.warning("%s is back at %.1f s.", self.name, seconds)
            elif stamp is None or previous_stamp is None or not 0 < stamp - previous_stamp < _LARGEST_JUMP:
                seconds = self._last.end
            else:
                seconds = self._last.time + stamp - previous_stamp
            geometry = geometry or geometry_of(frame, float(stream.sample_aspect_ratio or 1))
            previous_stamp = stamp
            self._last_arrival = now
            self._last = TimedFrame(seconds, rate, frame, geometry)
            yield self._last


def _decoded(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Passes over damaged packets, as a player would: the next key frame mends the picture."""
    for packet in container.demux(stream):
        with contextlib.suppress(av.InvalidDataError):
            yield from packet.decode()
