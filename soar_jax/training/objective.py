"""Eq. 8: the loss terms that a config switches on, and their weighted sum."""

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from soar_jax.config import is_evidential
from soar_jax.losses.background import temporal_median
from soar_jax.losses.evidential import dirichlet, evidential_loss, uncertainty
from soar_jax.losses.exposure import no_evidence_loss, uniform_loss
from soar_jax.losses.reconstruction import reconstruction_loss
from soar_jax.losses.scene import guide_loss, scene_loss
from soar_jax.models.heads import pool
from soar_jax.models.recognizer import Soar
from soar_jax.models.reversal import reverse_gradient
from soar_jax.training.devices import compute_dtype

Metrics = dict[str, jax.Array]


def objective(
    model: Soar,
    clips: jax.Array,
    labels: jax.Array,
    scenes: jax.Array | None,
    key: jax.Array,
    config: ConfigDict,
    outliers: jax.Array | None = None,
) -> tuple[jax.Array, Metrics]:
    """The loss of one microbatch, and the batch means of its unweighted terms and of the accuracies.

    Takes normalised float32 clips [B, T, H, W, 3], integer labels [B] and soft scene labels [B, N].
    `outliers`, shaped like the clips, share their forward pass and so their batch statistics, and no other loss.
    """
    dtype, head = compute_dtype(config), model.recognizer.head
    # Interleaved, so that each device keeps the clips that it has.
    together = jnp.stack([clips] if outliers is None else [clips, outliers], axis=1).astype(dtype)
    maps = model.recognizer.backbone(together.reshape(-1, *clips.shape[1:]), train=True)
    pooled = _dropout(pool(maps), config.model.dropout, key).reshape(*together.shape[:2], -1)
    feature_map, features = maps.reshape(*together.shape[:2], *maps.shape[1:])[:, 0], pooled[:, 0]
    logits = head(features)
    terms, accuracies = {}, {"accuracy": logits.argmax(-1) == labels}

    if is_evidential(config):
        terms["action"] = 1.0, evidential_loss(dirichlet(logits, config.model.evidence), labels)
    else:
        terms["action"] = 1.0, optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    if outliers is not None:
        terms["exposure"] = config.exposure.weight, _exposure_loss(head(pooled[:, 1]), config)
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
        scene_logits = model.scene_head(reverse_gradient(features, adascls.reversal).astype(dtype))
        terms["scene"] = adascls.weight, scene_loss(scene_logits, scenes, adascls.divide_by_scenes)
        accuracies["scene_accuracy"] = scene_logits.argmax(-1) == scene
        if adascls.guide:
            activation_map = model.scene_head.activation_map(reverse_gradient(feature_map, adascls.reversal), scene)
            terms["guide"] = adascls.guide_weight, guide_loss(uncertainty_map, activation_map)

    loss = jnp.asarray(sum(weight * values.mean() for weight, values in terms.values()))
    metrics = {"loss": loss} | {f"{name}_loss": values.mean() for name, (_, values) in terms.items()}
    return loss, metrics | {name: hits.mean() for name, hits in accuracies.items()}


def _exposure_loss(logits: jax.Array, config: ConfigDict) -> jax.Array:
    return no_evidence_loss(dirichlet(logits, config.model.evidence)) if is_evidential(config) else uniform_loss(logits)


def _dropout(x: jax.Array, rate: float, key: jax.Array) -> jax.Array:
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0.0)
