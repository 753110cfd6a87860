"""`soar sweep`: trains every row of a study on several seeds, and compares them."""

import copy
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from soar_jax.config import flatten, override
from soar_jax.errors import SoarError
from soar_jax.evaluation.scores import SCORES
from soar_jax.extension import extended
from soar_jax.storage import fingerprint
from soar_jax.studies.compare import compare, read_result
from soar_jax.training.train import train_and_evaluate
from soar_jax.training.validation import validate


class Row(NamedTuple):
    settings: dict[str, Any]  # by dotted key, on top of the config
    score: str | None = None  # by default, the method's own


_EDL, _SOAR, _SOFTMAX = {"method": "edl"}, {"method": "soar"}, {"method": "softmax"}
_ADRECON, _ADASCLS = _SOAR | {"adascls.enabled": False}, _SOAR | {"adrecon.enabled": False}
_RAW, _UNWEIGHTED = {"adrecon.background": False}, {"adrecon.uncertainty_weighting": False}

# The tables of the SOAR paper. Table 4 is the CKA column of Table 2.
STUDIES = {
    "table1": {
        "SoftMax": Row(_SOFTMAX),
        "OpenMax": Row(_SOFTMAX, "openmax"),
        "MC Dropout": Row(_SOFTMAX, "mc_dropout"),
        "BNN SVI": Row({"method": "bnn"}),
        "EDL": Row(_EDL),
        "DEAR": Row({"method": "dear"}),
        "SOAR": Row(_SOAR),
    },
    "table2": {"EDL": Row(_EDL), "AdRecon": Row(_ADRECON), "AdaScls": Row(_ADASCLS), "SOAR": Row(_SOAR)},
    "table3": {"EDL": Row(_EDL), "DEAR": Row({"method": "dear"}), "SOAR": Row(_SOAR)},
    "table5": {
        "EDL": Row(_EDL),
        "Reconstruction": Row(_ADRECON | _RAW | _UNWEIGHTED),
        "with weighting": Row(_ADRECON | _RAW),
        "with background": Row(_ADRECON | _UNWEIGHTED),
        "with both": Row(_ADRECON),
    },
    "table6": {
        "EDL": Row(_EDL),
        "Scene loss": Row(_ADASCLS | {"adascls.guide": False}),
        "with guide loss": Row(_ADASCLS),
    },
}


def sweep(study: str, config: ConfigDict, seeds: int, folder: Path) -> None:
    """Runs are named by their settings, so studies in one folder share them, and calling again carries on."""
    studies = extended(STUDIES, "STUDIES", config)
    if study not in studies:
        raise SoarError(f"There is no study {study!r}. Choose one of {', '.join(studies)}.")
    if not config.data.test:
        raise SoarError("A study needs test videos. Set config.data.test.")
    runs: dict[Path, ConfigDict] = {}
    members: dict[str, list[Path]] = {name: [] for name in studies[study]}
    for seed in range(config.seed, config.seed + seeds):
        for name, row in studies[study].items():
            variant = _configured(config, name, row, seed)
            members[name].append(folder / _run_name(config, variant) / f"seed-{seed}")
            runs[members[name][-1]] = variant

    for number, (workdir, variant) in enumerate(runs.items(), 1):
        print(f"\nRun {number} of {len(runs)}: {workdir}")
        train_and_evaluate(variant, workdir)
        jax.clear_caches()
    print()
    rows = {name: [read_result(path, studies[study][name].score) for path in paths] for name, paths in members.items()}
    compare(rows, folder / "studies" / _safe(study), title=study)


def _configured(config: ConfigDict, name: str, row: Row, seed: int) -> ConfigDict:
    variant = copy.deepcopy(config)
    try:
        for key, value in (row.settings | {"seed": seed}).items():
            override(variant, key, str(value))
        validate(variant)
        if row.score and row.score not in extended(SCORES, "SCORES", variant):
            raise SoarError(f"There is no score {row.score!r}.")
        if row.score == "mc_dropout" and not variant.model.dropout:
            raise SoarError("config.model.dropout must be above 0.")
    except SoarError as error:
        raise SoarError(f"The row {name!r}: {error}") from error
    return variant


def _run_name(base: ConfigDict, variant: ConfigDict) -> str:
    changed = {
        key: value for key, value in flatten(variant).items() if key not in ("method", "seed") and value != base[key]
    }
    name = "-".join([variant.method, *(f"{key}={value}" for key, value in changed.items())])
    return name if name == _safe(name) and len(name) <= 120 else f"{_safe(name)[:100]}-{fingerprint(name)[:8]}"


def _safe(name: str) -> str:
    return re.sub(r"[^\w.=-]|^\.", "_", name)
