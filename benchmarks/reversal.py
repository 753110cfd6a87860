"""What a gradient reversal of 1 does under AdamW and under the paper's SGD, in our training step and in PyTorch.

python benchmarks/reversal.py DATA [--seeds N]

DATA holds the class folders of train, test and unknown. The network is that of custom:small, on smaller clips. PyTorch
repeats the first seed of SOAR from the same weights and on the same batches.
"""

import argparse
import contextlib
import functools
import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from flax import nnx
from ml_collections import ConfigDict
from tabulate import tabulate
from torch_networks import Model

from soar_jax import detection_metrics
from soar_jax.config import load_config, overridden
from soar_jax.config.options import LoaderOptions, StepOptions
from soar_jax.data.canvas import cut_views
from soar_jax.data.loader import known_batches
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import RawClip, stack
from soar_jax.data.views import EvaluationViewer
from soar_jax.experiment.choices import architecture_of
from soar_jax.experiment.preparation import pretrained_values, read_inputs
from soar_jax.experiment.workdir import Workdir
from soar_jax.losses.evidential import dirichlet, uncertainty
from soar_jax.models.pixels import IMAGENET
from soar_jax.runtime.devices import data_mesh
from soar_jax.runtime.memory import restart_with_tuned_allocator
from soar_jax.sources.classes import class_numbers
from soar_jax.training.networks import Architecture, TrainedNetworks
from soar_jax.training.optimizer import learning_rate
from soar_jax.training.step import Batch, Learner, TrainState

_EPOCHS, _STEPS_PER_EPOCH, _SIZE = 5, 30, 64
_SHARED = {"method": "soar", "clip.frames": 2, "clip.short_side": _SIZE, "clip.size": _SIZE, "test.clips": 1}
_SHARED |= {"train.epochs": _EPOCHS, "calibration.holdout": 0}
_PAPER = load_config("soar")
_SHARED |= {f"{part}.{key}": value for part in ("adrecon", "adascls") for key, value in _PAPER[part].items()}
_SGD = {f"train.{key}": value for key, value in _PAPER.train.items() if key not in ("epochs", "batch_size")}
_ROWS: dict[str, dict[str, Any]] = {
    "AdamW, EDL": {"method": "edl"},
    "AdamW, SOAR": {},
    "The paper's SGD, EDL": _SGD | {"method": "edl"},
    "The paper's SGD, SOAR": _SGD,
}


def configured(data: Path, settings: dict[str, Any]) -> ConfigDict:
    sources = {f"data.{part}": data.absolute() / part for part in ("train", "test", "unknown")}
    spelt = {key: str(value) for key, value in (_SHARED | settings | sources).items()}
    return overridden(load_config("custom:small"), spelt)


@jax.jit
def network_input(clips: RawClip) -> jax.Array:
    return IMAGENET.normalise(rgb_clips(clips, _SIZE))


def train_ours(shape: Architecture, learner: Learner, state: TrainState, batches: list[Batch], tested: RawClip) -> Any:
    """Returns the logits of the `tested` clips."""
    for batch in batches:
        state, _ = jax.block_until_ready(learner.step(state, learner.shard(batch)))
    graph = nnx.graphdef(nnx.eval_shape(lambda: TrainedNetworks(shape, rngs=nnx.Rngs(0))))
    return _logits(nnx.merge(graph, state.params, state.rest).recognizer, network_input(tested))


@nnx.jit
def _logits(recognizer: Any, clips: jax.Array) -> jax.Array:
    return recognizer(clips)[0]


def train_theirs(config: ConfigDict, state: TrainState, batches: list[Batch], tested: RawClip) -> Any:
    """Does the same in PyTorch."""

    def tensor(clips: RawClip) -> torch.Tensor:
        return torch.tensor(np.array(network_input(clips))).movedim(-1, 1)

    def drop_pooled(head: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        return torch.dropout(inputs[0], config.model.dropout, head.training and inputs[0].ndim == 2)

    torch.manual_seed(0)
    variables = [*nnx.to_flat_state(state.params), *nnx.to_flat_state(state.rest)]
    model = Model(config.model.backbone, {".".join(map(str, path)): np.array(x[...]) for path, x in variables})
    model.recognizer.head.register_forward_pre_hook(drop_pooled)
    backbone: Any = model.recognizer.backbone
    for frozen in (backbone.stem, *backbone.stages[: config.model.frozen_stages]):
        frozen.eval().requires_grad_(False)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    sgd = functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True)
    make_optimizer: Any = sgd if config.train.optimizer == "sgd" else torch.optim.AdamW
    optimizer = make_optimizer(trained, weight_decay=config.train.weight_decay, fused=True)
    schedule = learning_rate(StepOptions.of(config).optimizer, _STEPS_PER_EPOCH)
    for step, batch in enumerate(batches):
        optimizer.zero_grad()
        model(tensor(batch.clips), torch.tensor(batch.labels).long(), torch.tensor(batch.scenes)).backward()
        torch.nn.utils.clip_grad_norm_(trained, config.train.clip_norm)
        optimizer.param_groups[0]["lr"] = float(schedule(step))
        optimizer.step()
    with torch.no_grad():
        return model.recognizer.eval()(tensor(tested)).numpy()


def main(data: Path, seeds: int, folder: Workdir) -> None:
    inputs = read_inputs(base := configured(data, {}), folder)
    train, classes = inputs.parts["train"], inputs.run.classes
    test, unknown = inputs.tested["test"].videos, inputs.tested["unknown/unknown"].videos
    labels, truth = (
        np.array(class_numbers([video.label for video in each], classes), np.int32) for each in (train.videos, test)
    )
    assert inputs.network
    scenes = inputs.network.labels(train, inputs.run.parts["train"])
    viewer = EvaluationViewer.of(base)
    tested = stack([cut_views(footage := video.media.open(), viewer.views(footage))[0] for video in [*test, *unknown]])
    pretrained = pretrained_values(inputs.weights, base)

    @functools.cache
    def batches(seed: int) -> list[Batch]:
        with contextlib.closing(known_batches(train, LoaderOptions.of(configured(data, {"seed": seed})))) as endless:
            drawn = itertools.islice(endless, _EPOCHS * _STEPS_PER_EPOCH)
            return [Batch(clips, labels[rows], scenes[rows]) for clips, rows in drawn]

    def quality(logits: Any) -> np.ndarray:
        doubt = np.asarray(uncertainty(dirichlet(logits)))
        known, strange = doubt[: len(test)], doubt[len(test) :]
        accuracy = np.mean(logits[: len(test)].argmax(1) == truth)
        return 100 * np.array([accuracy, detection_metrics(known, strange)["auroc"], known.mean()])

    table = []
    for title, settings in _ROWS.items():
        config = configured(data, settings)
        shape = architecture_of(config, len(classes), scenes.shape[1])
        learner = Learner(shape, StepOptions.of(config), _STEPS_PER_EPOCH, data_mesh())
        start = functools.partial(learner.initial_state, pretrained=pretrained)
        ours = np.array([quality(train_ours(shape, learner, start(n), batches(n), tested)) for n in range(seeds)])
        line = [title, *map("{:.1f} ± {:.1f}".format, ours.mean(0), ours.std(0, ddof=seeds > 1))]
        line.append(" ".join(f"{auroc:.1f}" for auroc in ours[:, 1]))
        if config.method == "soar":
            theirs = quality(train_theirs(config, start(0), batches(0), tested))
            line.append(f"{theirs[1]:.1f}")
        print(*line, sep=", ", file=sys.stderr)
        table.append(line)
    headings = ["", "Accuracy", "AUROC", "Uncertainty of known videos", "AUROC by seed", "The first in PyTorch"]
    print(tabulate(table, headings, "github"))


if __name__ == "__main__":
    restart_with_tuned_allocator()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.data, options.seeds, Workdir(scratch))
