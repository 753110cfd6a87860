"""Eq. 8: the loss terms that a config switches on, and their weighted sum."""

import jax
import jax.numpy as jnp
import optax

from soar_jax.config.settings import Config
from soar_jax.losses.background import temporal_median
from soar_jax.losses.evidential import dirichlet, uncertainty
from soar_jax.losses.exposure import no_evidence_loss, uniform_loss
from soar_jax.losses.reconstruction import reconstruction_loss
from soar_jax.losses.scene import guide_loss, scene_loss
from soar_jax.models.heads import dropout, pool
from soar_jax.models.recognizer import Soar
from soar_jax.models.reversal import reverse_gradient
from soar_jax.runtime.devices import compute_dtype
from soar_jax.training.methods import Forward, method_of

Metrics = dict[str, jax.Array]
_SIDE_WEIGHT = 0.5  # of TPN's auxiliary classifier


def objective(
    model: Soar,
    clips: jax.Array,
    labels: jax.Array,
    scenes: jax.Array | None,
    key: jax.Array,
    config: Config,
    outliers: jax.Array | None = None,
    progress: jax.Array | float = 0.0,
) -> tuple[jax.Array, Metrics]:
    """The loss of one microbatch, and the batch means of its unweighted terms and of the accuracies.

    Takes normalised float32 clips [B, T, H, W, 3], integer labels [B] and soft scene labels [B, N].
    `outliers`, shaped like the clips, share their forward pass and so their batch statistics, and no other loss.
    """
    method, dtype, head = method_of(config), compute_dtype(config), model.recognizer.head
    # Interleaved, so that each device keeps the clips that it has.
    together = jnp.stack([clips] if outliers is None else [clips, outliers], axis=1).astype(dtype)
    maps = model.recognizer.backbone.maps(together.reshape(-1, *clips.shape[1:]), train=True)
    dropped = dropout(pool(maps.final), config.model.dropout, key).reshape(*together.shape[:2], -1)
    feature_map, motion, side = jax.tree.map(lambda x: x.reshape(*together.shape[:2], *x.shape[1:])[:, 0], maps)
    features = dropped[:, 0]
    logits, own_key = head(features), jax.random.fold_in(key, 1)
    forward = Forward(motion, pool(feature_map), logits, labels, head, model.auxiliary, own_key, progress, config)
    terms, accuracies = dict(method.terms(forward)), {"accuracy": logits.argmax(-1) == labels}

    if model.side_head is not None:
        side_logits = model.side_head(dropout(pool(side), config.model.dropout, jax.random.fold_in(key, 2)))
        terms["side"] = _SIDE_WEIGHT, optax.softmax_cross_entropy_with_integer_labels(side_logits, labels)
    if outliers is not None:
        outlying = head(dropped[:, 1])
        exposure = (
            no_evidence_loss(dirichlet(outlying, config.model.evidence))
            if method.evidential
            else uniform_loss(outlying)
        )
        terms["exposure"] = config.exposure.weight, exposure
    # XLA drops the map when no term reads it.
    uncertainty_map = uncertainty(dirichlet(head(feature_map.astype(jnp.float32)), config.model.evidence))

    if model.decoder is not None:
        adrecon = config.adrecon
        prediction = model.decoder(reverse_gradient(feature_map, adrecon.reversal), train=True)
        target = temporal_median(clips) if adrecon.background else clips
        weighting = uncertainty_map if adrecon.uncertainty_weighting else None
        terms["reconstruction"] = adrecon.weight, reconstruction_loss(prediction, target, weighting)

    if model.scene_head is not None and scenes is not None:
        adascls, scene = config.adascls, scenes.argmax(-1)
        hidden, hidden_map = (reverse_gradient(x, adascls.reversal).astype(dtype) for x in (features, feature_map))
        if adascls.guide:
            scene_logits, activation_map = model.scene_head.with_map(hidden, hidden_map, scene)
            terms["guide"] = adascls.guide_weight, guide_loss(uncertainty_map, activation_map)
        else:
            scene_logits = model.scene_head(hidden)
        terms["scene"] = adascls.weight, scene_loss(scene_logits, scenes, adascls.divide_by_scenes)
        accuracies["scene_accuracy"] = scene_logits.argmax(-1) == scene

    loss = jnp.asarray(sum(weight * values.mean() for weight, values in terms.values()))
    metrics = {"loss": loss} | {f"{name}_loss": values.mean() for name, (_, values) in terms.items()}
    return loss, metrics | {name: hits.mean() for name, hits in accuracies.items()}
