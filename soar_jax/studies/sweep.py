"""`soar sweep`: trains every row of a study on several seeds, and compares them."""

import copy
from pathlib import Path

import jax
from ml_collections import ConfigDict

from soar_jax.config import flatten, override
from soar_jax.config.extension import extended
from soar_jax.config.settings import is_finetuning
from soar_jax.experiment.choices import check_config, is_tested
from soar_jax.experiment.finetuning import baseline_config
from soar_jax.experiment.sets import list_videos, sources_of
from soar_jax.experiment.train import train_and_evaluate
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import safe_name
from soar_jax.runtime.terminal import say
from soar_jax.studies.compare import compare, read_result
from soar_jax.studies.definitions import STUDIES, Row
from soar_jax.studies.exposure import exposure_figures


def sweep(study: str, config: ConfigDict, seeds: int, folder: Path) -> None:
    """Trains and compares a study. Runs are named by their settings, so studies share them and a repeat carries on."""
    studies = extended(STUDIES, "STUDIES", config.extension)
    if study not in studies:
        raise SoarError(f"There is no study {study!r}. Choose one of {', '.join(studies)}.")
    if not is_tested(config):
        raise SoarError("A study needs test videos. Set config.data.test.")
    if config.finetune.baseline:
        raise SoarError("A study trains a baseline for each seed. Leave config.finetune.baseline unset.")
    rows = studies[study](config) if callable(studies[study]) else studies[study]
    runs: dict[Path, ConfigDict] = {}
    members: dict[str, list[Path]] = {name: [] for name in rows}

    def plan(variant: ConfigDict) -> Path:
        workdir = folder / _run_name(config, variant) / f"seed-{variant.seed}"
        if is_finetuning(variant):
            variant.finetune.baseline = str(plan(baseline_config(variant)))
        runs[workdir] = variant
        return workdir

    for seed in range(config.seed, config.seed + seeds):
        for name, row in rows.items():
            members[name].append(plan(_configured(config, name, row, seed)))
    for variant in {variant.data.outliers: variant for variant in runs.values()}.values():
        list_videos(variant, ["outliers"])  # so that a missing data set stops the study before it starts

    for number, (workdir, variant) in enumerate(runs.items(), 1):
        say(f"\nRun {number} of {len(runs)}: {workdir}")
        train_and_evaluate(variant, workdir)
        jax.clear_caches()
    say()
    results = {name: [read_result(path, rows[name].score) for path in paths] for name, paths in members.items()}
    figures = exposure_figures(results, {name: runs[paths[0]] for name, paths in members.items()})
    compare(results, folder / "studies" / safe_name(study), study, figures)


def _configured(config: ConfigDict, name: str, row: Row, seed: int) -> ConfigDict:
    variant = copy.deepcopy(config)
    try:
        for key, value in (row.settings | {"seed": seed}).items():
            override(variant, key, str(value))
        scored = copy.deepcopy(variant)
        scored.calibration.score = row.score or variant.calibration.score
        check_config(scored)
    except SoarError as error:
        raise SoarError(f"The row {name!r}: {error}") from error
    return variant if variant.data.outliers else baseline_config(variant)


def _run_name(base: ConfigDict, variant: ConfigDict) -> str:
    """Without outliers, the settings of exposure do not matter, and a run's name has none of them."""
    usual = flatten(base if variant.data.outliers else baseline_config(base)) | {"data.outliers": ""}
    changed = {
        key: value for key, value in flatten(variant).items() if key not in ("method", "seed") and value != usual[key]
    }
    if "data.outliers" in changed:
        sources = sources_of(variant, "outliers")
        changed["data.outliers"] = "+".join(name.partition("/")[2] or Path(text).name for name, text in sources.items())
    return safe_name("-".join([variant.method, *(f"{key}={value}" for key, value in changed.items())]))
