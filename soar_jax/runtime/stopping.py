"""How a run ends early, and the exit status that tells a launcher whether to try again."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

FAILED = 1
PREEMPTED = 75
HOST_LOST = 76
INTERRUPTED = 130
BROKEN_PIPE = 141  # as after SIGPIPE, which Windows lacks
FAILURE_MARK = "soar: failed for good"  # a launcher sees only one exit status for many hosts, but all of their output


class Preempted(BaseException):
    """SIGTERM arrived. Like KeyboardInterrupt, it is not an error."""


def raise_for(number: int, _frame: Any = None) -> None:
    """Raises the exception that stands for a signal."""
    raise KeyboardInterrupt if number == signal.SIGINT else Preempted


@contextlib.contextmanager
def handling(handler: Callable[[int, Any], None], *numbers: int) -> Iterator[None]:
    """Gives some signals to `handler` during the block. Only the main thread can do that."""
    numbers = numbers if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C, for the caller to act on when it has saved. A second Ctrl-C does not wait."""
    received: list[int] = []

    def note(number: int, _frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(int(number))

    with handling(note, signal.SIGINT, signal.SIGTERM):
        yield received
    if received:
        raise_for(received[0])
