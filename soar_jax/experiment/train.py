"""A whole run: check the inputs, start or resume, train, then evaluate the saved checkpoint."""

import contextlib
import copy
import json
import math
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from soar_jax.config.options import LoaderOptions, StepOptions
from soar_jax.config.settings import epochs, is_finetuning
from soar_jax.data.loader import known_batches, outlier_batches
from soar_jax.experiment.choices import architecture_of, check_config, check_mesh, method_of, uses_scenes
from soar_jax.experiment.evaluate import evaluate_sets
from soar_jax.experiment.finetuning import baseline_config, starting_values
from soar_jax.experiment.preparation import Inputs, is_started, pretrained_values, read_inputs
from soar_jax.experiment.scenes import given_scenes
from soar_jax.experiment.sets import make_sources_absolute
from soar_jax.experiment.training_videos import TrainingVideos
from soar_jax.experiment.updating import fit_or_update
from soar_jax.experiment.workdir import Workdir
from soar_jax.losses.scene import SceneBalance, balance_scenes
from soar_jax.runtime import devices, hosts
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import publishing
from soar_jax.runtime.storage import write_json
from soar_jax.runtime.terminal import say
from soar_jax.sources.classes import class_numbers
from soar_jax.training import checkpoints
from soar_jax.training.logs import TrainingLog
from soar_jax.training.loop import run_steps
from soar_jax.training.step import Batch, Learner, TrainState
from soar_jax.weights.reading import keep_weights


def train_and_evaluate(config: ConfigDict, workdir: str | Path) -> dict[str, Any] | None:
    """Trains, or resumes, in `workdir`. Returns the content of metrics.json, or None without test videos."""
    check_config(config)
    if not method_of(config).trains_network:
        return fit_or_update(*_checked(config, workdir))
    with trained(config, workdir) as (inputs, folder):
        known = TrainingVideos(inputs.run, folder, inputs.parts | inputs.outliers)
        return evaluate_sets(inputs.run, known, inputs.tested, inputs.network, folder, deploy=lambda *_: None)


@contextlib.contextmanager
def trained(config: ConfigDict, workdir: str | Path) -> Iterator[tuple[Inputs, Workdir]]:
    """Trains, or resumes, and then keeps other trainers out of `workdir` while the block runs."""
    config, folder = _checked(config, workdir)
    check_mesh(devices.data_mesh(), config)
    if is_finetuning(config) and not config.finetune.baseline:
        if not hosts.on_leader(lambda: checkpoints.latest_step(folder.checkpoints)):
            read_inputs(config, folder)  # so that faulty outliers are found before the baseline's long training
            train_and_evaluate(baseline_config(config), folder.baseline)
        config.finetune.baseline = str(folder.baseline)
    inputs = read_inputs(config, folder)
    with folder.claim():
        first = hosts.on_leader(lambda: _start_or_resume(inputs, folder))
        say(f"Work directory: {folder.path}")
        _train(inputs, first, folder)
        yield inputs, folder


def prepare(config: ConfigDict, workdir: str | Path) -> None:
    """Does all that comes before the first step and needs no trained weights, and keeps it in `workdir`."""
    config, folder = _checked(config, workdir)
    if not method_of(config).trains_network:
        read_inputs(config, folder)
        say("The inputs are sound. The method focus keeps nothing ahead: each host gets its encoder by itself.")
        return None
    if is_finetuning(config) and not config.finetune.baseline:
        read_inputs(config, folder)
        return prepare(baseline_config(config), folder.baseline)
    inputs = read_inputs(config, folder)
    with folder.claim():
        hosts.on_leader(lambda: _start_or_resume(inputs, folder))
        for weights in filter(None, (*inputs.weights.values(), inputs.network and inputs.network.weights)):
            hosts.on_leader(lambda weights=weights: keep_weights(weights, folder.weights))  # type: ignore[misc]
        _scene_labels(inputs, folder)
        if inputs.network and config.test.scene_bias:
            for name, videos in (inputs.parts | inputs.tested).items():
                identity = videos.fingerprint if name in inputs.tested else inputs.run.parts[name]
                if name != "calibration":
                    inputs.network.save_features(name, identity, lambda videos=videos: videos)  # type: ignore[misc]
    say(f"Prepared {folder.path}. Train there with the same config.")
    return None


def _checked(config: ConfigDict, workdir: str | Path) -> tuple[ConfigDict, Workdir]:
    config = copy.deepcopy(config)
    folder = Workdir(workdir)
    check_config(config)
    make_sources_absolute(config)
    if config.finetune.baseline:
        config.finetune.baseline = str(Workdir(config.finetune.baseline).path)
    hosts.check_shared(folder.path)
    return config, folder


def _start_or_resume(inputs: Inputs, folder: Workdir) -> int:
    """Returns the number of steps that are done."""
    run = inputs.run
    if is_started(folder):
        folder.check_settings(run.config)
        folder.check_inputs(run, inputs.sources)
    step = checkpoints.newest_sound_step(folder.checkpoints)
    if epochs(run.config) < (done := math.ceil(step / inputs.steps_per_epoch)):
        section = "finetune" if is_finetuning(run.config) else "train"
        raise SoarError(
            f"This run has done {done} epochs already. Raise config.{section}.epochs, or pass a new --workdir."
        )
    with publishing(folder.path) as draft:
        folder.write(run, draft)
        if not step:
            folder.start(inputs.sources, inputs.tested, draft)
    for kind in method_of(run.config).encoders:  # no checkpoint holds them, and their source may go
        if kind.weights_setting:
            keep_weights(inputs.weights[kind.weights_setting], folder.weights)
    return step


def _scene_labels(inputs: Inputs, folder: Workdir) -> np.ndarray | None:
    config = inputs.run.config
    train = inputs.parts["train"]
    if not uses_scenes(config):
        return None
    if inputs.network is None:
        return given_scenes(train.videos)
    baseline = Workdir(config.finetune.baseline) if is_finetuning(config) else None
    return inputs.network.labels(train, inputs.run.parts["train"], baseline)


def _train(inputs: Inputs, first: int, folder: Workdir) -> None:
    config = inputs.run.config
    classes = inputs.run.classes
    mesh = devices.data_mesh()
    last = epochs(config) * inputs.steps_per_epoch
    if first:
        say(f"Resuming from step {first}")
    if first == last:
        return
    scenes = _scene_labels(inputs, folder)
    say(
        f"{'Fine-tuning' if is_finetuning(config) else 'Training'} {config.method} ({config.model.backbone}) on "
        f"{len(inputs.parts['train'].videos)} videos of {len(classes)} classes, on {mesh.size} "
        f"{jax.default_backend()} device(s) in {devices.compute_dtype(config.model.precision)}"
    )
    shape = architecture_of(config, len(classes), 0 if scenes is None else scenes.shape[1])
    learner = Learner(shape, StepOptions.of(config), inputs.steps_per_epoch, mesh)
    with contextlib.ExitStack() as running:
        if hosts.is_leader():
            writer = running.enter_context(checkpoints.CheckpointWriter(folder.checkpoints))
            log = running.enter_context(
                TrainingLog(folder.path, first, last, config.train.batch_size, config.train.profile)
            )

        def save(step: int, state: TrainState) -> None:
            _record_unreadable(inputs, folder)
            if hosts.is_leader():
                log.upload()
                writer.save(step, state)

        batches = running.enter_context(contextlib.closing(_batches(inputs, scenes, first)))
        steps = range(first + 1, last + 1)
        seconds = 60 * config.train.checkpoint_minutes
        write = log.write if hosts.is_leader() else lambda *_: None
        state = _first_state(inputs, learner, first, folder)
        run_steps(learner, state, batches, steps, inputs.steps_per_epoch, seconds, save, write)
    hosts.gather(None)  # the last checkpoint is whole before any host reads it
    if folder.unreadable.exists():
        say(f"Unreadable training videos were replaced by others; see {folder.unreadable}")


def _first_state(inputs: Inputs, learner: Learner, step: int, folder: Workdir) -> TrainState:
    config = inputs.run.config
    if step:
        return learner.place(checkpoints.restore_state(folder.checkpoints, step, learner.abstract_state()))
    if is_finetuning(config):
        return learner.initial_state(config.seed, starting_values(Workdir(config.finetune.baseline)))
    return learner.initial_state(config.seed, pretrained_values(inputs.weights, config))


def _batches(inputs: Inputs, scenes: np.ndarray | None, first: int) -> Generator[Batch, None, None]:
    config = inputs.run.config
    train = inputs.parts["train"]
    outliers = list(inputs.outliers.values())
    labels = np.array(class_numbers([video.label for video in train.videos], inputs.run.classes), np.int32)
    is_balanced = config.adrecon.balanced or config.adascls.balanced
    balance = balance_scenes(labels, scenes) if scenes is not None and is_balanced else None
    options = LoaderOptions.of(config)
    known = known_batches(train, options, first)
    outlying = outlier_batches(outliers, options, first)
    with contextlib.closing(known), contextlib.closing(outlying):
        for clips, rows in known:
            yield Batch(
                clips,
                labels[rows],
                scenes=None if scenes is None else scenes[rows],
                outliers=next(outlying) if outliers else None,
                scene_balance=balance and SceneBalance(balance.weights[rows], balance.offsets[rows]),
            )


def _record_unreadable(inputs: Inputs, folder: Workdir) -> None:
    """Adds to what earlier attempts found, since the weights have gone without those videos too."""
    sets = {"train": inputs.parts["train"]} | inputs.outliers
    for videos in sets.values():
        videos.faults.share()
    found = {name: reasons for name, videos in sets.items() if (reasons := videos.faults.by_id())}
    if found and hosts.is_leader():
        earlier = json.loads(folder.unreadable.read_text()) if folder.unreadable.exists() else {}
        write_json(folder.unreadable, earlier | {name: earlier.get(name, {}) | found[name] for name in found})
