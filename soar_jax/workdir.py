"""The folder that holds one run, and the record that ties it to its config and data."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np
from ml_collections import ConfigDict

from soar_jax.config import differences, flatten, from_flat
from soar_jax.data.verification import VideoSet, location
from soar_jax.errors import SoarError, some_of
from soar_jax.storage import check_format, save_arrays, write_json

FORMAT = 1  # of run.json and of the checkpoints beside it
METRICS_FORMAT = 1  # of metrics.json and curves.json

# What evaluation may change, because the weights do not depend on it. Videos are compared by content, not by path.
EVALUATION_KEYS = (
    *("data.train", "data.test", "data.shifted", "data.unknown", "data.tolerance", "data.workers"),
    *("extension", "model.precision", "scenes.weights", "test.clips", "test.crops", "test.scene_bias"),
)
_RESUMABLE_KEYS = (*EVALUATION_KEYS, "data.outliers", "model.weights", "train.epochs")


@dataclasses.dataclass(frozen=True)
class Run:
    config: ConfigDict
    classes: list[str]
    inputs: dict[str, str]  # fingerprints of what the config's paths led to, by config key


class Workdir:
    def __init__(self, path: str | Path) -> None:
        if "://" in str(path):
            raise SoarError(f"The work directory {path} is not a local path. Use a folder on a mounted disk.")
        self.path = Path(path).expanduser().absolute()
        self.record = self.path / "run.json"
        self.checkpoints = self.path / "checkpoints"
        self.scenes = self.path / "scenes.npz"
        self.digests = self.path / "digests.npz"
        self.unreadable = self.path / "unreadable.json"
        self.log = self.path / "log.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.outputs = self.path / "outputs"
        self.metrics = self.path / "metrics.json"
        self.curves = self.path / "curves.json"
        self.scores = self.path / "scores"
        self.report = self.path / "report.html"

    def read(self) -> Run:
        if not self.record.is_file():
            raise SoarError(f"{self.path} has no run.json. Pass the --workdir that training printed.")
        try:
            record = json.loads(self.record.read_text())
            check_format(self.record, record["format"], FORMAT)
            return Run(from_flat(record["config"]), record["classes"], record["inputs"])
        except (ValueError, KeyError, TypeError) as error:
            raise SoarError(f"{self.record} is damaged ({error}). Restore it, or train in a new --workdir.") from error

    def write(self, run: Run) -> None:
        record = {"format": FORMAT, "config": flatten(run.config), "classes": run.classes, "inputs": run.inputs}
        write_json(self.record, record)

    def check_settings(self, config: ConfigDict) -> None:
        """Refuses to carry on the run that is here with other settings."""
        self._refuse(differences(self.read().config, config, ignored=_RESUMABLE_KEYS))

    def check_inputs(self, run: Run, sets: dict[str, VideoSet]) -> None:
        """Refuses to carry it on with other weights or videos. A video may have become unreadable, or been mended."""
        started = self.read().inputs
        keys = sorted({*started, *run.inputs})
        self._refuse([f"config.{key} has changed" for key in keys if started.get(key) != run.inputs.get(key)])
        for name, videos in sets.items():
            self.check_videos(name, videos)

    def check_videos(self, name: str, videos: VideoSet) -> None:
        self._refuse([f"config.data.{name} has changed"] * (self.read().inputs[f"data.{name}"] != videos.listing))
        with np.load(self.digests) as saved:
            differs = (saved[name] != videos.digests) & (saved[name] != 0) & (videos.digests != 0)
        self._refuse([f"{location(videos.videos[n])} has changed" for n in np.flatnonzero(differs)])

    def start(self, sets: dict[str, VideoSet]) -> None:
        """Notes the videos that a new run trains on, and drops what an earlier attempt left."""
        # These are keyed by the list of training videos alone, on the promise that resuming checks their content.
        for leftover in (self.scenes, self.unreadable, *self.outputs.glob("**/train.npz")):
            leftover.unlink(missing_ok=True)
        save_arrays(self.digests, {name: videos.digests for name, videos in sets.items()})

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps other trainers out. The system frees the claim of a process that dies."""
        if not self.record.exists() and (taken := [p for p in self._products() if p.exists()]):
            raise SoarError(f"{taken[0]} exists, but is not from a run of ours. Pass a new --workdir.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            claim = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise SoarError(f"Another process is training in {self.path}. Stop it, or pass a new --workdir.") from None
        with claim:
            yield

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            listing = some_of(changes, "\n  ", limit=10)
            raise SoarError(
                f"{self.path} holds another run:\n  {listing}\nUndo that to resume, or pass a new --workdir."
            )

    def _products(self) -> tuple[Path, ...]:
        return tuple(path for name, path in vars(self).items() if name not in ("path", "record"))
