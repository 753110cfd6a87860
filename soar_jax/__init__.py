"""Open-set video action recognition in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from soar_jax.data.footage import read_frames
    from soar_jax.errors import SoarError
    from soar_jax.evaluation.metrics import detection_metrics
    from soar_jax.prediction.model import Model, Prediction, Segment, load

__all__ = ["Model", "Prediction", "Segment", "SoarError", "detection_metrics", "load", "read_frames"]

# Imported on first use, so that the models and losses load without the video libraries.
_HOMES = {"SoarError": "errors", "detection_metrics": "evaluation.metrics", "read_frames": "data.footage"}
_HOMES |= dict.fromkeys(("Model", "Prediction", "Segment", "load"), "prediction.model")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
