"""Advances a training state to the last step, logging and saving on the way."""

import math
from collections.abc import Iterator

import jax

from soar_jax.errors import SoarError
from soar_jax.training.checkpoints import CheckpointWriter
from soar_jax.training.logs import TrainingLog
from soar_jax.training.objective import Metrics
from soar_jax.training.step import Batch, Learner, TrainState


def run_steps(
    learner: Learner,
    state: TrainState,
    batches: Iterator[Batch],
    steps: range,
    steps_per_epoch: int,
    checkpoints: CheckpointWriter,
    log: TrainingLog,
) -> None:
    """Takes the `steps`, counted from 1, and saves after each epoch."""
    batch = learner.shard(next(batches))
    for step in steps:
        state, metrics = learner.step(state, batch)
        if step < steps[-1]:
            batch = learner.shard(next(batches))  # while the devices compute
        log.write(step, _finite(step, metrics))
        if step % steps_per_epoch == 0 or step == steps[-1]:
            checkpoints.save(step, state)


def _finite(step: int, metrics: Metrics) -> dict[str, float]:
    values = {name: float(value) for name, value in jax.device_get(metrics).items()}
    if broken := [name for name, value in values.items() if not math.isfinite(value) and name != "loss"]:
        raise SoarError(
            f"Training diverged at step {step}: {', '.join(broken)} not finite. Earlier checkpoints are untouched. "
            "Try a lower config.train.learning_rate in a new --workdir."
        )
    return values
