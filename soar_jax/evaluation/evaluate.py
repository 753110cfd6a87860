"""Restores a run's newest checkpoint, measures it, and writes metrics.json and report.html."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from soar_jax.config import override
from soar_jax.data import inputs
from soar_jax.data.classes import class_numbers
from soar_jax.data.presets import PRESETS
from soar_jax.data.sources import named_sources
from soar_jax.data.verification import VideoSet
from soar_jax.errors import SoarError
from soar_jax.evaluation.analysis import Subset, analyse
from soar_jax.evaluation.embedding import Embedder, latest_step, to_outputs
from soar_jax.evaluation.outputs import Outputs
from soar_jax.evaluation.scores import SCORES, Reference
from soar_jax.extension import extended
from soar_jax.report.page import write_report
from soar_jax.report.terminal import summary
from soar_jax.storage import fingerprint, save_arrays, write_json
from soar_jax.training import devices
from soar_jax.training.methods import method_of
from soar_jax.training.scenes import SceneNetwork, scene_network
from soar_jax.training.validation import validate
from soar_jax.workdir import EVALUATION_KEYS, METRICS_FORMAT, Run, Workdir


def evaluate(workdir: str | Path, overrides: dict[str, str] | None = None) -> dict[str, Any]:
    """Writes and returns metrics.json. `overrides` are spelt as on a command line, such as {"test.clips": "1"}."""
    folder, mesh = Workdir(workdir), devices.data_mesh()
    run = folder.read()
    run.config.extension = ""  # code runs only when it is asked for, since the run may be someone else's
    for key, text in (overrides or {}).items():
        override(run.config, key, text)
        if key not in EVALUATION_KEYS:
            raise SoarError(f"config.{key} was fixed by training. Evaluation can set {', '.join(EVALUATION_KEYS)}.")
    validate(run.config)
    if not run.config.data.test:
        raise SoarError("This run names no test videos. Pass --config.data.test=SOURCE.")
    latest_step(folder)
    inputs.make_sources_absolute(run.config)
    listed = inputs.list_videos(run.config, ("test", "shifted", "unknown"))
    inputs.check_classes(listed, run.classes)
    scenes = scene_network(run.config, mesh, training=False)

    @functools.cache
    def train() -> VideoSet:
        try:
            videos = inputs.verify_sets(inputs.list_videos(run.config, ["train"]), run.config)["train"]
            folder.check_videos("train", videos)
        except SoarError as error:
            raise SoarError(
                f"Scores are fitted on the training videos. Name them with --config.data.train=SOURCE.\n{error}"
            ) from error
        return videos

    return evaluate_sets(run, train, inputs.verify_sets(listed, run.config), scenes, mesh, folder)


def evaluate_sets(
    run: Run,
    train: Callable[[], VideoSet],
    sets: dict[str, VideoSet],
    scenes: SceneNetwork | None,
    mesh: Mesh,
    folder: Workdir,
) -> dict[str, Any]:
    """The training videos are needed only until their outputs are saved."""
    config, method, embedder = run.config, method_of(run.config), Embedder(run, folder, mesh, scenes)
    saved = {"train": embedder.embed("train", run.inputs["data.train"], train)}
    for name, videos in sets.items():
        saved[name] = embedder.embed(name, videos.fingerprint, functools.partial(sets.__getitem__, name))
    outputs = to_outputs(saved, given_scenes=config.test.scene_bias and config.scenes.source == "given")

    head = {
        ".".join(map(str, path)): np.asarray(v[...])
        for path, v in nnx.to_flat_state(nnx.state(embedder.recognizer.head))
    }
    labels = np.array(class_numbers(outputs["train"].labels.tolist(), run.classes))
    evidence = config.model.evidence if method.evidential else None
    reference = Reference(outputs["train"], labels, head, evidence, config.model.dropout)
    makers, subsets = extended(SCORES, "SCORES", config), _without_overlap(config.data.unknown, outputs)
    analysis = analyse(outputs, reference, run.classes, makers, method.score, subsets)

    metrics = analysis.metrics | {
        "format": METRICS_FORMAT,
        "step": embedder.step,
        "views": {"clips": config.test.clips, "crops": config.test.crops},
        "videos": {name: len(videos.ids) for name, videos in outputs.items()}
        | {f"unknown/{name}": len(outputs[subset.parent].ids[subset.rows]) for name, subset in subsets.items()},
        "unreadable": {name: dict(arrays["unreadable"].tolist()) for name, arrays in saved.items()},
        "listings": {
            name: fingerprint(videos.ids.tolist(), videos.labels.tolist()) for name, videos in outputs.items()
        },
    }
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
