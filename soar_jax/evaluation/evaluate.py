"""Restores a run's newest checkpoint and measures it on known and unknown videos."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from soar_jax.config import override, validate
from soar_jax.data import inputs
from soar_jax.data.canvas import RawClip
from soar_jax.data.classes import class_numbers
from soar_jax.data.sampling import evaluation_views
from soar_jax.data.verification import VideoSet
from soar_jax.errors import SoarError, some_of
from soar_jax.evaluation.inference import Inference
from soar_jax.evaluation.metrics import detection_metrics
from soar_jax.evaluation.scores import decide
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.resnet import BACKBONES
from soar_jax.storage import Arrays, cached_arrays, fingerprint, write_json
from soar_jax.training import checkpoints, devices
from soar_jax.training.preprocess import preprocess
from soar_jax.workdir import EVALUATION_KEYS, Run, Workdir

_RECIPE = 1  # raise it with any change to decoding or preprocessing, so that no saved output outlives it


def evaluate(workdir: str | Path, overrides: dict[str, str] | None = None) -> dict[str, Any]:
    """Writes and returns metrics.json. `overrides` are spelt as on a command line, such as {"test.clips": "1"}."""
    folder = Workdir(workdir)
    run = folder.read()
    for key, text in (overrides or {}).items():
        override(run.config, key, text)
        if key not in EVALUATION_KEYS:
            raise SoarError(f"config.{key} was fixed by training. Evaluation can set {', '.join(EVALUATION_KEYS)}.")
    validate(run.config)
    if not run.config.data.test:
        raise SoarError("This run names no test videos. Pass --config.data.test=SOURCE.")
    _latest_step(folder)
    inputs.make_sources_absolute(run.config)
    listed = inputs.list_videos(run.config, ("test", "unknown"))
    class_numbers([video.label for video in listed["test"]], run.classes)
    return evaluate_sets(run, inputs.verify_sets(listed, run.config), devices.data_mesh(), folder)


def evaluate_sets(run: Run, sets: dict[str, VideoSet], mesh: Mesh, folder: Workdir) -> dict[str, Any]:
    step = _latest_step(folder)
    outputs = _outputs(run, sets, step, mesh, folder)
    decisions = {name: decide(saved["logits"], run.config) for name, saved in outputs.items()}
    known = decisions.pop("test")
    metrics = {
        "accuracy": float(np.mean(known.classes == class_numbers(outputs["test"]["labels"].tolist(), run.classes))),
        "score": known.score_name,
        "unknown": {
            name.removeprefix("unknown/"): {known.score_name: detection_metrics(known.scores, unknown.scores)}
            for name, unknown in decisions.items()
        },
        "step": step,
        "views": {"clips": run.config.test.clips, "crops": run.config.test.crops},
        "videos": {name: len(saved["ids"]) for name, saved in outputs.items()},
        "unreadable": {name: dict(saved["unreadable"].tolist()) for name, saved in outputs.items()},
    }
    write_json(folder.metrics, metrics)
    print(f"\n{_table(metrics)}\nSaved to {folder.metrics}")
    return metrics


def _latest_step(folder: Workdir) -> int:
    if (step := checkpoints.latest_step(folder.checkpoints)) is None:
        raise SoarError(f"{folder.path} has no checkpoint yet. Let training finish an epoch.")
    return step


def _outputs(run: Run, sets: dict[str, VideoSet], step: int, mesh: Mesh, folder: Workdir) -> dict[str, Arrays]:
    """Each set's logits [videos, views, C], saved so that only what has changed is computed again."""
    config, dtype = run.config, devices.compute_dtype(run.config)
    spec = BACKBONES[config.model.backbone]
    graph, shapes = nnx.split(nnx.eval_shape(lambda: Recognizer(spec, len(run.classes), rngs=nnx.Rngs(0))))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=devices.replicated(mesh)), shapes)
    variables = checkpoints.restore_recognizer(folder.checkpoints, step, shapes)
    weights = [hashlib.sha256(np.asarray(leaf).tobytes()).hexdigest() for leaf in jax.tree.leaves(variables)]

    def forward(variables: nnx.State, raw: RawClip) -> dict[str, jax.Array]:
        logits, _ = nnx.merge(graph, variables)(preprocess(raw, config.clip.short_side).astype(dtype))
        return {"logits": logits}

    infer = Inference(forward, variables, mesh, config.data.workers)
    choose = functools.partial(evaluation_views, clip=config.clip, clips=config.test.clips, crops=config.test.crops)

    def compute(name: str) -> Arrays:
        videos, faults = sets[name].videos, sets[name].faults
        logits = infer(sets[name], choose, config.test.clips * config.test.crops, f"Evaluating {name}")["logits"]
        read = [number for number in range(len(videos)) if number not in faults.reasons]
        return {
            "ids": np.array([videos[number].id for number in read]),
            "labels": np.array([videos[number].label or "" for number in read]),
            "logits": logits[read],
            "unreadable": np.array(list(faults.by_id().items()), str).reshape(-1, 2),
        }

    setup = (_RECIPE, weights, config.clip.to_dict(), config.test.to_dict(), dtype.name)
    return {
        name: cached_arrays(
            folder.outputs / f"{name}.npz", fingerprint(setup, videos.fingerprint), functools.partial(compute, name)
        )
        for name, videos in sets.items()
    }


def _table(metrics: dict[str, Any]) -> str:
    lines = [
        f"Accuracy {metrics['accuracy']:.1%} on {metrics['videos']['test']} known videos, at step {metrics['step']}"
    ]
    if metrics["unknown"]:
        width = max(len("Unknown set"), *map(len, metrics["unknown"]))
        lines.append(f"{'Unknown set':<{width}}  Videos   AUROC   FPR95  TPR@10    AUPR")
        for name, by_score in metrics["unknown"].items():
            figures = "".join(f"{value:8.1%}" for value in by_score[metrics["score"]].values())
            lines.append(f"{name:<{width}}{metrics['videos'][f'unknown/{name}']:8d}{figures}")
        lines.append(f"The score is {metrics['score']}, and unknown is the positive class.")
    for name, reasons in metrics["unreadable"].items():
        if reasons:
            lines.append(f"Not counted: {len(reasons)} unreadable video(s) of {name}: {some_of(list(reasons))}")
    return "\n".join(lines)
