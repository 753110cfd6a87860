"""Restores a run's newest checkpoint, sets its threshold, measures it, and writes metrics.json and report.html."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax import nnx

from soar_jax.config import override
from soar_jax.config.extension import extended
from soar_jax.data.overlap import Overlap, Roster
from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment import sets as inputs
from soar_jax.experiment.conflicts import validate
from soar_jax.experiment.scenes import SceneNetwork, scene_network
from soar_jax.experiment.trained_run import Embedder, to_outputs
from soar_jax.experiment.training_videos import TrainingVideos
from soar_jax.experiment.workdir import CALIBRATION_KEYS, EVALUATION_KEYS, METRICS_FORMAT, Run, Workdir
from soar_jax.inference.stored import StoredModel, can_be_stored, has_model, read_files, to_files
from soar_jax.report.page import write_report
from soar_jax.report.summary import summary
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import publishing
from soar_jax.runtime.storage import Arrays, fingerprint, save_arrays, write_json
from soar_jax.runtime.terminal import say
from soar_jax.scoring.analysis import Subset, analyse
from soar_jax.scoring.anchored import fusion_for
from soar_jax.scoring.judge import Judge
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.scores import SCORES, Reference, fit_score
from soar_jax.scoring.threshold import Calibration, calibrate
from soar_jax.sources.classes import class_numbers
from soar_jax.sources.listing import named_sources
from soar_jax.sources.presets import PRESETS
from soar_jax.training.methods import evidence_of, method_of, score_name


class Fitted(NamedTuple):
    """A checkpoint's outputs for some sets, and the judge that is fitted on them."""

    saved: dict[str, Arrays]  # the encoders' features, by set
    outputs: dict[str, Outputs]
    reference: Reference
    judge: Judge


def evaluate(workdir: str | Path, overrides: dict[str, str] | None = None) -> dict[str, Any] | None:
    """Writes and returns metrics.json. `overrides` are spelt as on a command line, such as {"test.clips": "1"}."""
    with reopened(workdir, overrides or {}) as (run, folder):
        if not (run.config.data.test or "test" in run.held_out):
            raise SoarError("This run names no test videos. Pass --config.data.test=SOURCE.")
        sets = read_sets(run, folder, ("test", "shifted", "unknown", "calibration"))
        scenes = scene_network(run.config, folder, training=False)
        return evaluate_sets(run, TrainingVideos(run, folder), sets, scenes, folder)


def evaluate_sets(
    run: Run,
    known: TrainingVideos,
    sets: dict[str, VideoSet],
    scenes: SceneNetwork | None,
    folder: Workdir,
    deploy: bool = False,
) -> dict[str, Any] | None:
    """Measures the newest checkpoint. With `deploy`, or if a finished run has none, it also saves the model."""
    if "test" in run.held_out and "test" not in sets:
        sets = {"test": known.parts()["test"]} | sets
    if "test" not in sets:
        say("Nothing to evaluate: config.data.test is not set.")
        sets, scenes = {name: videos for name, videos in sets.items() if name == "calibration"}, None
        if folder.has_results():
            say(f"Any report in {folder.path} is from an earlier evaluation.")
    if (calibrating := calibration_set(run)) is None:
        say("No model is saved for `predict`, as there are no videos to set its threshold. See `soar calibrate`.")
        return None
    names = list(dict.fromkeys(["train", *sets, calibrating]))
    overlaps = overlaps_with_training(known, sets)
    scenes = scenes if run.config.test.scene_bias else None
    embedder = embed(run, known, sets, names, scenes, folder)

    def conclude() -> dict[str, Any] | None:
        fitted = fit(run, names, scenes, embedder)
        if deploy or (embedder.step >= folder.last_step(run) and not has_model(folder.path)):
            _deploy(run, fitted.judge, embedder, folder)
        if "test" not in sets:
            say(fitted.judge.calibration.describe())
            return None
        return _measure(run, fitted, sets, overlaps, embedder, folder)

    return hosts.on_leader(conclude)


@contextlib.contextmanager
def reopened(workdir: str | Path, overrides: dict[str, str]) -> Iterator[tuple[Run, Workdir]]:
    """Holds a run's lock, and gives the run with the `overrides`."""
    folder = Workdir(workdir)
    hosts.check_shared(folder.path)
    folder.read()  # the lock would create a mistyped folder
    with folder.claim():
        run = folder.read()
        run = dataclasses.replace(run, requested={key: run.config[key] for key in CALIBRATION_KEYS} | run.requested)
        run.config.extension = ""  # code runs only when it is asked for, since the run may be someone else's
        for key, text in overrides.items():
            override(run.config, key, text)
            if key not in EVALUATION_KEYS:
                raise SoarError(f"config.{key} was fixed by training. Evaluation can set {', '.join(EVALUATION_KEYS)}.")
        validate(run.config)
        inputs.make_sources_absolute(run.config)
        yield run, folder


def read_sets(run: Run, folder: Workdir, roles: Collection[str]) -> dict[str, VideoSet]:
    """Lists and verifies the sources that the run's settings give for some roles."""
    listed = inputs.list_videos(run.config, roles)
    inputs.check_classes(listed, run.classes)
    return inputs.verify_sets(listed, run.config, folder.examined())


def calibration_set(run: Run) -> str | None:
    """Returns the name of the set that sets the threshold, if the run has one."""
    return next((name for name in ("calibration", "test") if run.config.data[name] or name in run.held_out), None)


def overlaps_with_training(known: TrainingVideos, sets: dict[str, VideoSet]) -> list[Overlap]:
    """Finds what the sets share with each other and with all that the run was fitted on."""
    overlaps = inputs.overlaps_of(known.rosters() | {name: Roster.of(videos) for name, videos in sets.items()})
    inputs.check_overlaps([overlap for overlap in overlaps if overlap.name == "calibration"])
    return overlaps


def embed(
    run: Run,
    known: TrainingVideos,
    sets: dict[str, VideoSet],
    names: list[str],
    scenes: SceneNetwork | None,
    folder: Workdir,
) -> Embedder:
    """Brings the saved outputs of the named sets up to date."""
    embedder = Embedder(run, folder)
    for name in names:
        held = name == "train" or (name in run.held_out and not run.config.data[name])
        identity = run.parts[name] if held else sets[name].fingerprint
        videos = functools.partial(lambda name, held: (known.parts() if held else sets)[name], name, held)
        embedder.save_outputs(name, identity, videos)
        if scenes and name != "calibration":
            scenes.save_features(name, identity, videos)
    return embedder


def fit(run: Run, names: list[str], scenes: SceneNetwork | None, embedder: Embedder) -> Fitted:
    """Reads the saved outputs, and fits the head, the score and the threshold."""
    config, saved = run.config, {name: embedder.read_outputs(name) for name in names}
    fusion = fusion_for(saved, run.classes)
    outputs = to_outputs(saved, fusion, given_scenes=config.test.scene_bias and config.scenes.source == "given")
    for name in names:
        if scenes and name != "calibration":
            features = scenes.features(name, saved[name]["rows"])
            outputs[name] = dataclasses.replace(outputs[name], scene_features=features)
    reference, score = reference_of(run, outputs, embedder), score_name(config)
    scorer = fit_score(extended(SCORES, "SCORES", config), score, reference)
    name = "calibration" if "calibration" in outputs else "test"
    source = "held_out" if name == "calibration" and not config.data.calibration else name
    calibration = calibrate(outputs[name], source, score, scorer, config.calibration.rejection, config.test.crops)
    return Fitted(saved, outputs, reference, Judge(run.classes, fusion, reference.evidence, scorer, calibration))


def reference_of(run: Run, outputs: dict[str, Outputs], embedder: Embedder) -> Reference:
    variables = nnx.to_flat_state(nnx.state(embedder.recognizer.head))
    head = {".".join(map(str, path)): np.asarray(variable[...]) for path, variable in variables}
    labels = np.array(class_numbers(outputs["train"].labels.tolist(), run.classes))
    return Reference(outputs["train"], labels, head, evidence_of(run.config), run.config.model.dropout)


def _deploy(run: Run, judge: Judge, embedder: Embedder, folder: Workdir) -> None:
    if not can_be_stored(run.config):
        say("No model is saved for `predict`, which needs a built-in head and a built-in config.calibration.score.")
        return
    with publishing(folder.path) as draft:
        to_files(StoredModel(embedder.recognizer, judge, run.config), embedder.digest).write(folder.model, draft)


def _notes(run: Run, judge: Judge, embedder: Embedder, folder: Workdir) -> list[str]:
    """Says where the figures are not those of the finished model that `predict` uses."""
    notes, last = [], folder.last_step(run)
    if embedder.step < last:
        notes.append(f"Training is not finished: these are the figures of step {embedder.step} of {last}.")
    if has_model(folder.path):
        record = read_files(folder.path).record
        ours, theirs = judge.calibration, Calibration(**record["calibration"])
        if record["checkpoint"] != embedder.digest:
            notes.append("`predict` uses a model with other weights than these.")
        elif theirs.score != ours.score or not math.isclose(theirs.threshold, ours.threshold, rel_tol=1e-3):
            notes.append(
                f"`predict` does not use this threshold, but {theirs.threshold:.4g} on {theirs.score}. To adopt this "
                "one, run `soar calibrate` with the same settings."
            )
    return notes


def _measure(
    run: Run, fitted: Fitted, sets: dict[str, VideoSet], overlaps: list[Overlap], embedder: Embedder, folder: Workdir
) -> dict[str, Any]:
    config, (saved, outputs, reference, judge) = run.config, fitted
    makers, subsets = extended(SCORES, "SCORES", config), _without_overlap(config.data.unknown, outputs)
    analysis = analyse(outputs, reference, run.classes, makers, method_of(config).score, subsets, judge.calibration)
    passed_over = run.passed_over | {name: list(videos.passed_over) for name, videos in sets.items()}
    metrics = analysis.metrics | {
        "format": METRICS_FORMAT,
        "step": embedder.step,
        "views": {"clips": config.test.clips, "crops": config.test.crops},
        "videos": {name: len(videos.ids) for name, videos in outputs.items()}
        | {f"unknown/{name}": len(outputs[subset.parent].ids[subset.rows]) for name, subset in subsets.items()},
        "unreadable": {name: dict(arrays["unreadable"].tolist()) for name, arrays in saved.items()},
        "passed_over": {name: sentences for name, sentences in passed_over.items() if sentences},
        "overlap": [overlap._asdict() for overlap in overlaps],
        "notes": _notes(run, judge, embedder, folder),
        "listings": {name: fingerprint(each.ids.tolist(), each.labels.tolist()) for name, each in outputs.items()},
    }
    if judge.fusion:
        metrics["gains"] = dict(zip(("trained", "anchor"), judge.fusion.gains.tolist(), strict=True))
    say(f"\n{summary(metrics)}\n")
    shown = {name: [videos.videos[row] for row in saved[name]["rows"]] for name, videos in sets.items()}
    with publishing(folder.path) as draft:
        for name, scores in analysis.scores.items():
            table = {"ids": outputs[name].ids, **{f"score/{score}": values for score, values in scores.items()}}
            save_arrays(draft.file(folder.scores / f"{name}.npz"), table)
        write_json(draft.file(folder.curves), analysis.curves)
        write_json(draft.file(folder.metrics), metrics)
        write_report(draft.file(folder.report), folder, run, metrics, analysis, outputs, shown, embedder)
    say(f"Saved {folder.metrics}\nSaved {folder.report}")
    return metrics


def _without_overlap(unknown: str, outputs: dict[str, Outputs]) -> dict[str, Subset]:
    """HMDB51 is also reported without the 8 classes that UCF101 has too."""
    sources, subsets = named_sources(unknown), {}
    for name, source in sources.items():
        kept = ~np.isin(outputs[f"unknown/{name}"].labels, PRESETS["hmdb51_overlap"])
        if "hmdb51" in f"{name} {source}".lower() and kept.any() and not kept.all():
            subsets[f"{name}_without_overlap"] = Subset(f"unknown/{name}", kept)
    return {name: subset for name, subset in subsets.items() if name not in sources}
