"""What any encoder must offer."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import nnx

from soar_jax.models.variables import StateDict, Variables


class Encoder(nnx.Module):
    """Turns views into named feature arrays. A frozen one, which a method lists, is built without arguments."""

    name: ClassVar[str]
    version: ClassVar[int] = 1  # raise it when the features change, so that no cache outlives that
    weights_setting: ClassVar[str] = ""  # the setting that names its pretrained weights, if it has any
    halved: ClassVar[tuple[str, ...]] = ()  # the features that are kept in float16
    cpu_clips: ClassVar[int] = 2  # in a batch; unlike an accelerator, a CPU gains nothing from more than a few
    is_large: ClassVar[bool] = False  # then no work directory copies its weights, and no batch is padded for it

    @classmethod
    def sized_for(cls, shapes: Mapping[str, tuple[int, ...]], origin: str) -> Self:
        """Makes the encoder, without values, for pretrained weights of these shapes."""
        return nnx.eval_shape(cls)

    def __call__(self, clips: Any, dtype: jnp.dtype) -> dict[str, jax.Array]:
        """Maps a batch of views to arrays [B, ...]. `dtype` is that of its activations.

        The views are its viewer's: for a method that trains a network, RGB from 0 to 255, [B, T, S, S, 3].
        """
        raise NotImplementedError

    def import_weights(self, state_dict: StateDict, origin: str) -> Variables:
        """Translates pretrained weights into values for all of its variables. `origin` names them in an error."""
        raise NotImplementedError

    def needed_keys(self) -> list[str]:
        """Lists the keys of a large encoder's pretrained weights that it reads. An export keeps only those."""
        raise NotImplementedError
