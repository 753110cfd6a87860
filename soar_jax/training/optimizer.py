"""The learning-rate schedule and the Optax update."""

import optax
from ml_collections import ConfigDict


def learning_rate(train: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    """A tenth as much every `decay_epochs`, or a cosine to zero; either is scaled by a linear warm-up."""
    if train.schedule == "step":
        decay = optax.exponential_decay(train.learning_rate, train.decay_epochs * steps_per_epoch, 0.1, staircase=True)
    else:
        decay = optax.cosine_decay_schedule(train.learning_rate, train.epochs * steps_per_epoch)
    warmup = optax.linear_schedule(0.0, 1.0, max(round(train.warmup_epochs * steps_per_epoch), 1))
    return lambda step: decay(step) * warmup(step + 1)


def make_optimizer(train: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(train.clip_norm)
    if train.optimizer == "adamw":
        return optax.chain(clip, optax.adamw(schedule, weight_decay=train.weight_decay))
    # As in PyTorch's SGD, the decay joins the clipped gradient and reaches every parameter.
    decay = optax.add_decayed_weights(train.weight_decay)
    return optax.chain(clip, decay, optax.sgd(schedule, momentum=0.9, nesterov=True))
