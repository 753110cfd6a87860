"""A whole run: check the inputs, start or resume, train, then evaluate the saved checkpoint."""

import contextlib
import copy
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from ml_collections import ConfigDict

from soar_jax.config import uses_scenes, validate
from soar_jax.data import inputs
from soar_jax.data.loader import training_batches
from soar_jax.errors import SoarError
from soar_jax.evaluation.evaluate import evaluate_sets
from soar_jax.models.pretrained import VariablePath, translate
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.resnet import BACKBONES
from soar_jax.training import checkpoints, devices
from soar_jax.training.logs import TrainingLog
from soar_jax.training.loop import run_steps
from soar_jax.training.scenes import estimate_scenes, given_scenes, load_scene_network
from soar_jax.training.step import Batch, Learner, architecture
from soar_jax.weights import read_weights
from soar_jax.workdir import Run, Workdir

Pretrained = dict[VariablePath, np.ndarray]


def train_and_evaluate(config: ConfigDict, workdir: str | Path) -> dict[str, Any] | None:
    """Trains, or resumes, in `workdir`. Returns the content of metrics.json, or None without test videos."""
    config, folder, mesh = copy.deepcopy(config), Workdir(workdir), devices.data_mesh()
    validate(config)
    devices.check_mesh(mesh, config)
    inputs.make_sources_absolute(config)
    resuming = folder.record.exists() and checkpoints.latest_step(folder.checkpoints) is not None
    if resuming:
        folder.check_resumes(config, {})

    listed = inputs.list_videos(config, ("train", "test", "unknown"))
    classes = inputs.class_names(listed["train"])
    inputs.class_numbers(listed.get("test", []), classes)
    pretrained, digests = _pretrained(config)
    network = None
    if uses_scenes(config) and config.scenes.source != "given":
        network = load_scene_network(config.scenes)
        digests["scenes.weights"] = network.digest
    sets = {name: inputs.verify(name, videos, inputs.worker_count(config)) for name, videos in listed.items()}
    train = sets.pop("train")
    run = Run(config, classes, digests | {"data.train": train.fingerprint})
    scenes = given_scenes(train) if uses_scenes(config) and network is None else None

    with folder.claim():
        if (saved_step := checkpoints.latest_step(folder.checkpoints)) is not None:
            folder.check_resumes(config, run.inputs)
            _check_length(run, train, saved_step)
        folder.write(run)
        print(f"Work directory: {folder.path}")
        if network is not None:
            scenes = estimate_scenes(train, network, config, mesh, folder)["labels"]
        _train(run, train, scenes, pretrained, mesh, folder)
        if not sets:
            print("Nothing to evaluate: config.data.test is not set.")
            return None
        return evaluate_sets(run, sets, mesh, folder)


def _pretrained(config: ConfigDict) -> tuple[Pretrained, dict[str, str]]:
    """The backbone's starting values, and their digest by config key."""
    if not config.model.weights:
        return {}, {"model.weights": "none"}
    weights = read_weights(config.model.weights, "model.weights")
    model = nnx.eval_shape(lambda: Recognizer(BACKBONES[config.model.backbone], 1, rngs=nnx.Rngs(0)))
    values = translate(weights.state_dict, model, classifier=False, origin=weights.origin)
    return values, {"model.weights": weights.digest}


def _steps_per_epoch(run: Run, train: inputs.VideoSet) -> int:
    return math.ceil(len(train.videos) / run.config.train.batch_size)


def _check_length(run: Run, train: inputs.VideoSet, saved_step: int) -> None:
    if run.config.train.epochs < (done := math.ceil(saved_step / _steps_per_epoch(run, train))):
        raise SoarError(f"This run has done {done} epochs already. Raise config.train.epochs, or pass a new --workdir.")


def _train(
    run: Run, train: inputs.VideoSet, scenes: np.ndarray | None, pretrained: Pretrained, mesh: Mesh, folder: Workdir
) -> None:
    config, steps_per_epoch = run.config, _steps_per_epoch(run, train)
    first, last = checkpoints.latest_step(folder.checkpoints) or 0, config.train.epochs * steps_per_epoch
    if first:
        print(f"Resuming from step {first}")
    if first == last:
        return
    print(
        f"Training {config.method} ({config.model.backbone}) on {len(train.videos)} videos of {len(run.classes)} "
        f"classes, on {mesh.size} {jax.default_backend()} device(s) in {devices.compute_dtype(config)}"
    )
    folder.metrics.unlink(missing_ok=True)  # it describes weights that are about to be replaced
    shape = architecture(config, len(run.classes), 0 if scenes is None else scenes.shape[1])
    learner = Learner(config, shape, steps_per_epoch, mesh)
    if first:
        state = checkpoints.restore_state(folder.checkpoints, first, learner.abstract_state())
    else:
        state = learner.initial_state(pretrained)
    labels = np.array(inputs.class_numbers(train.videos, run.classes), np.int32)
    with (
        contextlib.closing(training_batches(train.videos, config, first)) as examples,
        checkpoints.CheckpointWriter(folder.checkpoints) as writer,
        TrainingLog(folder, first, last, config.train.batch_size) as log,
    ):
        batches = (Batch(clips, labels[rows], None if scenes is None else scenes[rows]) for clips, rows in examples)
        run_steps(learner, state, batches, range(first + 1, last + 1), steps_per_epoch, writer, log)
