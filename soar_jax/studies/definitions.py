"""The papers' tables as studies. A study is its rows, or a function from the config to them."""

import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from soar_jax.runtime.errors import SoarError
from soar_jax.sources.listing import named_sources, read_source


class Row(NamedTuple):
    """One row of a study's table."""

    settings: dict[str, Any]  # by dotted key, on top of the config
    score: str | None = None  # by default, the method's own


CONTROL = "Control"  # the row that the others are compared with, if there is one; else the first
_EDL = {"method": "edl"}
_SOAR = {"method": "soar"}
_SOFTMAX = {"method": "softmax"}
_ADRECON = _SOAR | {"adascls.enabled": False}
_ADASCLS = _SOAR | {"adrecon.enabled": False}
_RAW = {"adrecon.background": False}
_UNWEIGHTED = {"adrecon.uncertainty_weighting": False}
_UNEXPOSED = Row({"data.outliers": ""})
_PAPERS_EPOCHS, _MOST_SUBSETS = 5, 6


def outlier_subsets(config: ConfigDict) -> dict[str, str]:
    """Returns the named sources of config.data.outliers, or the classes of its one source."""
    if not (sources := named_sources(config.data.outliers, "outliers")):
        raise SoarError("This study needs outliers. Set config.data.outliers.")
    if len(sources) > 1:
        return sources
    (source,) = sources.values()
    if not (labels := sorted({video.label for video in read_source(source, "outliers") if video.label})):
        return sources
    whole = "::".join(part for part in source.split("::") if not part.startswith("only="))
    return {re.sub(r"[^\w-]", "_", label): f"{whole}::only={label}" for label in labels}


def _exposed(config: ConfigDict, outliers: str, mix: tuple[float, ...] = ()) -> Row:
    """An epoch is counted in known videos, so every row is fine-tuned for the same number of steps."""
    epochs = config.finetune.epochs or _PAPERS_EPOCHS
    return Row({"data.outliers": outliers, "exposure.mix": mix, "finetune.epochs": epochs})


def _exposure(config: ConfigDict, others: dict[str, str] | None = None, own: str = "Outliers") -> dict[str, Row]:
    outlier_subsets(config)
    sources = {"Gaussian": "noise:gaussian", **(others or {})}
    rows = {name: _exposed(config, source) for name, source in sources.items()}
    exposed = _exposed(config, config.data.outliers, config.exposure.mix)
    # It has the same further steps, and the same outliers in its BatchNorm, but learns nothing from them.
    control = Row(exposed.settings | {"exposure.weight": 0})
    return {"Baseline": _UNEXPOSED, CONTROL: control, **rows, own: exposed}


def _atypical(config: ConfigDict) -> dict[str, Row]:
    kinetics = "kinetics400:data/kinetics400::without=@kinetics_overlap"
    return _exposure(config, {"Diving48": "diving48:data/diving48", "Kinetics": kinetics}, own="Atypical")


def _diversity(config: ConfigDict) -> dict[str, Row]:
    if not 2 <= len(subsets := outlier_subsets(config)) <= _MOST_SUBSETS:
        raise SoarError(
            f"This study combines 2 to {_MOST_SUBSETS} subsets of outliers, and config.data.outliers has "
            f"{len(subsets)}. Give each a folder, or name them as a=SOURCE,b=SOURCE."
        )
    choices = [names for size in range(1, len(subsets) + 1) for names in itertools.combinations(subsets, size)]
    rows = {" + ".join(names): _exposed(config, ",".join(f"{n}={subsets[n]}" for n in names)) for names in choices}
    return {"Baseline": _UNEXPOSED} | rows


STUDIES: dict[str, dict[str, Row] | Callable[[ConfigDict], dict[str, Row]]] = {
    # The SOAR paper. Its Table 4 is the CKA column of Table 2.
    "table1": {
        "SoftMax": Row(_SOFTMAX),
        "OpenMax": Row(_SOFTMAX, "openmax"),
        "MC Dropout": Row(_SOFTMAX, "mc_dropout"),
        "BNN SVI": Row({"method": "bnn"}),
        "EDL": Row(_EDL),
        "DEAR": Row({"method": "dear"}),
        "SOAR": Row(_SOAR),
    },
    "soar": {"EDL": Row(_EDL), "SOAR": Row(_SOAR)},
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
        "with guide loss": Row(_ADASCLS | {"adascls.guide": True}),
    },
    # The atypical-video paper: its Table 2, that table without the public data sets, and its Tables 3 to 5.
    "atypical": _atypical,
    "exposure": _exposure,
    "diversity": _diversity,
}
