"""Networks that turn a view into named feature arrays."""

from soar_jax.models.encoders.anchor import Anchor
from soar_jax.models.encoders.base import Encoder
from soar_jax.models.encoders.focus import Flow, MovingTokens

# Those that a stored model can hold.
FROZEN_ENCODERS: dict[str, type[Encoder]] = {kind.name: kind for kind in (Anchor, MovingTokens, Flow)}

__all__ = ["FROZEN_ENCODERS", "Encoder"]
