"""What evaluating and calibrating have in common: reopening a run, encoding its sets, and fitting its judge."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from soar_jax.config import override
from soar_jax.data.overlap import Overlap, Roster
from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment.choices import check_config, evidence_of, method_of, score_name, scores_of
from soar_jax.experiment.encoded.base import EncodedRun, EncodedSet
from soar_jax.experiment.scenes import SceneNetwork, one_hot
from soar_jax.experiment.sets import check_overlaps, list_videos, make_sources_absolute, overlaps_of, verify_sets
from soar_jax.experiment.training_videos import TrainingVideos
from soar_jax.experiment.workdir import CALIBRATION_KEYS, EVALUATION_KEYS, Run, Workdir
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError
from soar_jax.scoring.judge import Judge, kept_scores, outputs_of
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.scores import Reference, fit_score
from soar_jax.scoring.threshold import calibrate
from soar_jax.sources.classes import class_numbers
from soar_jax.sources.listing import check_classes


class Fitted(NamedTuple):
    """Some sets as a checkpoint has encoded them, and the judge that is fitted on them."""

    encoded: dict[str, EncodedSet]
    outputs: dict[str, Outputs]
    reference: Reference
    judge: Judge
    notes: list[str]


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
        check_config(run.config)
        make_sources_absolute(run.config)
        yield run, folder


def read_sets(run: Run, folder: Workdir, roles: Collection[str]) -> dict[str, VideoSet]:
    """Lists and verifies the sources that the run's settings give for some roles."""
    listed = list_videos(run.config, roles, run.decisions)
    check_classes(listed, run.classes)
    return verify_sets(listed, run.config, folder.examined())


def sets_for_threshold(run: Run) -> list[str] | None:
    """Names the set that sets the threshold, or none if cross-validation does. Returns None if nothing can."""
    if not method_of(run.config).trains_network:
        return ["calibration"] if run.config.data.calibration else []
    return next(([name] for name in ("calibration", "test") if run.config.data[name] or name in run.held_out), None)


def overlaps_with_training(known: TrainingVideos, sets: dict[str, VideoSet]) -> list[Overlap]:
    """Finds what the sets share with each other and with all that the run was fitted on."""
    overlaps = overlaps_of(known.rosters() | {name: Roster.of(videos) for name, videos in sets.items()})
    check_overlaps([overlap for overlap in overlaps if overlap.name == "calibration"])
    return overlaps


def encode_sets(
    trained: EncodedRun, known: TrainingVideos, sets: dict[str, VideoSet], names: list[str], scenes: SceneNetwork | None
) -> None:
    """Brings the saved features of the named sets up to date. Those that are not in `sets` are parts of data.train."""
    run = trained.run

    def videos_of(name: str, is_part: bool) -> VideoSet:
        return (known.parts() if is_part else sets)[name]

    for name in names:
        is_part = name == "train" or (name in run.held_out and not run.config.data[name])
        identity = run.parts[name] if is_part else sets[name].fingerprint
        videos = functools.partial(videos_of, name, is_part)
        trained.encode_set(name, identity, videos)
        if scenes and name != "calibration":
            scenes.save_features(name, identity, videos)
    trained.encode_for_head(known)


def fit_judge(trained: EncodedRun, known: TrainingVideos, names: list[str], scenes: SceneNetwork | None) -> Fitted:
    """Reads the saved features, and fits any closed-form head, the score and the threshold."""
    config = trained.run.config
    classes = trained.run.classes
    encoded = {name: trained.read_set(name) for name in names}
    head, classifier, cross_validated, notes, slid = trained.fit_head(known, encoded)
    encoded |= cross_validated

    given_scenes = config.test.scene_bias and config.scenes.source == "given"
    scene_features = _given_scenes(encoded) if given_scenes else {}
    outputs = {}
    for name, each in encoded.items():
        if scenes and name != "calibration":
            scene_features[name] = scenes.features(name, each.about["rows"])
        outputs[name] = dataclasses.replace(each.outputs(head), scene_features=scene_features.get(name))

    labels = np.array(class_numbers(outputs["train"].labels.tolist(), classes))
    reference = Reference(outputs["train"], labels, classifier, evidence_of(config), config.model.dropout)
    scorer = fit_score(scores_of(config), score_name(config), reference)
    name = "calibration" if "calibration" in outputs else "test"
    source = name
    if name == "calibration" and not config.data.calibration:
        source = "cross_validation" if name in cross_validated else "held_out"
    videos = outputs[name]
    crops = min(config.test.crops, videos.logits.shape[1])
    calibration = calibrate(videos, source, score_name(config), scorer, config.calibration.rejection, crops)
    if slid:
        whole, partial = (scorer(outputs_of(features, head)) for features in slid)
        margin = max(float(np.mean(partial - whole)), 0)
        calibration = calibration._replace(window_threshold=calibration.threshold + margin)
    judge = Judge(classes, head, reference.evidence, scorer, calibration, kept_scores(scorer(videos)))
    return Fitted(encoded, outputs, reference, judge, notes)


def _given_scenes(encoded: dict[str, EncodedSet]) -> dict[str, np.ndarray]:
    """Each video's true scene, one-hot, in the sets that name them all."""
    scenes = {name: each.about["scenes"] for name, each in encoded.items()}
    choices = np.concatenate(list(scenes.values()))
    return {name: one_hot(names, choices) for name, names in scenes.items() if all(names)}
