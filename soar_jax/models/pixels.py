"""The scale of pixel values that a network was pretrained with."""

from typing import NamedTuple

import jax
import numpy as np


class PixelScale(NamedTuple):
    """The mean and deviation of red, green and blue, from 0 to 255."""

    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]

    def normalise(self, clips: jax.Array) -> jax.Array:
        """Turns RGB from 0 to 255 into the network's input."""
        scaled = (clips - np.array(self.mean, np.float32)) / np.array(self.deviation, np.float32)
        # Without the barrier, XLA repeats the colour conversion inside every consumer of the clips.
        return jax.lax.optimization_barrier(scaled)

    def restore(self, clips: jax.Array) -> jax.Array:
        """Undoes `normalise`."""
        return clips * np.array(self.deviation, np.float32) + np.array(self.mean, np.float32)


IMAGENET = PixelScale(mean=(123.675, 116.28, 103.53), deviation=(58.395, 57.12, 57.375))
