"""Every method with custom:small on a subset of UCF101, the scene-shift test, and an ablation of `anchored`.

python benchmarks/recipe.py DATA OUT [--methods ...] [--seeds N]

DATA holds the class folders of train, test and unknown. Calling again carries on. `anchored` trains the weights that
`edl` does, and its anchor does not depend on the seed, so one run of it and the other seeds of `edl` give both rows.
"""

import argparse
import collections
import dataclasses
import re
from pathlib import Path

import jax
import numpy as np
from tabulate import tabulate

from soar_jax import detection_metrics
from soar_jax.config import load_config
from soar_jax.data.video_sets import verify
from soar_jax.experiment.encoded.network import NetworkRun
from soar_jax.experiment.train import trained
from soar_jax.models.variables import dotted
from soar_jax.runtime.devices import keep_compilations
from soar_jax.runtime.memory import restart_with_tuned_allocator
from soar_jax.runtime.storage import Arrays, cache_dir
from soar_jax.scoring import rules
from soar_jax.scoring.anchored import STREAM_WEIGHTS, balance_gains, fit_regression
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.rules import Scorer
from soar_jax.scoring.scores import SCORES, Reference, fit_score
from soar_jax.sources.classes import class_numbers
from soar_jax.sources.listing import read_source
from soar_jax.training.methods import METHODS

_CHOSEN_ON = ("JugglingBalls", "Swing")
_LAST_TEST_GROUP = 7  # of UCF101's split 1
_SHIFTED = {
    "shift/known": "{0}/test::scenes={0}/unknown",
    "shift/unknown": "{0}/unknown::scenes={0}/train",
    "control/known": "{0}/test::own_scenes={0}/train",
    "control/unknown": "{0}/unknown::own_scenes={0}/unknown",
}
_ABLATIONS = {  # the streams' weights, and the gains unless held-out videos choose them
    "anchored": (STREAM_WEIGHTS, None),
    "anchored, without the anchor": (STREAM_WEIGHTS, (1, 0)),
    "anchored, without the trained head": (STREAM_WEIGHTS, (0, 10)),
    "anchored, without the foreground": ((1.0, 0.0), None),
    "anchored, without the appearance": ((0.0, 1.0), None),
}
Figures = dict[str, float]


def run(data: Path, out: Path, method: str, seed: int, shift: bool) -> tuple[dict[str, Arrays], Scorer, list[str]]:
    """The saved outputs by set, the score of the trained head, and the classes."""
    config = load_config("custom:small")
    config.update(method=method, seed=seed)
    config.data.update(train=str(data / "train"), test=str(data / "test"), unknown=str(data / "unknown"))
    with trained(config, out / f"{method}-{seed}") as (inputs, folder):
        sets = inputs.tested | {"calibration": inputs.parts["calibration"]}
        sets |= {"train": inputs.parts["train"]} if method == "anchored" else {}
        for name, source in _SHIFTED.items() if shift else ():
            sets[name] = verify(name, read_source(source.format(data), "test"), 0, 0)
        encoders = NetworkRun(inputs.run, folder)
        for name, videos in sets.items():
            encoders.encode_set(name, videos.fingerprint, lambda videos=videos: videos)  # type: ignore[misc]
    jax.clear_caches()
    saved = {name: vars(encoders.read_set(name)) for name in sets}
    arrays = {name: each["about"] | each["features"] for name, each in saved.items()}
    # Each method's own score fits nothing but the head, so any outputs will do for the training videos'.
    outputs = to_outputs(arrays)["calibration"]
    evidence = config.model.evidence if METHODS[method].evidential else None
    reference = Reference(outputs, outputs.labels, dotted(encoders.recognizer.head), evidence, config.model.dropout)
    score = METHODS["edl" if method == "anchored" else method].score
    return arrays, fit_score(SCORES, score, reference), inputs.run.classes


def to_outputs(saved: dict[str, Arrays]) -> dict[str, Outputs]:
    """Makes each set's outputs from its saved arrays."""
    unnamed = {name: Outputs.unnamed(arrays["logits"], arrays["view_features"]) for name, arrays in saved.items()}
    return {name: dataclasses.replace(outputs, labels=saved[name]["labels"]) for name, outputs in unnamed.items()}


def measure(saved: dict[str, Arrays], scorer: Scorer, classes: list[str], evidence: str | None) -> Figures:
    sets: dict[str, Outputs] = to_outputs(saved)

    def accuracy(name: str) -> float:
        return np.mean(np.array(classes)[rules.ranking(sets[name], evidence)[:, 0]] == sets[name].labels)

    def auroc(known: str, unknown: str, without: tuple[str, ...] = ()) -> float:
        kept = ~np.isin(sets[unknown].labels, without)
        return detection_metrics(scorer(sets[known]), scorer(sets[unknown])[kept])["auroc"]

    figures = {"Accuracy": accuracy("test"), "AUROC": auroc("test", "unknown/unknown")}
    figures["On classes not chosen on"] = auroc("test", "unknown/unknown", _CHOSEN_ON)
    for kind in ("shift", "control") if "shift/known" in sets else ():
        figures |= {f"{kind} accuracy": accuracy(f"{kind}/known")}
        figures |= {f"{kind} AUROC": auroc(f"{kind}/known", f"{kind}/unknown")}
    return figures


def ablate(saved: dict[str, Arrays], anchored: dict[str, Arrays], classes: list[str]) -> dict[str, Figures]:
    features = {name: outputs["anchor_features"] for name, outputs in anchored.items()}
    train, held_out = (
        np.array(class_numbers(anchored[n]["labels"].tolist(), classes)) for n in ("train", "calibration")
    )
    rows = {}
    for row, (streams, gains) in _ABLATIONS.items():
        fusion = fit_regression(features["train"], train, len(classes), streams)
        if gains:
            fusion = fusion._replace(gains=np.array(gains, np.float32))
        else:
            fusion = balance_gains(fusion, saved["calibration"]["logits"], features["calibration"], held_out)
        fused = {
            name: each | {"logits": fusion(each | {"anchor_features": features[name]})} for name, each in saved.items()
        }
        rows[row] = measure(fused, rules.max_logit, classes, None)
    return rows


def compare(data: Path, out: Path, methods: list[str], seeds: int, shift: bool) -> str:
    rows = collections.defaultdict(list)
    first = run(data, out, "anchored", 0, shift)
    for method, seed in ((method, seed) for method in methods for seed in range(seeds)):
        shifted = shift and method in ("edl", "soar")
        saved, scorer, classes = first if (method, seed) == ("edl", 0) else run(data, out, method, seed, shifted)
        rows[method].append(measure(saved, scorer, classes, "exp" if METHODS[method].evidential else None))
        for row, figures in ablate(saved, first[0], classes).items() if method == "edl" else ():
            rows[row].append(figures)

    def cells(runs: list[Figures]) -> dict[str, str]:
        columns = {name: 100 * np.array([each[name] for each in runs]) for name in runs[0]}
        return {name: f"{x.mean():.1f} ± {x.std(ddof=int(len(x) > 1)):.1f}" for name, x in columns.items()}

    return tabulate([{"": row} | cells(runs) for row, runs in rows.items()], "keys", "github")


def divide_again(data: Path, folder: Path) -> Path:
    """The unknown classes become known, and every other known one unknown, with its test videos."""
    strangers = sorted(path.name for path in (data / "train").iterdir())[::2]
    for path in (path for part in ("train", "test", "unknown") for path in data.glob(f"{part}/*/*")):
        part = "test" if int(re.findall(r"_g(\d+)_", path.name)[0]) <= _LAST_TEST_GROUP else "train"
        if (label := path.parent.name) not in strangers or part == "test":
            link = folder / ("unknown" if label in strangers else part) / label / path.name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(path)
    return folder


if __name__ == "__main__":
    restart_with_tuned_allocator()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    others = [name for name in METHODS if name not in ("anchored", "focus")]
    parser.add_argument("--methods", nargs="+", choices=others, default=others)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    keep_compilations(str(cache_dir("compilations")), bounded=True)
    data, out = options.data.absolute(), options.out.absolute()
    second = compare(divide_again(data, out / "second" / "data"), out / "second", ["edl"], options.seeds, shift=False)
    print(compare(data, out, options.methods, options.seeds, shift=True), "The second division:", second, sep="\n\n")
