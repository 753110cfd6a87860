"""Eq. 8: one forward pass, and the weighted sum of a method's terms."""

import jax
import jax.numpy as jnp

from soar_jax.losses.scene import SceneBalance
from soar_jax.models.heads import dropout, pool
from soar_jax.runtime.devices import compute_dtype
from soar_jax.training.networks import Architecture, TrainedNetworks
from soar_jax.training.terms import Forward, Losses

Metrics = dict[str, jax.Array]


def objective(
    model: TrainedNetworks,
    clips: jax.Array,
    labels: jax.Array,
    scenes: jax.Array | None,
    key: jax.Array,
    architecture: Architecture,
    outliers: jax.Array | None = None,
    progress: jax.Array | float = 0.0,
    scene_balance: SceneBalance | None = None,
) -> tuple[jax.Array, Metrics]:
    """Computes the loss of one microbatch, and the batch means of its unweighted terms and of the accuracies.

    Takes normalised float32 clips [B, T, H, W, 3], integer labels [B] and soft scene labels [B, N].
    `outliers`, shaped like the clips, share their forward pass and so their batch statistics.
    """
    options = architecture.losses
    head = model.recognizer.head
    # Interleaved, so that each device keeps the clips that it has.
    together = jnp.stack([clips] if outliers is None else [clips, outliers], axis=1)
    together = together.astype(compute_dtype(options.precision))
    maps = model.recognizer.backbone.maps(together.reshape(-1, *clips.shape[1:]), train=True)
    dropped = dropout(pool(maps.final), options.dropout, key).reshape(*together.shape[:2], -1)
    known = jax.tree.map(lambda x: x.reshape(*together.shape[:2], *x.shape[1:])[:, 0], maps)
    forward = Forward(
        clips=clips,
        labels=labels,
        scenes=scenes,
        scene_balance=scene_balance,
        feature_map=known.motion,
        final_map=known.final,
        side_map=known.side,
        features=pool(known.final),
        dropped_features=dropped[:, 0],
        logits=head(dropped[:, 0]),
        outlier_logits=None if outliers is None else head(dropped[:, 1]),
        head=head,
        auxiliary=None,
        key=jax.random.fold_in(key, 1),
        progress=progress,
        options=options,
    )

    losses: Losses = {"accuracy": (None, forward.logits.argmax(-1) == labels)}
    for term in architecture.terms:
        module = getattr(model, term.module_name) if term.make_module else None
        losses |= term.losses(forward._replace(auxiliary=module))
    loss = jnp.asarray(sum(weight * values.mean() for weight, values in losses.values() if weight is not None))
    metrics = {name if weight is None else f"{name}_loss": values.mean() for name, (weight, values) in losses.items()}
    return loss, {"loss": loss} | metrics
