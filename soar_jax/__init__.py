"""Open-set video action recognition in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from soar_jax.inference.answers import Event, Prediction, Segment
    from soar_jax.inference.model import Model, load
    from soar_jax.library.runs import evaluate, train
    from soar_jax.runtime.errors import SoarError
    from soar_jax.scoring.metrics import detection_metrics
    from soar_jax.video.files import read_frames

__all__ = [
    "Event",
    "Model",
    "Prediction",
    "Segment",
    "SoarError",
    "detection_metrics",
    "evaluate",
    "load",
    "read_frames",
    "train",
]

# Imported on first use, so that the models and losses load without the video libraries.
_HOMES = {"SoarError": "runtime.errors", "detection_metrics": "scoring.metrics", "read_frames": "video.files"}
_HOMES |= dict.fromkeys(("train", "evaluate"), "library.runs")
_HOMES |= dict.fromkeys(("Model", "load"), "inference.model")
_HOMES |= dict.fromkeys(("Event", "Prediction", "Segment"), "inference.answers")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
