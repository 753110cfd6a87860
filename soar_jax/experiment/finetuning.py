"""Fine-tuning with outliers starts from a baseline: a finished run, which is only read."""

import copy
from collections.abc import Mapping

from ml_collections import ConfigDict

from soar_jax.config import default_config, differences, overridden
from soar_jax.config.settings import SETTINGS
from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment.workdir import RESUMABLE_KEYS, Workdir
from soar_jax.models.variables import Variables
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.training import checkpoints

_OWN_KEYS = ("data.outliers", *(key for key in SETTINGS if key.startswith(("exposure.", "finetune."))))


def baseline_config(config: ConfigDict) -> ConfigDict:
    """Returns the same experiment without outliers."""
    return _with_exposure_of(default_config(), config)


def inheriting(config: ConfigDict, overrides: Mapping[str, str]) -> ConfigDict:
    """Returns the settings of any run in config.finetune.baseline, with the outliers and fine-tuning of `config`.

    The `overrides`, which the user gave by name, win over that run's.
    """
    if not config.finetune.baseline:
        return config
    inherited = _with_exposure_of(config, Workdir(config.finetune.baseline).read().config)
    inherited.extension = config.extension  # code runs only when it is asked for, since the run may be someone else's
    return overridden(inherited, overrides)


def check_baseline(baseline: Workdir, folder: Workdir, config: ConfigDict, train: VideoSet) -> str:
    """Returns the digest of its weights."""
    if f"{folder.path}/".startswith(f"{baseline.path}/"):
        raise SoarError(f"Fine-tuning leaves {baseline.path} untouched. Pass a --workdir outside it.")
    run = baseline.read()
    ignored = (*RESUMABLE_KEYS, *_OWN_KEYS, "seed", "train.microbatch_size")
    videos = baseline.changed_videos("train", train)
    if changes := differences(run.config, config, ignored) or videos.faults + videos.added:
        listing = some_of(changes, "\n  ", limit=10)
        raise SoarError(f"The baseline {baseline.path} is another experiment:\n  {listing}\nUndo that to fine-tune it.")
    last = baseline.last_step(run)
    if (step := checkpoints.latest_step(baseline.checkpoints) or 0) < last:
        raise SoarError(f"The baseline {baseline.path} is at step {step} of {last}. Let its training finish first.")
    return checkpoints.digests(baseline.checkpoints, step)["recognizer"]


def starting_values(baseline: Workdir) -> Variables:
    """Reads the baseline's whole model, adversaries included, without the optimiser's state."""
    step = checkpoints.saved_steps(baseline.checkpoints)[-1]
    return checkpoints.read(baseline.checkpoints, step, *checkpoints.model_items(baseline.checkpoints, step))


def _with_exposure_of(donor: ConfigDict, config: ConfigDict) -> ConfigDict:
    config = copy.deepcopy(config)
    config.update_from_flattened_dict({key: donor[key] for key in _OWN_KEYS})
    return config
