"""What any encoder must offer."""

from typing import ClassVar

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

    def __call__(self, clips: jax.Array, dtype: jnp.dtype) -> dict[str, jax.Array]:
        """Maps RGB clips [B, T, S, S, 3], from 0 to 255, to arrays [B, ...]. `dtype` is that of its activations."""
        raise NotImplementedError

    def import_weights(self, state_dict: StateDict, origin: str) -> Variables:
        """Translates pretrained weights into values for all of its variables. `origin` names them in an error."""
        raise NotImplementedError
