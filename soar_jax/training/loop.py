"""Advances a training state to the last step, logging and saving on the way."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax

from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.stopping import deferred_signals
from soar_jax.runtime.terminal import say
from soar_jax.training.objective import Metrics
from soar_jax.training.step import Batch, Learner, TrainState


def run_steps(
    learner: Learner,
    state: TrainState,
    batches: Iterator[Batch],
    steps: range,
    steps_per_epoch: int,
    save_seconds: float,
    save: Callable[[int, TrainState], None],
    log: Callable[[int, dict[str, float]], None],
) -> None:
    """Takes the `steps`, counted from 1. Saves after each epoch, every `save_seconds`, and if any host is signalled."""
    with deferred_signals() as signals, ThreadPoolExecutor(1) as feeder:
        upcoming = feeder.submit(lambda: learner.shard(next(batches)))
        saved_at = time.monotonic()
        advance = learner.step.lower(state, upcoming.result()).compile()
        hosts.gather(None)  # a host waits only briefly for the others in its first step, but for long here
        for step in steps:
            idle_since = time.monotonic()
            batch = upcoming.result()
            waited = time.monotonic() - idle_since
            upcoming = feeder.submit(lambda: learner.shard(next(batches)))  # while the devices compute
            state, metrics = advance(state, batch)
            values = _finite(step, metrics)
            news = hosts.gather([max(signals, default=0), time.monotonic() - saved_at > save_seconds, waited])
            signal, overdue, waited = map(max, zip(*news, strict=True))
            log(step, values | {"data_wait": waited})
            if signal or overdue or step % steps_per_epoch == 0 or step == steps[-1]:
                save(step, state)
                saved_at = time.monotonic()
            if signal:
                signals.insert(0, signal)
                say(f"Stopping at step {step}")
                break


def _finite(step: int, metrics: Metrics) -> dict[str, float]:
    values = {name: float(value) for name, value in jax.device_get(metrics).items()}
    if broken := [name for name, value in values.items() if not math.isfinite(value) and name != "loss"]:
        raise SoarError(
            f"Training diverged at step {step}: {', '.join(broken)} not finite. Earlier checkpoints are untouched. "
            "Try a lower learning rate in a new --workdir."
        )
    return values
