"""Checks an accelerator's values against the CPU's, for every backbone and encoder, on random weights and clips.

Each network runs in three processes: on the CPU, and on the accelerator in float32 and in bfloat16.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from timing import CLASSES, SCENES, Case, Result, read_case

_TRAINED = {"i3d_r50": 16, "r3d_50": 8, "tsm_r50": 8, "slowfast_r50": 16, "tpn_r50": 8, "resnet18": 8}  # with frames
_CASES = [Case("train", name, "soar", clips=4, frames=frames, size=64) for name, frames in _TRAINED.items()]
_CASES += [Case("encoder", name, clips=4, frames=8, size=64) for name in ("vjepa2", "dinov2")]
# Of the relative error. Through fifty layers of random weights, rounding flips many a ReLU, and so moves the update.
_TOLERANCE = {
    "float32": {"features": 1e-3, "loss": 1e-3, "update": 0.1},
    "bfloat16": {"features": 0.05, "loss": 0.05, "update": np.inf},
}


def check_parity() -> list[Result]:
    """Returns a row for each network and precision, with the relative errors and whether they `agree`."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        started = {
            (case.backbone, setting): pool.submit(_values_of, dataclasses.replace(case, setting=setting, folder=folder))
            for setting in (*_TOLERANCE, "cpu")
            for case in _CASES
        }
        values = {key: future.result() for key, future in started.items()}
    rows = []
    for name, precision in ((case.backbone, precision) for case in _CASES for precision in _TOLERANCE):
        errors = {
            kind: float(np.linalg.norm(values[name, precision][kind] - expected) / np.linalg.norm(expected))
            for kind, expected in values[name, "cpu"].items()
        }
        agree = all(error <= _TOLERANCE[precision][kind] for kind, error in errors.items())
        rows.append({"network": name, "precision": precision, "errors": errors, "agree": agree})
    return rows


def _values_of(case: Case) -> dict[str, np.ndarray]:
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | ({"JAX_PLATFORMS": "cpu"} if case.setting == "cpu" else {})
    command = [sys.executable, __file__, json.dumps(dataclasses.asdict(case))]
    if subprocess.run(command, env=os.environ | settings, check=False).returncode:
        raise SystemExit(f"{case.backbone} failed in the setting {case.setting}; its error is above.")
    return dict(np.load(_file_of(case)))


def _file_of(case: Case) -> Path:
    return Path(case.folder, f"{case.backbone}-{case.setting}.npz")


def _compute(case: Case) -> dict[str, Any]:
    """A trained network gives its features, and the loss and update of a SOAR step. An encoder gives its features."""
    import jax
    import jax_contender as ours  # it puts the package on the path
    from flax import nnx

    from soar_jax.config.options import LossOptions, ModelOptions, StepOptions
    from soar_jax.data.preprocess import rgb_clips
    from soar_jax.inference.compiled import CompiledEncoder
    from soar_jax.models.backbones import BACKBONES
    from soar_jax.models.encoders.anchor import Anchor
    from soar_jax.models.encoders.recognizers import RecognizerEncoder
    from soar_jax.models.recognizer import Recognizer
    from soar_jax.models.variables import assign
    from soar_jax.runtime.devices import compute_dtype
    from soar_jax.training.methods import METHODS
    from soar_jax.training.networks import Architecture, TrainedNetworks
    from soar_jax.training.step import Learner

    settings = ours.make_settings(case)
    batch = ours.random_batch(case)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))

    def make_encoder() -> Any:
        if case.backbone == "dinov2":
            return Anchor()
        return RecognizerEncoder(Recognizer(BACKBONES[case.backbone], CLASSES, rngs=nnx.Rngs(0)))

    encoder = nnx.eval_shape(make_encoder)
    assign(encoder, ours.random_weights(encoder))
    feed: Any = SimpleNamespace(count=1, to_input=lambda clips: rgb_clips(clips, case.size))
    features = CompiledEncoder(encoder, feed, compute_dtype(settings["model.precision"]), mesh)(batch.clips)
    values = {"features": np.asarray(features[encoder.halved[0]], np.float32)}
    if case.task == "train":
        shape = Architecture(METHODS[case.method], ModelOptions.of(settings), LossOptions.of(settings), CLASSES, SCENES)
        learner = Learner(shape, StepOptions.of(settings), 100, mesh)
        weights = ours.random_weights(nnx.eval_shape(lambda: TrainedNetworks(shape, rngs=nnx.Rngs(0))))
        state, metrics = learner.step(learner.initial_state(0, weights), learner.shard(batch))
        changes = [np.asarray(variable[...]) - weights[path] for path, variable in nnx.to_flat_state(state.params)]
        values |= {"loss": np.asarray(metrics["loss"]), "update": np.concatenate(changes, axis=None)}
    return values


if __name__ == "__main__":
    case = read_case()
    np.savez(_file_of(case), **_compute(case))
