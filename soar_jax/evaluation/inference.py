"""Runs a network over every view of many videos, on all devices."""

import collections
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from soar_jax.data.canvas import RawClip
from soar_jax.data.footage import Footage
from soar_jax.data.loader import Place, view_batches
from soar_jax.data.sampling import View
from soar_jax.data.verification import VideoSet
from soar_jax.storage import Arrays
from soar_jax.training.devices import replicated, split_along

_CLIPS_PER_DEVICE = {"cpu": 2}  # small batches stay in a CPU's cache, while an accelerator wants to be filled
_CLIPS_PER_ACCELERATOR = 16


class Inference:
    """Compiles `forward(variables, raw clips) -> {name: [B, ...]}` once, for any number of video sets."""

    def __init__(
        self, forward: Callable[[Any, RawClip], dict[str, jax.Array]], variables: Any, mesh: Mesh, workers: int
    ) -> None:
        self._forward, self._variables = jax.jit(forward), jax.device_put(variables, replicated(mesh))
        self._mesh, self._workers = mesh, workers

    def __call__(self, videos: VideoSet, choose: Callable[[Footage], list[View]], views: int, title: str) -> Arrays:
        """Each output as [videos, views, ...], where `choose` gives the views. Unreadable videos get NaN."""
        size = self._mesh.size * _CLIPS_PER_DEVICE.get(jax.default_backend(), _CLIPS_PER_ACCELERATOR)
        results: Arrays = {}
        running: collections.deque[tuple[dict[str, jax.Array], list[Place]]] = collections.deque()

        def collect() -> None:
            outputs, places = running.popleft()
            for name, values in jax.device_get(outputs).items():
                if name not in results:
                    results[name] = np.full((len(videos.videos), views, *values.shape[1:]), math.nan, values.dtype)
                for place, value in zip(places, values, strict=False):  # the padding has no place
                    results[name][place] = value
            progress.update(places[-1][0] + 1 - progress.n)

        with tqdm(desc=title, total=len(videos.videos), unit="video", disable=None) as progress:
            for clips, places in view_batches(videos, choose, views, size, self._workers):
                clips = jax.device_put(clips, split_along(self._mesh, axis=0))
                running.append((self._forward(self._variables, clips), places))
                if len(running) > 1:  # the device works on one batch while the host prepares the next
                    collect()
            collect()
        return results
