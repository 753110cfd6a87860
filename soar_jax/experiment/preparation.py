"""Reads and checks all that a run needs, before it writes anything or starts any long work."""

import copy
import dataclasses
import math

from flax import nnx
from ml_collections import ConfigDict

from soar_jax.config.settings import is_finetuning
from soar_jax.data.holdout import choose_held_out, divide
from soar_jax.data.overlap import Roster
from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment.choices import method_of, uses_scenes
from soar_jax.experiment.finetuning import check_baseline
from soar_jax.experiment.recordings import read_recordings
from soar_jax.experiment.scenes import SceneNetwork, given_scenes, scene_network
from soar_jax.experiment.sets import check_overlaps, list_videos, overlaps_of, verify_sets
from soar_jax.experiment.workdir import CALIBRATION_KEYS, Run, Workdir
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.variables import Variables
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import is_remote
from soar_jax.runtime.terminal import warn
from soar_jax.sources.classes import class_names
from soar_jax.sources.decisions import read_decisions
from soar_jax.sources.listing import check_classes
from soar_jax.training import checkpoints
from soar_jax.weights.reading import Weights, read_weights


@dataclasses.dataclass(frozen=True)
class Inputs:
    """All that a run starts from."""

    run: Run
    sources: dict[str, VideoSet]  # "train", whole, and the sets of outliers
    parts: dict[str, VideoSet]  # of it: "train", and perhaps "calibration" and "test"
    tested: dict[str, VideoSet]  # the other sources
    weights: dict[str, Weights]  # by their setting
    network: SceneNetwork | None

    @property
    def outliers(self) -> dict[str, VideoSet]:
        """Returns the sets of outliers, by name."""
        return {name: videos for name, videos in self.sources.items() if name != "train"}

    @property
    def steps_per_epoch(self) -> int:
        """Returns the steps of an epoch, which is rounded up to whole batches."""
        return math.ceil(len(self.parts["train"].videos) / self.run.config.train.batch_size)


def is_started(folder: Workdir) -> bool:
    """Tells whether the folder holds work that another experiment must not replace."""
    return folder.has_results() or (folder.record.exists() and bool(checkpoints.latest_step(folder.checkpoints)))


def read_inputs(config: ConfigDict, folder: Workdir) -> Inputs:
    """Lists and verifies the videos, and reads the weights. The config is valid, and its sources are absolute."""
    baseline = Workdir(config.finetune.baseline) if is_finetuning(config) and config.finetune.baseline else None
    requested = {key: config[key] for key in CALIBRATION_KEYS}
    if started := hosts.on_leader(lambda: is_started(folder)):
        folder.check_settings(config)
        config = copy.deepcopy(config)
        folder.keep_calibration(config)
    is_reviewable = not (method_of(config).trains_network or is_remote(folder.path))
    decisions = read_decisions(folder.decisions) if is_reviewable else []
    listed = list_videos(config, decisions=decisions)
    if not listed["train"].videos:
        raise SoarError(f"{folder.decisions} leaves no training videos. Remove some of its rows.")
    classes = class_names(listed["train"].videos)
    check_classes(listed, classes)
    read_recordings(config.data.recordings)
    weights = _read_weights(config, folder, baseline)
    digests = {key: each.digest for key, each in weights.items()}
    network = scene_network(config, folder, training=True)
    if network and uses_scenes(config):
        digests["scenes.weights"] = network.identity
    elif uses_scenes(config):
        given_scenes(listed["train"].videos)

    tested = verify_sets(listed, config, folder.examined())
    overlaps = overlaps_of({name: Roster.of(videos) for name, videos in tested.items()})
    check_overlaps(overlaps)
    for overlap in overlaps:
        warn("\n".join(f"Warning: {sentence}" for sentence in overlap.describe()))
    sources = {name: tested.pop(name) for name in list(tested) if name.startswith(("train", "outliers"))}
    digests |= {f"data.{name}": videos.listing for name, videos in sources.items()}
    passed_over = {name: list(videos.passed_over) for name, videos in sources.items()}
    if baseline:
        digests["finetune.baseline"] = check_baseline(baseline, folder, config, sources["train"])

    if not method_of(config).trains_network:  # all videos train, and the same command takes up a changed set
        fingerprints = {name: videos.fingerprint for name, videos in sources.items()}
        run = Run(config, classes, digests, {}, fingerprints, requested, passed_over, decisions)
        return Inputs(run, sources, {"train": sources["train"]}, tested, weights, network)
    earlier = folder.read() if started else baseline.read() if baseline else None
    held_out = earlier.held_out if earlier else choose_held_out(sources["train"], _shares(config))
    parts = divide(sources["train"], held_out)
    fingerprints = earlier.parts if earlier else {name: videos.fingerprint for name, videos in parts.items()}
    run = Run(config, classes, digests, held_out, fingerprints, requested, passed_over)
    return Inputs(run, sources, parts, tested, weights, network)


def pretrained_values(weights: dict[str, Weights], config: ConfigDict) -> Variables:
    """Translates config.model.weights, if it is set, into the values that training starts from."""
    if (given := weights.get("model.weights")) is None:
        return {}
    backbone = nnx.eval_shape(lambda: BACKBONES[config.model.backbone].build(rngs=nnx.Rngs(0)))
    values = backbone.import_weights(given.state_dict, given.origin)
    return {("recognizer", "backbone", *path): value for path, value in values.items()}


def _read_weights(config: ConfigDict, folder: Workdir, baseline: Workdir | None) -> dict[str, Weights]:
    """Reads those of the backbone and of the frozen encoders, and makes sure that they fit."""
    weights = {}
    if config.model.weights and not baseline and method_of(config).trains_network:
        weights["model.weights"] = read_weights(config.model.weights, "model.weights", folder.prepared_weights())
        pretrained_values(weights, config)
    for kind in method_of(config).encoders:
        if setting := kind.weights_setting:
            kept = baseline.weights if baseline and baseline.weights.exists() else folder.prepared_weights()
            weights[setting] = given = read_weights(config[setting], setting, kept)
            encoder = kind.sized_for(given.shapes, given.origin)
            if not kind.is_large:
                encoder.import_weights(given.state_dict, given.origin)
    return weights


def _shares(config: ConfigDict) -> dict[str, float]:
    """Videos are held out only for the jobs that have no source of their own."""
    shares = {"calibration": config.calibration.holdout, "test": config.calibration.holdout / 2}
    return {name: share for name, share in shares.items() if share and not config.data[name]}
