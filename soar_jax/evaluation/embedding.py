"""The one backbone pass over each video, saved so that only what has changed is computed again."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from soar_jax.data.canvas import RawClip
from soar_jax.data.sampling import evaluation_views
from soar_jax.data.verification import VideoSet
from soar_jax.errors import SoarError
from soar_jax.evaluation.inference import Inference
from soar_jax.evaluation.outputs import Outputs
from soar_jax.models.recognizer import Soar
from soar_jax.storage import Arrays, cached_arrays, fingerprint
from soar_jax.training import checkpoints, devices
from soar_jax.training.methods import architecture
from soar_jax.training.preprocess import preprocess
from soar_jax.training.scenes import SceneNetwork, one_hot
from soar_jax.workdir import Run, Workdir

_RECIPE = 1  # raise it with any change to decoding or preprocessing, so that no saved output outlives it


def latest_step(folder: Workdir) -> int:
    if (step := checkpoints.latest_step(folder.checkpoints)) is None:
        raise SoarError(f"{folder.path} has no checkpoint yet. Let training finish an epoch.")
    return step


class Embedder:
    """Holds a run's newest checkpoint."""

    def __init__(self, run: Run, folder: Workdir, mesh: Mesh, scenes: SceneNetwork | None) -> None:
        self.step, self._config, self._folder, self._mesh, self._scenes = (
            latest_step(folder),
            run.config,
            folder,
            mesh,
            scenes,
        )
        self._shapes = nnx.eval_shape(lambda: Soar(architecture(run.config, len(run.classes)), rngs=nnx.Rngs(0)))
        self.recognizer = self.restore("recognizer")
        graph, variables = nnx.split(self.recognizer)
        clip, test, dtype = run.config.clip, run.config.test, devices.compute_dtype(run.config)

        def forward(variables: nnx.State, raw: RawClip) -> dict[str, jax.Array]:
            logits, features = nnx.merge(graph, variables)(preprocess(raw, clip.short_side).astype(dtype))
            # Half precision, because 30 views of the paper's videos would otherwise take 11 GB.
            return {"logits": logits, "view_features": features.clip(-65504, 65504).astype(jnp.float16)}

        self._infer = Inference(forward, variables, mesh, run.config.data.workers)
        weights = [hashlib.sha256(np.asarray(leaf).tobytes()).hexdigest() for leaf in jax.tree.leaves(variables)]
        self._setup = (_RECIPE, weights, clip.to_dict(), test.clips, test.crops, dtype.name)

    def restore(self, part: str) -> Any:
        """A part of the model, or None if it has none such."""
        like, sharding = getattr(self._shapes, part), devices.replicated(self._mesh)
        return (
            None
            if like is None
            else checkpoints.restore_part(self._folder.checkpoints, self.step, part, like, sharding)
        )

    def embed(self, name: str, identity: str, videos: Callable[[], VideoSet]) -> Arrays:
        """The arrays of outputs/NAME.npz. `videos` is called only if those saved are not for this `identity`."""
        folder = self._folder.outputs
        key = fingerprint(self._setup, identity)
        saved = cached_arrays(folder / f"{name}.npz", key, lambda: self._compute(name, videos()))
        if (network := self._scenes) and self._config.test.scene_bias:
            key = fingerprint(_RECIPE, network.identity, identity)
            scenes = cached_arrays(folder / "scenes" / f"{name}.npz", key, lambda: network.embed(videos(), name))
            saved["scene_features"] = scenes["features"][saved["rows"]]
        return saved

    def _compute(self, name: str, videos: VideoSet) -> Arrays:
        clip, test = self._config.clip, self._config.test
        choose = functools.partial(evaluation_views, clip=clip, clips=test.clips, crops=test.crops)
        outputs = self._infer(videos, choose, test.clips * test.crops, f"Evaluating {name}")
        rows = np.array([number for number in range(len(videos.videos)) if number not in videos.faults.reasons])
        if videos.faults.reasons:
            outputs = {output: values[rows] for output, values in outputs.items()}
        if not np.isfinite(outputs["logits"]).all():
            raise SoarError(f"The checkpoint gives logits for {name} that are not finite. Its training has diverged.")
        read = [videos.videos[row] for row in rows]
        fields = {
            f"{field}s": np.array([getattr(v, field) or "" for v in read])
            for field in ("id", "label", "group", "scene")
        }
        return (
            outputs
            | fields
            | {
                "rows": rows,
                "features": outputs["view_features"].mean(1, dtype=np.float32),
                "unreadable": np.array(list(videos.faults.by_id().items()), str).reshape(-1, 2),
            }
        )


def to_outputs(saved: dict[str, Arrays], given_scenes: bool) -> dict[str, Outputs]:
    """With `given_scenes`, and where all sources name theirs, a video's scene feature is its true scene, one-hot."""
    names = np.concatenate([arrays["scenes"] for arrays in saved.values()])
    fields = {field.name for field in dataclasses.fields(Outputs)}
    return {
        name: Outputs(
            **{key: values for key, values in arrays.items() if key in fields},
            **({"scene_features": one_hot(arrays["scenes"], names)} if given_scenes and (names != "").all() else {}),
        )
        for name, arrays in saved.items()
    }
