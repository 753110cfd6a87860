"""The folder that holds one run, and the record that ties it to its config and data."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from soar_jax import hosts
from soar_jax.config import differences, flatten, from_flat
from soar_jax.data.verification import VideoSet, location
from soar_jax.errors import SoarError, some_of
from soar_jax.locking import exclusive
from soar_jax.settings import is_finetuning
from soar_jax.storage import AnyPath, as_path, check_format, load_arrays, read_arrays, save_arrays, write_json

FORMAT = 1  # of run.json and of the checkpoints beside it
METRICS_FORMAT = 1  # of metrics.json and curves.json

# What evaluation may change, because the weights do not depend on it. Videos are compared by content, not by path.
EVALUATION_KEYS = (
    *("data.train", "data.test", "data.shifted", "data.unknown", "data.calibration", "data.tolerance", "data.workers"),
    *("extension", "model.precision", "scenes.weights", "test.clips", "test.crops", "test.scene_bias"),
    *("calibration.rejection", "calibration.score"),
)
RESUMABLE_KEYS = (
    *EVALUATION_KEYS,
    *("data.outliers", "model.weights", "anchor.weights", "model.remat", "finetune.baseline", "finetune.epochs"),
    *("train.checkpoint_minutes", "train.profile"),
)


@dataclasses.dataclass(frozen=True)
class Run:
    config: ConfigDict
    classes: list[str]
    inputs: dict[str, str]  # fingerprints of what the config's paths led to, by config key
    held_out: dict[str, list[str]]  # the ids of the videos of data.train that serve as "calibration" and as "test"
    parts: dict[str, str]  # fingerprints of those two and of "train", as they were at the start


class Workdir:
    """A local folder, or one on gs://."""

    def __init__(self, path: str | Path) -> None:
        self.path = as_path(path)
        self.record = self.path / "run.json"
        self.baseline = self.path / "baseline"
        self.checkpoints = self.path / "checkpoints"
        self.weights = self.path / "weights"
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
        self.model = self.path / "model"

    def read(self) -> Run:
        if not self.record.exists():
            raise SoarError(f"{self.path} has no run.json. Pass the --workdir that training printed.")
        try:
            record = json.loads(self.record.read_text())
            check_format(self.record, record.pop("format"), FORMAT)
            return Run(from_flat(record.pop("config")), **record)
        except (ValueError, KeyError, TypeError) as error:
            raise SoarError(f"{self.record} is damaged ({error}). Restore it, or train in a new --workdir.") from error

    def write(self, run: Run) -> None:
        write_json(self.record, {"format": FORMAT} | vars(run) | {"config": flatten(run.config)})

    def check_settings(self, config: ConfigDict) -> None:
        """Refuses to carry on the run that is here with other settings."""
        longer = () if is_finetuning(config) else ("train.epochs",)
        self._refuse(differences(self.read().config, config, ignored=(*RESUMABLE_KEYS, *longer)))

    def check_inputs(self, run: Run, sets: dict[str, VideoSet]) -> None:
        """Refuses to carry it on with other weights or videos."""
        started = self.read().inputs
        keys = sorted({*started, *run.inputs})
        self._refuse([f"config.{key} has changed" for key in keys if started.get(key) != run.inputs.get(key)])
        for name, videos in sets.items():
            self._refuse(self.changed_videos(name, videos))

    def changed_videos(self, name: str, videos: VideoSet) -> list[str]:
        """How a set differs from the one that the run started with. A video may have broken, or been mended."""
        if self.read().inputs[f"data.{name}"] != videos.listing:
            return [f"config.data.{name} lists other videos or classes"]
        if (saved := load_arrays(self.digests)) is None:
            raise SoarError(f"{self.digests} is missing or damaged. Restore it, or train in a new --workdir.")
        differs = (saved[name] != videos.digests) & (saved[name] != 0) & (videos.digests != 0)
        return [f"{location(videos.videos[n])} has changed" for n in np.flatnonzero(differs)]

    def start(self, sets: dict[str, VideoSet], others: dict[str, VideoSet]) -> None:
        """Notes the videos that a new run trains on, and that these and the `others` have been examined."""
        self.unreadable.unlink(missing_ok=True)
        examined = np.concatenate([np.c_[v.versions, v.digests][v.versions != 0] for v in (sets | others).values()])
        save_arrays(self.digests, {name: videos.digests for name, videos in sets.items()} | {"examined": examined})

    def examined(self) -> dict[int, int]:
        """The digests of the files that were sound at the start, by file version."""
        saved = load_arrays(self.digests) if self.record.exists() else None
        return {} if saved is None else dict(saved["examined"].tolist())

    def prepared_weights(self) -> AnyPath:
        """Where `prepare` has put them, if it has."""
        return inner if (inner := Workdir(self.baseline).weights).exists() else self.weights

    def training_digests(self) -> np.ndarray:
        """Of the videos of data.train, held out or not."""
        return read_arrays(self.digests)["train"]

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps other trainers out. The leader holds the claim for all hosts."""

        def take() -> None:
            ours = (path for name, path in vars(self).items() if name not in ("path", "record", "baseline"))
            if not self.record.exists() and (taken := [path for path in ours if path.exists()]):
                raise SoarError(f"{taken[0]} exists, but is not from a run of ours. Pass a new --workdir.")
            refusal = f"Another process is training in {self.path}. Stop it, or pass a new --workdir."
            held.enter_context(exclusive(self.path, refusal))

        with contextlib.ExitStack() as held:
            hosts.on_leader(take)
            yield

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            listing = some_of(changes, "\n  ", limit=10)
            raise SoarError(
                f"{self.path} holds another run:\n  {listing}\nUndo that to resume, or pass a new --workdir."
            )
