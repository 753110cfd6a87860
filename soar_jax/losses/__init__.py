"""Pure, per-example, float32 losses. Equation numbers are those of the SOAR paper."""

from soar_jax.losses.background import temporal_median
from soar_jax.losses.evidential import dirichlet, evidential_loss, uncertainty
from soar_jax.losses.exposure import no_evidence_loss, uniform_loss
from soar_jax.losses.reconstruction import reconstruction_loss
from soar_jax.losses.scene import guide_loss, scene_loss

__all__ = [
    "dirichlet",
    "evidential_loss",
    "guide_loss",
    "no_evidence_loss",
    "reconstruction_loss",
    "scene_loss",
    "temporal_median",
    "uncertainty",
    "uniform_loss",
]
