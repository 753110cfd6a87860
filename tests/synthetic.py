"""Saved outputs without a network behind them."""

import numpy as np

from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.scores import SCORES, Reference

NETWORK_SCORES = [name for name in SCORES if name != "strangeness"]


def make_sets(classes, features=20, per_class=30, views=2, evidence="exp", seed=0):
    """A Reference, and outputs in which known videos lie around their class's centre and unknown ones between."""
    rng = np.random.default_rng(seed)
    centres = 3 * rng.random((len(classes), features)) ** 3
    kernel = (centres - centres.mean(0)).T / np.linalg.norm(centres - centres.mean(0), axis=1)
    kernel += rng.normal(0, 0.03, kernel.shape)
    head = {"kernel": kernel.astype(np.float32), "bias": rng.normal(0, 0.1, len(classes)).astype(np.float32)}

    def outputs(names, numbers, means):
        noise = rng.normal(0, 0.4, (len(numbers), 1, features)) + rng.normal(0, 0.1, (len(numbers), views, features))
        by_view = np.abs(means[:, None] + noise).astype(np.float16)
        ids, groups = np.char.add(np.arange(len(numbers)).astype(str), ".mp4"), np.full(len(numbers), "")
        logits, mean = by_view.astype(np.float32) @ head["kernel"] + head["bias"], by_view.mean(1, dtype=np.float32)
        return Outputs(ids, np.array(names)[numbers], groups, logits, by_view, mean, rng.random((len(numbers), 8)))

    numbers = np.repeat(np.arange(len(classes)), per_class)
    sets = {name: outputs(classes, numbers, centres[numbers]) for name in ("train", "test")}
    sets["unknown/unknown"] = outputs(["u", "v"], np.arange(60) % 2, np.tile(centres.mean(0), (60, 1)))
    return Reference(sets["train"], numbers, head, evidence, dropout=0.5), sets
