"""A whole run: check the inputs, start or resume, train, then evaluate the saved checkpoint."""

import contextlib
import copy
import json
import math
from collections.abc import Generator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from ml_collections import ConfigDict

from soar_jax.data import inputs
from soar_jax.data.classes import class_names, class_numbers
from soar_jax.data.loader import training_batches
from soar_jax.data.verification import VideoSet
from soar_jax.errors import SoarError
from soar_jax.evaluation.evaluate import evaluate_sets
from soar_jax.models.pretrained import VariablePath, translate
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.resnet import BACKBONES
from soar_jax.storage import write_json
from soar_jax.training import checkpoints, devices
from soar_jax.training.logs import TrainingLog
from soar_jax.training.loop import run_steps
from soar_jax.training.methods import architecture, uses_scenes
from soar_jax.training.scenes import given_scenes, scene_network
from soar_jax.training.step import Batch, Learner
from soar_jax.training.validation import validate
from soar_jax.weights import read_weights
from soar_jax.workdir import Run, Workdir

Pretrained = dict[VariablePath, np.ndarray]


def train_and_evaluate(config: ConfigDict, workdir: str | Path) -> dict[str, Any] | None:
    """Trains, or resumes, in `workdir`. Returns the content of metrics.json, or None without test videos."""
    config, folder, mesh = copy.deepcopy(config), Workdir(workdir), devices.data_mesh()
    validate(config)
    devices.check_mesh(mesh, config)
    inputs.make_sources_absolute(config)
    if folder.record.exists() and checkpoints.latest_step(folder.checkpoints):
        folder.check_settings(config)

    listed = inputs.list_videos(config)
    classes = class_names(listed["train"])
    inputs.check_classes(listed, classes)
    pretrained, digests = _pretrained(config)
    network = scene_network(config, mesh, training=True)
    labeller = network if uses_scenes(config) else None
    if labeller:
        digests["scenes.weights"] = labeller.identity
    scenes = given_scenes(listed["train"]) if uses_scenes(config) and not labeller else None
    tested = inputs.verify_sets(listed, config)
    trained: dict[str, VideoSet] = {name: tested.pop(name) for name in ("train", "outliers") if name in tested}
    run = Run(config, classes, digests | {f"data.{name}": videos.listing for name, videos in trained.items()})

    with folder.claim():
        _start_or_resume(run, trained, folder)
        print(f"Work directory: {folder.path}")
        try:
            if labeller:
                scenes = labeller.labels(trained["train"], folder)
            _train(run, trained, scenes, pretrained, mesh, folder)
        finally:
            _record_unreadable(trained, folder)
        if not tested:
            print("Nothing to evaluate: config.data.test is not set.")
            return None
        return evaluate_sets(run, lambda: trained["train"], tested, network, mesh, folder)


def _pretrained(config: ConfigDict) -> tuple[Pretrained, dict[str, str]]:
    """The backbone's starting values, and their digest by config key."""
    if not config.model.weights:
        return {}, {"model.weights": "none"}
    weights = read_weights(config.model.weights, "model.weights")
    model = nnx.eval_shape(lambda: Recognizer(BACKBONES[config.model.backbone], 1, rngs=nnx.Rngs(0)))
    values = translate(weights.state_dict, model, classifier=False, origin=weights.origin)
    return values, {"model.weights": weights.digest}


def _steps_per_epoch(run: Run, train: VideoSet) -> int:
    return math.ceil(len(train.videos) / run.config.train.batch_size)


def _start_or_resume(run: Run, sets: dict[str, VideoSet], folder: Workdir) -> None:
    saved_step = checkpoints.latest_step(folder.checkpoints)
    if saved_step:
        folder.check_settings(run.config)
        folder.check_inputs(run, sets)
        if run.config.train.epochs < (done := math.ceil(saved_step / _steps_per_epoch(run, sets["train"]))):
            raise SoarError(
                f"This run has done {done} epochs already. Raise config.train.epochs, or pass a new --workdir."
            )
    folder.write(run)
    if not saved_step:
        folder.start(sets)


def _record_unreadable(sets: dict[str, VideoSet], folder: Workdir) -> None:
    """Adds to what earlier attempts found, since the weights have gone without those videos too."""
    found = json.loads(folder.unreadable.read_text()) if folder.unreadable.exists() else {}
    for name, videos in sets.items():
        if reasons := found.get(name, {}) | videos.faults.by_id():
            found[name] = reasons
            print(f"{len(reasons)} unreadable video(s) of {name} were replaced by others; see {folder.unreadable}")
    if found:
        write_json(folder.unreadable, found)


def _train(
    run: Run, sets: dict[str, VideoSet], scenes: np.ndarray | None, pretrained: Pretrained, mesh: Mesh, folder: Workdir
) -> None:
    config, train = run.config, sets["train"]
    steps_per_epoch = _steps_per_epoch(run, train)
    first, last = checkpoints.latest_step(folder.checkpoints) or 0, config.train.epochs * steps_per_epoch
    if first:
        print(f"Resuming from step {first}")
    if first == last:
        return
    print(
        f"Training {config.method} ({config.model.backbone}) on {len(train.videos)} videos of {len(run.classes)} "
        f"classes, on {mesh.size} {jax.default_backend()} device(s) in {devices.compute_dtype(config)}"
    )
    for result in (folder.metrics, folder.report):  # they describe weights that are about to be replaced
        result.unlink(missing_ok=True)
    shape = architecture(config, len(run.classes), 0 if scenes is None else scenes.shape[1])
    learner = Learner(config, shape, steps_per_epoch, mesh)
    if first:
        state = checkpoints.restore_state(folder.checkpoints, first, learner.abstract_state())
    else:
        state = learner.initial_state(pretrained)
    with (
        contextlib.closing(_batches(run, sets, scenes, first)) as batches,
        checkpoints.CheckpointWriter(folder.checkpoints) as writer,
        TrainingLog(folder, first, last, config.train.batch_size) as log,
    ):
        run_steps(learner, state, batches, range(first + 1, last + 1), steps_per_epoch, writer, log)


def _batches(
    run: Run, sets: dict[str, VideoSet], scenes: np.ndarray | None, first: int
) -> Generator[Batch, None, None]:
    labels = np.array(class_numbers([video.label for video in sets["train"].videos], run.classes), np.int32)
    known = training_batches(sets["train"], run.config, first)
    outlying = training_batches(sets["outliers"], run.config, first, stream=1) if "outliers" in sets else None
    with contextlib.closing(known), contextlib.closing(outlying) if outlying else contextlib.nullcontext():
        for clips, rows in known:
            outliers = next(outlying)[0] if outlying else None
            yield Batch(clips, labels[rows], None if scenes is None else scenes[rows], outliers)
