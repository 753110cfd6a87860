"""What any backbone must offer. It owns its normalisation, its freezing, the import of its weights and its strides."""

import abc
from typing import NamedTuple

import jax
from flax import nnx

from soar_jax.models.convolutions.native import Triple
from soar_jax.models.pixels import IMAGENET, PixelScale
from soar_jax.models.variables import StateDict, VariablePath, Variables


class Maps(NamedTuple):
    """What a backbone makes of a batch of clips."""

    final: jax.Array  # [B, T', H', W', D]
    motion: jax.Array  # the map that DEAR's debiasing branches read
    side: jax.Array | None = None  # a map that gets a classifier of its own in training


class BackboneSpec(abc.ABC):
    """Describes a backbone, and builds it."""

    pixels: PixelScale = IMAGENET

    @property
    @abc.abstractmethod
    def features(self) -> int:
        """Returns D, the channels of the final map."""

    @property
    def motion_features(self) -> int:
        """Returns the channels of the motion map."""
        return self.features

    @property
    def side_features(self) -> int:
        """Returns the channels of the side map, or 0 if there is none."""
        return 0

    @property
    @abc.abstractmethod
    def strides(self) -> tuple[Triple, ...]:
        """Returns the five steps by which a clip shrinks on its way to the final map. The decoder undoes them."""

    @abc.abstractmethod
    def check_frames(self, frames: int) -> str | None:
        """Checks a clip's number of frames. Returns None, or the rule that it breaks, such as "at least 5"."""

    @abc.abstractmethod
    def build(self, frozen_stages: int = 0, remat: bool = False, *, rngs: nnx.Rngs) -> "Backbone":
        """Makes the backbone, with random weights."""


class Backbone(nnx.Module):
    """Maps normalised clips [B, T, H, W, 3] to a feature map [B, T', H', W', D] of the same dtype."""

    spec: BackboneSpec

    def __call__(self, clips: jax.Array, train: bool) -> jax.Array:
        """Computes the final map."""
        return self.maps(clips, train).final

    def maps(self, clips: jax.Array, train: bool) -> Maps:
        """Computes all maps."""
        raise NotImplementedError

    def is_frozen(self, path: VariablePath) -> bool:
        """Tells whether training leaves the variable at `path`, relative to this module, alone."""
        raise NotImplementedError

    def import_weights(self, state_dict: StateDict, origin: str) -> Variables:
        """Translates pretrained weights into values for all of its variables. `origin` names them in an error."""
        raise NotImplementedError
