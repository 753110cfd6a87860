"""The learning-rate schedule and the Optax update."""

from typing import Any

import jax
import optax

from soar_jax.config.options import OptimizerOptions

_MOMENTUM = 0.9


def make_optimizer(
    options: OptimizerOptions, steps_per_epoch: int
) -> tuple[optax.GradientTransformation, optax.Schedule]:
    """Makes the update, which first clips the gradient, and its learning rate by the step."""
    schedule = learning_rate(options, steps_per_epoch)
    update = OPTIMIZERS[options.optimizer](schedule, weight_decay=options.weight_decay)

    def pace(path: Any, change: jax.Array) -> jax.Array:
        return change * (options.scene_head_rate if "['scene_head']" in jax.tree_util.keystr(path) else 1)

    paced = optax.stateless(lambda updates, _: jax.tree.map_with_path(pace, updates))
    return optax.chain(optax.clip_by_global_norm(options.clip_norm), update, paced), schedule


def learning_rate(options: OptimizerOptions, steps_per_epoch: int) -> optax.Schedule:
    """Makes the schedule: a tenth as much every `decay_epochs`, or a cosine to zero, times a linear warm-up."""
    if options.schedule == "step":
        decay = optax.exponential_decay(
            options.learning_rate, options.decay_epochs * steps_per_epoch, 0.1, staircase=True
        )
    else:
        decay = optax.cosine_decay_schedule(options.learning_rate, options.epochs * steps_per_epoch)
    warmup = optax.linear_schedule(0.0, 1.0, max(round(options.warmup_epochs * steps_per_epoch), 1))
    return lambda step: decay(step) * warmup(step + 1)


def _sgd(schedule: optax.Schedule, weight_decay: float) -> optax.GradientTransformation:
    """As in PyTorch, the decay joins the clipped gradient and reaches every parameter."""
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(schedule, _MOMENTUM, nesterov=True))


def _tsm_sgd(schedule: optax.Schedule, weight_decay: float) -> optax.GradientTransformation:
    """Plain momentum. Only kernels decay, and the classifier learns 5 times as fast, and its bias 10 times."""

    def boost(path: Any, update: jax.Array) -> jax.Array:
        return update * ((5 if update.ndim > 1 else 10) if "['head']" in jax.tree_util.keystr(path) else 1)

    return optax.chain(
        optax.add_decayed_weights(weight_decay, mask=lambda params: jax.tree.map(lambda x: x.ndim > 1, params)),
        optax.sgd(schedule, _MOMENTUM),
        optax.stateless(lambda updates, _: jax.tree.map_with_path(boost, updates)),
    )


OPTIMIZERS: dict[str, Any] = {"sgd": _sgd, "tsm_sgd": _tsm_sgd, "adamw": optax.adamw}
