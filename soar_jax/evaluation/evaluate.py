"""Restores a run's newest checkpoint, sets its threshold, measures it, and writes metrics.json and report.html."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from soar_jax import hosts
from soar_jax.config import override
from soar_jax.data import inputs
from soar_jax.data.classes import class_numbers
from soar_jax.data.holdout import divide
from soar_jax.data.presets import PRESETS
from soar_jax.data.sources import named_sources
from soar_jax.data.verification import VideoSet
from soar_jax.errors import SoarError, some_of
from soar_jax.evaluation.analysis import Subset, analyse
from soar_jax.evaluation.calibration import Calibration, calibrate
from soar_jax.evaluation.embedding import Embedder, to_outputs
from soar_jax.evaluation.fusion import Fusion, fuse
from soar_jax.evaluation.outputs import Outputs
from soar_jax.evaluation.scores import SCORES, Reference, fit_score
from soar_jax.extension import extended
from soar_jax.prediction.stored import has_model, save_model
from soar_jax.report.page import write_report
from soar_jax.report.terminal import summary
from soar_jax.storage import fingerprint, save_arrays, write_json
from soar_jax.training.methods import evidence_of, method_of, score_name
from soar_jax.training.scenes import SceneNetwork, scene_network
from soar_jax.training.validation import validate
from soar_jax.workdir import EVALUATION_KEYS, METRICS_FORMAT, Run, Workdir

Parts = Callable[[], dict[str, VideoSet]]  # reads the training source, which is needed only until its outputs are saved


def evaluate(workdir: str | Path, overrides: dict[str, str] | None = None) -> dict[str, Any] | None:
    """Writes and returns metrics.json. `overrides` are spelt as on a command line, such as {"test.clips": "1"}."""
    run, folder = _reopen(workdir, overrides or {})
    if not (run.config.data.test or "test" in run.held_out):
        raise SoarError("This run names no test videos. Pass --config.data.test=SOURCE.")
    sets = _read_sets(run, folder, ("test", "shifted", "unknown", "calibration"))
    return evaluate_sets(run, _parts(run, folder), sets, scene_network(run.config, folder, training=False), folder)


def recalibrate(workdir: str | Path, overrides: dict[str, str] | None = None) -> None:
    """Gives the run's model a new threshold, and keeps the `overrides` as the run's settings."""
    run, folder = _reopen(workdir, overrides or {})
    if (name := _calibration_set(run)) is None:
        raise SoarError("This run has no known videos that it did not train on. Pass --config.data.calibration=SOURCE.")
    with folder.claim():
        sets = _read_sets(run, folder, [name])
        embedder = _embed(run, _parts(run, folder), sets, ["train", name], None, folder)
        saved = {each: embedder.read_outputs(each) for each in ("train", name)}
        fusion, outputs = fuse(saved, run.classes), to_outputs(saved)
        reference = reference_of(run, outputs, embedder)
        print(_calibrate(run, outputs, reference, fusion, embedder, folder, deploy=True).describe())
        folder.write(run)


def evaluate_sets(
    run: Run,
    parts: Parts,
    sets: dict[str, VideoSet],
    scenes: SceneNetwork | None,
    folder: Workdir,
    deploy: bool = False,
) -> dict[str, Any] | None:
    """With `deploy`, or if the run has none, this also saves the model that `predict` uses."""
    if "test" in run.held_out and "test" not in sets:
        sets = {"test": parts()["test"]} | sets
    if "test" not in sets:
        print("Nothing to evaluate: config.data.test is not set.")
        sets, scenes = {name: videos for name, videos in sets.items() if name == "calibration"}, None
    if (calibrating := _calibration_set(run)) is None:
        return None
    names = list(dict.fromkeys(["train", *sets, calibrating]))
    scenes = scenes if run.config.test.scene_bias else None
    embedder = _embed(run, parts, sets, names, scenes, folder)
    return hosts.on_leader(lambda: _measure(run, names, sets, scenes, embedder, folder, deploy))


def _reopen(workdir: str | Path, overrides: dict[str, str]) -> tuple[Run, Workdir]:
    folder = Workdir(workdir)
    hosts.check_shared(folder.path)
    run = folder.read()
    run.config.extension = ""  # code runs only when it is asked for, since the run may be someone else's
    for key, text in overrides.items():
        override(run.config, key, text)
        if key not in EVALUATION_KEYS:
            raise SoarError(f"config.{key} was fixed by training. Evaluation can set {', '.join(EVALUATION_KEYS)}.")
    validate(run.config)
    inputs.make_sources_absolute(run.config)
    return run, folder


def _read_sets(run: Run, folder: Workdir, roles: Collection[str]) -> dict[str, VideoSet]:
    listed = inputs.list_videos(run.config, roles)
    inputs.check_classes(listed, run.classes)
    sets = inputs.verify_sets(listed, run.config, folder.examined())
    if "calibration" in sets:
        inputs.refuse_trained(sets["calibration"], folder.training_digests())
    return sets


def _parts(run: Run, folder: Workdir) -> Parts:
    @functools.cache
    def parts() -> dict[str, VideoSet]:
        try:
            videos = inputs.verify_sets(inputs.list_videos(run.config, ["train"]), run.config, folder.examined())[
                "train"
            ]
            if changes := folder.changed_videos("train", videos):
                raise SoarError(some_of(changes, "\n"))
        except SoarError as error:
            raise SoarError(
                f"This needs the videos that the run trained on. Name them with --config.data.train=SOURCE.\n{error}"
            ) from error
        return divide(videos, run.held_out)

    return parts


def _calibration_set(run: Run) -> str | None:
    return next((name for name in ("calibration", "test") if run.config.data[name] or name in run.held_out), None)


def _embed(
    run: Run, parts: Parts, sets: dict[str, VideoSet], names: list[str], scenes: SceneNetwork | None, folder: Workdir
) -> Embedder:
    embedder = Embedder(run, folder)
    for name in names:
        held = name == "train" or (name in run.held_out and not run.config.data[name])
        identity = run.parts[name] if held else sets[name].fingerprint
        videos = functools.partial(lambda name, held: (parts() if held else sets)[name], name, held)
        embedder.save_outputs(name, identity, videos)
        if scenes and name != "calibration":
            scenes.save_features(name, identity, videos)
    return embedder


def reference_of(run: Run, outputs: dict[str, Outputs], embedder: Embedder) -> Reference:
    variables = nnx.to_flat_state(nnx.state(embedder.recognizer.head))
    head = {".".join(map(str, path)): np.asarray(variable[...]) for path, variable in variables}
    labels = np.array(class_numbers(outputs["train"].labels.tolist(), run.classes))
    return Reference(outputs["train"], labels, head, evidence_of(run.config), run.config.model.dropout)


def _calibrate(
    run: Run,
    outputs: dict[str, Outputs],
    reference: Reference,
    fusion: Fusion | None,
    embedder: Embedder,
    folder: Workdir,
    deploy: bool,
) -> Calibration:
    config, score = run.config, score_name(run.config)
    name = "calibration" if "calibration" in outputs else "test"
    source = "held_out" if name == "calibration" and not config.data.calibration else name
    scorer = fit_score(extended(SCORES, "SCORES", config), score, reference)
    calibration = calibrate(outputs[name], source, score, scorer, config.calibration.rejection, config.test.crops)
    if deploy or not has_model(folder.model, embedder.digest):
        save_model(folder.model, embedder.recognizer, fusion, embedder.digest, run.classes, config, scorer, calibration)
    return calibration


def _measure(
    run: Run,
    names: list[str],
    sets: dict[str, VideoSet],
    scenes: SceneNetwork | None,
    embedder: Embedder,
    folder: Workdir,
    deploy: bool,
) -> dict[str, Any] | None:
    config, saved = run.config, {name: embedder.read_outputs(name) for name in names}
    fusion = fuse(saved, run.classes)
    outputs = to_outputs(saved, given_scenes=config.test.scene_bias and config.scenes.source == "given")
    for name in (name for name in names if scenes and name != "calibration"):
        outputs[name] = dataclasses.replace(outputs[name], scene_features=scenes.features(name, saved[name]["rows"]))  # type: ignore[union-attr]
    reference = reference_of(run, outputs, embedder)
    calibration = _calibrate(run, outputs, reference, fusion, embedder, folder, deploy)
    if "test" not in outputs:
        print(calibration.describe())
        return None
    makers, subsets = extended(SCORES, "SCORES", config), _without_overlap(config.data.unknown, outputs)
    analysis = analyse(outputs, reference, run.classes, makers, method_of(config).score, subsets, calibration)

    metrics = analysis.metrics | {
        "format": METRICS_FORMAT,
        "step": embedder.step,
        "views": {"clips": config.test.clips, "crops": config.test.crops},
        "videos": {name: len(videos.ids) for name, videos in outputs.items()}
        | {f"unknown/{name}": len(outputs[subset.parent].ids[subset.rows]) for name, subset in subsets.items()},
        "unreadable": {name: dict(arrays["unreadable"].tolist()) for name, arrays in saved.items()},
        "listings": {name: fingerprint(each.ids.tolist(), each.labels.tolist()) for name, each in outputs.items()},
    }
    if fusion:
        metrics["gains"] = dict(zip(("trained", "anchor"), fusion.gains.tolist(), strict=True))
    for name, scores in analysis.scores.items():
        table = {"ids": outputs[name].ids, **{f"score/{score}": values for score, values in scores.items()}}
        save_arrays(folder.scores / f"{name}.npz", table)
    write_json(folder.curves, analysis.curves)
    write_json(folder.metrics, metrics)
    print(f"\n{summary(metrics)}\n")
    shown = {name: [videos.videos[row] for row in saved[name]["rows"]] for name, videos in sets.items()}
    write_report(folder, run, metrics, analysis, outputs, shown, embedder)
    print(f"Saved {folder.metrics}\nSaved {folder.report}")
    return metrics


def _without_overlap(unknown: str, outputs: dict[str, Outputs]) -> dict[str, Subset]:
    """HMDB51 is also reported without the 8 classes that UCF101 has too."""
    sources, subsets = named_sources(unknown), {}
    for name, source in sources.items():
        kept = ~np.isin(outputs[f"unknown/{name}"].labels, PRESETS["hmdb51_overlap"])
        if "hmdb51" in f"{name} {source}".lower() and kept.any() and not kept.all():
            subsets[f"{name}_without_overlap"] = Subset(f"unknown/{name}", kept)
    return {name: subset for name, subset in subsets.items() if name not in sources}
