"""The typed options that the layers below `experiment` take. Their defaults and meanings are those of the settings."""

import dataclasses
from typing import Any, Self, TypeVar

from soar_jax.config.settings import Settings, epochs, is_finetuning, microbatch_size

Options = TypeVar("Options")
# Fine-tuning has the schedule and the decay of the atypical-video paper, whatever trained the baseline.
_FINETUNING = {"schedule": "cosine", "warmup_epochs": 0.0, "weight_decay": 5e-4}


def _read(kind: type[Options], settings: Settings, section: str, **given: Any) -> Options:
    """Takes each field that is not `given` from the setting of its name in `section`."""
    names = (field.name for field in dataclasses.fields(kind) if field.name not in given)  # type: ignore[arg-type]
    return kind(**{name: settings[f"{section}.{name}"] for name in names}, **given)


@dataclasses.dataclass(frozen=True)
class ClipOptions:
    """Which frames, and which part of the picture, make a clip."""

    frames: int
    interval: int
    seconds: float
    sampler: str
    whole_frame: bool
    short_side: int
    size: int
    test_size: int
    crop: str
    crop_scales: tuple[float, ...]
    flip: bool
    jitter: float

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Reads them from the settings."""
        return _read(cls, settings, "clip")


@dataclasses.dataclass(frozen=True)
class LoaderOptions:
    """How videos become training batches."""

    clip: ClipOptions
    seed: int
    batch_size: int
    microbatch_size: int  # its known clips
    balanced: bool
    outlier_mix: tuple[float, ...]
    workers: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Reads them from the settings."""
        return cls(
            clip=ClipOptions.of(settings),
            seed=settings["seed"],
            batch_size=settings["train.batch_size"],
            microbatch_size=microbatch_size(settings),
            balanced=settings["train.balanced"],
            outlier_mix=settings["exposure.mix"],
            workers=settings["data.workers"],
        )


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    """The network that is trained."""

    backbone: str
    frozen_stages: int
    remat: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Reads them from the settings."""
        return _read(cls, settings, "model")


@dataclasses.dataclass(frozen=True)
class ReconstructionOptions:
    """AdRecon, section 4.2 of the SOAR paper."""

    enabled: bool
    background: bool
    uncertainty_weighting: bool
    weight: float
    reversal: float
    balanced: bool


@dataclasses.dataclass(frozen=True)
class SceneOptions:
    """AdaScls, section 4.3."""

    enabled: bool
    guide: bool
    weight: float
    guide_weight: float
    reversal: float
    divide_by_scenes: bool
    balanced: bool
    standardise: bool


@dataclasses.dataclass(frozen=True)
class LossOptions:
    """What a loss term can read."""

    evidence: str
    dropout: float
    precision: str
    exposure_weight: float
    adrecon: ReconstructionOptions
    adascls: SceneOptions

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Reads them from the settings."""
        adrecon = _read(ReconstructionOptions, settings, "adrecon")
        adascls = _read(SceneOptions, settings, "adascls")
        exposure_weight = settings["exposure.weight"]
        return _read(cls, settings, "model", exposure_weight=exposure_weight, adrecon=adrecon, adascls=adascls)


@dataclasses.dataclass(frozen=True)
class OptimizerOptions:
    """The update, and its learning rate over time."""

    optimizer: str
    learning_rate: float
    schedule: str
    epochs: int
    decay_epochs: int
    warmup_epochs: float
    weight_decay: float
    clip_norm: float
    scene_head_rate: float  # as a share of the learning rate

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Reads them from the settings, for a training or a fine-tuning."""
        given = {"epochs": epochs(settings), "scene_head_rate": settings["adascls.rate"]}
        if is_finetuning(settings):
            given |= _FINETUNING | {name: settings[f"finetune.{name}"] for name in ("optimizer", "learning_rate")}
        return _read(cls, settings, "train", **given)


@dataclasses.dataclass(frozen=True)
class StepOptions:
    """What shapes the training step, besides the networks and their losses."""

    optimizer: OptimizerOptions
    clip_size: int
    microbatch_size: int  # its known clips

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Reads them from the settings."""
        return cls(OptimizerOptions.of(settings), settings["clip.size"], microbatch_size(settings))
