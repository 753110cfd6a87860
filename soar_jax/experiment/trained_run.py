"""The one backbone pass over each video, saved so that only what has changed is computed again."""

import functools
from collections.abc import Callable

import numpy as np
from flax import nnx

from soar_jax.data.video_sets import VideoSet
from soar_jax.data.views import evaluation_views
from soar_jax.experiment.scenes import one_hot
from soar_jax.experiment.set_pass import run_pass
from soar_jax.experiment.training_videos import TrainingVideosError
from soar_jax.experiment.workdir import Run, Workdir
from soar_jax.inference.compiled import CompiledNetwork, recognition
from soar_jax.models.backbones.resnet_weights import assign
from soar_jax.models.recognizer import Soar
from soar_jax.runtime import devices, hosts
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import Arrays, fingerprint, is_saved, read_arrays, save_arrays
from soar_jax.scoring.anchored import Fusion
from soar_jax.scoring.judge import logits_of
from soar_jax.scoring.outputs import Outputs
from soar_jax.training import checkpoints
from soar_jax.training.methods import architecture

_RECIPE = 2  # raise it with any change to decoding or preprocessing, so that no saved output outlives it


class Embedder:
    """Holds the recogniser and the decoder of a run's newest checkpoint."""

    def __init__(self, run: Run, folder: Workdir) -> None:
        step = hosts.on_leader(lambda: checkpoints.latest_step(folder.checkpoints))
        if step is None:
            raise SoarError(f"{folder.path} has no checkpoint, which this needs. Run the training command.")
        self.step, self._config, self._folder = step, run.config, folder
        model = nnx.eval_shape(lambda: Soar(architecture(run.config, len(run.classes)), rngs=nnx.Rngs(0)))
        try:
            assign(model, checkpoints.read(folder.checkpoints, step, "recognizer", *["decoder"] * bool(model.decoder)))
        except checkpoints.DamagedCheckpointError as error:
            raise SoarError(f"{error} The training command carries on from the one before.") from error
        self.recognizer, self.decoder = model.recognizer, model.decoder
        self.digest = checkpoints.digests(folder.checkpoints, step)["recognizer"]
        clip, test, dtype = run.config.clip, run.config.test, devices.compute_dtype(run.config)
        self._setup = (self.digest, clip.to_dict(), test.clips, test.crops, dtype.name)

    def save_outputs(self, name: str, identity: str, videos: Callable[[], VideoSet]) -> None:
        """Makes outputs/NAME.npz. `videos` is called only if the one there is not for this `identity`."""
        path, key = self._folder.outputs / f"{name}.npz", fingerprint((_RECIPE, *self._setup), identity)
        if hosts.on_leader(lambda: is_saved(path, key)):
            return
        try:
            config, found = self._config, videos()
        except TrainingVideosError:
            # The first recipe differs only for videos with an uneven clock, and a run must outlive its videos.
            if hosts.on_leader(lambda: is_saved(path, fingerprint((1, *self._setup), identity))):
                return
            raise
        choose = functools.partial(evaluation_views, clip=config.clip, clips=config.test.clips, crops=config.test.crops)

        def finish(rows: np.ndarray, outputs: Arrays) -> None:
            if not np.isfinite(outputs["logits"]).all():
                raise SoarError(
                    f"The checkpoint gives logits for {name} that are not finite. Its training has diverged."
                )
            for field in ("id", "label", "group", "scene"):
                outputs[f"{field}s"] = np.array([getattr(found.videos[row], field) or "" for row in rows])
            outputs["features"] = outputs["view_features"].mean(1, dtype=np.float32)
            outputs["unreadable"] = np.array(list(found.faults.by_id().items()), str).reshape(-1, 2)
            save_arrays(path, outputs | {"rows": rows}, key)

        scratch, pieces = self._folder.outputs / "pieces" / name, fingerprint(key, found.fingerprint)
        run_pass(self._network, found, choose, scratch, pieces, config.data.workers, f"Evaluating {name}", finish)

    def read_outputs(self, name: str) -> Arrays:
        return read_arrays(self._folder.outputs / f"{name}.npz")

    @functools.cached_property
    def _network(self) -> CompiledNetwork:
        return recognition(self.recognizer, self._config, devices.data_mesh())


def to_outputs(saved: dict[str, Arrays], fusion: Fusion | None, given_scenes: bool = False) -> dict[str, Outputs]:
    """Makes each set's outputs. With `given_scenes`, a video's scene feature is its true scene, where a set has all."""
    scenes, outputs = np.concatenate([arrays["scenes"] for arrays in saved.values()]), {}
    for name, arrays in saved.items():
        outputs[name] = Outputs(
            ids=arrays["ids"],
            labels=arrays["labels"],
            groups=arrays["groups"],
            logits=logits_of(arrays, fusion),
            view_features=arrays["view_features"],
            features=arrays["features"],
            scene_features=one_hot(arrays["scenes"], scenes) if given_scenes and all(arrays["scenes"]) else None,
        )
    return outputs
