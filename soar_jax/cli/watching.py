"""`soar watch`: follows live sources, and prints each event as it starts and ends."""

import dataclasses
import datetime
import json
import logging
import queue
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from soar_jax.cli.answers import minutes
from soar_jax.inference.answers import Event
from soar_jax.inference.inputs import is_recording
from soar_jax.inference.model import Model
from soar_jax.runtime import stopping
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.terminal import say, warn
from soar_jax.video.live.addresses import parse_address
from soar_jax.video.live.feed import LOG, Feed

Sources = dict[str, Feed | str]  # by the name that is printed


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def named_sources(texts: Sequence[str]) -> Sources:
    """Checks the sources, without opening them. Several that would have one name are numbered."""
    addresses = [None if is_recording(text) else parse_address(text) for text in texts]
    names = [address.name if address else text for address, text in zip(addresses, texts, strict=True)]
    sources: Sources = {}
    for number, (address, text, name) in enumerate(zip(addresses, texts, names, strict=True), 1):
        name += f" #{number}" if names.count(name) > 1 else ""
        sources[name] = Feed(dataclasses.replace(address, name=name)) if address else text
    return sources


def watch(model: Model, sources: Sources, as_json: bool) -> int:
    """Prints events until every source has ended or a signal comes. Returns the number of sources that failed."""
    failures = 0
    model.warm_up()
    LOG.addHandler(handler := _Warnings())
    try:
        with stopping.handling(_stopper(sources), signal.SIGINT, signal.SIGTERM):
            warn(f"Watching {', '.join(sources)}")
            for name, news in _merged(model, sources):
                if isinstance(news, Event):
                    say(_json_line(name, news) if as_json else _line(name if len(sources) > 1 else "", news))
                elif isinstance(news, SoarError):
                    failures += 1
                    warn(f"Error: {news}")
                else:
                    raise news
    finally:
        LOG.removeHandler(handler)
    return failures


def _stopper(sources: Sources) -> Any:
    """The first signal lets the open events end. A second one does not wait, and nor does one for a file."""
    feeds = [source for source in sources.values() if isinstance(source, Feed)]
    received = []

    def stop(number: int, _frame: Any) -> None:
        received.append(number)
        if len(received) > 1 or len(feeds) < len(sources):
            stopping.raise_for(number)
        for feed in feeds:
            feed.stop()

    return stop


def _merged(model: Model, sources: Sources) -> Iterator[tuple[str, Event | Exception]]:
    news = queue.SimpleQueue[tuple[str, Event | Exception] | None]()

    def follow(name: str) -> None:
        try:
            for event in model.stream(sources[name]):
                news.put((name, event))
        except Exception as error:
            news.put((name, error))
        news.put(None)

    for name in sources:
        threading.Thread(target=follow, args=[name], daemon=True).start()
    for _ in sources:
        yield from iter(news.get, None)


def _json_line(name: str, event: Event) -> str:
    now = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    return json.dumps({"source": name} | dataclasses.asdict(event) | {"printed": now})


def _line(name: str, event: Event) -> str:
    answer = " ".join(event.describe().split())
    if event.end is None:
        text = f"{minutes(event.start)}  starts, so far {answer}"
    else:
        text = f"{minutes(event.start)} to {minutes(event.end)}  {answer}"
    return "  ".join(filter(None, [f"{datetime.datetime.now():%H:%M:%S}", name, text]))
