"""Ordered work on many threads, in bounded memory."""

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import threadpoolctl

from soar_jax.runtime.terminal import progress

Item = TypeVar("Item")
Result = TypeVar("Result")


class OneBlasThread(contextlib.AbstractContextManager):
    """Holds NumPy's BLAS to one thread while any thread is inside. Its helpers would spin on the cores that work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._limit = contextlib.ExitStack()
        self._libraries = threadpoolctl.ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit.enter_context(self._libraries.limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


def thread_count(requested: int) -> int:
    """Returns `requested`, or for 0 the number of cores, up to 32."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return requested or min(cores, 32)


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """Maps on threads, in order. Unlike an executor's `map`, it runs only a little ahead of its reader."""
    threads = thread_count(workers)
    running = collections.deque[Future[Result]]()
    executor = ThreadPoolExecutor(threads)
    try:
        for item in items:
            running.append(executor.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def map_videos(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int, title: str
) -> Generator[Result, None, None]:
    """Maps on threads, in order, with a progress bar."""
    with contextlib.closing(ordered_map(function, items, workers)) as results:
        yield from progress(results, bool(items), desc=title, total=len(items), unit="video")
