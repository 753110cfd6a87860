"""Networks. Clips and feature maps are [B, T, H, W, C]; nothing here reads a file."""

from soar_jax.models.backbones import BACKBONES
from soar_jax.models.decoder import Decoder
from soar_jax.models.heads import SceneHead
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.reversal import reverse_gradient

__all__ = ["BACKBONES", "Decoder", "Recognizer", "SceneHead", "reverse_gradient"]
