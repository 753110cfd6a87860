"""Networks that turn a view into named feature arrays."""

from soar_jax.models.encoders.anchor import Anchor
from soar_jax.models.encoders.base import Encoder

FROZEN_ENCODERS: dict[str, type[Encoder]] = {Anchor.name: Anchor}  # those that a stored model can hold

__all__ = ["FROZEN_ENCODERS", "Encoder"]
