"""The folder that holds one run, and the record that ties it to its config and data."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from soar_jax.config import differences, flatten, from_flat
from soar_jax.config.settings import SETTINGS, epochs, is_finetuning
from soar_jax.data.overlap import Roster
from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment.choices import uses_scenes
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.publishing import Draft, claimed, is_published, read_published
from soar_jax.runtime.storage import AnyPath, Arrays, as_path, check_format, load_arrays, save_arrays, write_json
from soar_jax.runtime.terminal import say
from soar_jax.sources.decisions import Decision
from soar_jax.training.logs import LOG, TENSORBOARD

# Of run.json and the checkpoints beside it. Version 1 lacks the last three fields of a `Run`, and version 2 the last.
FORMAT = 3
METRICS_FORMAT = 1  # of metrics.json and curves.json

# What evaluation may change, because the weights do not depend on it. Videos are compared by content, not by path.
EVALUATION_KEYS = (
    *("data.train", "data.test", "data.shifted", "data.unknown", "data.calibration", "data.tolerance", "data.workers"),
    *("extension", "model.precision", "focus.weights", "scenes.weights", "test.clips", "test.crops", "test.scene_bias"),
    *("calibration.rejection", "calibration.score", "data.recordings"),
)
# What `calibrate` can change in the model that `predict` uses.
CALIBRATION_KEYS = ("data.calibration", "calibration.rejection", "calibration.score", "test.clips", "test.crops")
RESUMABLE_KEYS = (
    *EVALUATION_KEYS,
    *("data.outliers", "model.weights", "anchor.weights", "model.remat", "finetune.baseline", "finetune.epochs"),
    *("train.checkpoint_minutes", "train.profile"),
)


@dataclasses.dataclass(frozen=True)
class Run:
    """The content of run.json."""

    config: ConfigDict
    classes: list[str]
    inputs: dict[str, str]  # fingerprints of what the config's paths led to, by config key
    held_out: dict[str, list[str]]  # the ids of the videos of data.train that serve as "calibration" and as "test"
    parts: dict[str, str]  # fingerprints of those two and of "train", as they were at the start
    requested: dict[str, Any] = dataclasses.field(default_factory=dict)  # CALIBRATION_KEYS, as training last had them
    passed_over: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # in the sources that it trains on
    decisions: list[Decision] = dataclasses.field(default_factory=list)  # those that it was fitted with


class Changes(NamedTuple):
    """How a set differs from the one that a run started with."""

    kept: list[int]  # the numbers of the videos that were there at the start
    added: list[str]  # a sentence for each other video
    faults: list[str]  # and for each that has gone, or has another class or content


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
        self.rosters = self.path / "rosters.npz"
        self.unreadable = self.path / "unreadable.json"
        self.log = self.path / LOG
        self.tensorboard = self.path / TENSORBOARD
        self.outputs = self.path / "outputs"
        self.metrics = self.path / "metrics.json"
        self.curves = self.path / "curves.json"
        self.scores = self.path / "scores"
        self.report = self.path / "report.html"
        self.model = self.path / "model"
        self.previous = self.path / "previous"
        self.decisions = self.path / "decisions.csv"

    def read(self) -> Run:
        """Reads run.json."""
        if not is_published(self.path, self.record.name):
            raise SoarError(f"{self.path} has no run.json. Pass the --workdir that training printed.")
        try:
            record = json.loads(read_published(self.path, self.record.name))
            check_format(self.record, record.pop("format"), FORMAT)
            decisions = [Decision(*row) for row in record.pop("decisions", [])]
            return Run(from_flat(record.pop("config")), decisions=decisions, **record)
        except (ValueError, KeyError, TypeError) as error:
            raise SoarError(f"{self.record} is damaged ({error}). Restore it, or train in a new --workdir.") from error

    def write(self, run: Run, draft: Draft) -> None:
        """Adds run.json to a publication."""
        write_json(draft.file(self.record), {"format": FORMAT} | vars(run) | {"config": flatten(run.config)})

    def has_results(self) -> bool:
        """Tells whether a model or metrics are here. They can outlast the checkpoints, which people delete."""
        return self.record.exists() and (is_published(self.path, "model/model.json") or self.metrics.exists())

    def keep_calibration(self, config: ConfigDict) -> None:
        """Gives `config` what `calibrate` has set, unless the training command now asks for something new."""
        earlier = self.read()
        for key in CALIBRATION_KEYS:
            is_same_request = config[key] == earlier.requested.get(key, config[key])
            if is_same_request and config[key] != earlier.config[key]:
                config.update_from_flattened_dict({key: earlier.config[key]})
                say(
                    f"Keeping config.{key} = {config[key]!r}, which this run was calibrated with. See `soar calibrate`."
                )

    def check_settings(self, config: ConfigDict) -> None:
        """Refuses to carry on the run that is here with other settings."""
        earlier = self.read().config
        free = [*RESUMABLE_KEYS, *_unread_keys(config), *_unread_keys(earlier)]
        if not is_finetuning(config):
            free.append("train.epochs")
        self._refuse(differences(earlier, config, ignored=free))

    def check_inputs(self, run: Run, sets: dict[str, VideoSet]) -> None:
        """Refuses to carry it on with other weights or videos."""
        started = self.read().inputs
        keys = sorted({*started, *run.inputs})
        changed = [key for key in keys if started.get(key) != run.inputs.get(key)]
        if "finetune.baseline" in started:  # in format 1 such a run took its frozen encoders from the baseline
            changed = [key for key in changed if key in started or not key.endswith(".weights")]
        for name, videos in sets.items():
            if f"data.{name}" in started:
                changes = self.changed_videos(name, videos)
                self._refuse(changes.faults + changes.added)
        self._refuse([f"config.{key} has changed" for key in changed])

    def changed_videos(self, name: str, videos: VideoSet) -> Changes:
        """Compares a set with the one that the run started with. A video may have broken, or been mended."""
        listing = self.read().inputs[f"data.{name}"]
        digests = self._digests()[name]
        changes = Changes(list(range(len(videos.videos))), [], [])
        if listing != videos.listing:
            changes = self._changed_listing(name, videos, digests)
            videos = videos.subset(changes.kept)
        if listing != videos.listing:
            unexplained = [f"config.data.{name} lists its videos under other names or classes, or in another order"]
            return changes._replace(faults=changes.faults or unexplained)
        differs = (digests != videos.digests) & (digests != 0) & (videos.digests != 0)
        return changes._replace(faults=[f"{videos.videos[n].location} has changed" for n in np.flatnonzero(differs)])

    def _changed_listing(self, name: str, videos: VideoSet, digests: np.ndarray) -> Changes:
        if roster := self.read_rosters().get(name):
            classes = dict(zip(roster.ids.tolist(), roster.labels.tolist(), strict=True))
            is_old = np.array([video.id in classes for video in videos.videos])
            now = {video.id: video.label or "" for video in videos.videos}
            faults = [f"{id_} has gone from {name}" for id_ in classes if id_ not in now]
            faults += [f"{id_} was of the class {old!r}" for id_, old in classes.items() if now.get(id_, old) != old]
        else:  # format 1 kept digests, and no names
            is_old = np.isin(videos.digests, digests)
            missing = np.sum(~np.isin(digests, videos.digests))
            faults = [f"{missing} video(s) of {name} have gone or changed"] if missing else []
        added = [f"{videos.videos[row].location} is new" for row in np.flatnonzero(~is_old)]
        return Changes(np.flatnonzero(is_old).tolist(), added, faults)

    def start(self, sets: dict[str, VideoSet], others: dict[str, VideoSet], draft: Draft) -> None:
        """Notes the videos that a new run trains on, and that these and the `others` have been examined."""
        self.unreadable.unlink(missing_ok=True)
        examined = np.concatenate([np.c_[v.versions, v.digests][v.versions != 0] for v in (sets | others).values()])
        digests = {name: videos.digests for name, videos in sets.items()}
        save_arrays(draft.file(self.digests), digests | {"examined": examined})
        rosters = {name: Roster.of(videos)._asdict() for name, videos in sets.items()}
        columns = {f"{name}/{field}": column for name, roster in rosters.items() for field, column in roster.items()}
        save_arrays(draft.file(self.rosters), columns)

    def read_rosters(self) -> dict[str, Roster]:
        """Returns those of data.train, held out or not, and of the outliers. A run of format 1 has none."""
        columns = load_arrays(self.rosters) or {}
        names = dict.fromkeys(key.rpartition("/")[0] for key in columns)
        return {name: Roster(*(columns[f"{name}/{field}"] for field in Roster._fields)) for name in names}

    def examined(self) -> dict[int, int]:
        """Returns the digests of the files that were sound at the start, by file version."""
        saved = load_arrays(self.digests) if self.record.exists() else None
        return {} if saved is None else dict(saved["examined"].tolist())

    def prepared_weights(self) -> AnyPath:
        """Returns the folder in which `prepare` keeps pretrained weights."""
        return inner if (inner := Workdir(self.baseline).weights).exists() else self.weights

    def training_digests(self) -> np.ndarray:
        """Returns those of the videos of data.train, held out or not."""
        return self._digests()["train"]

    def last_step(self, run: Run) -> int:
        """Returns the step at which the run's training ends."""
        trained = len(self.training_digests()) - sum(map(len, run.held_out.values()))
        return epochs(run.config) * math.ceil(trained / run.config.train.batch_size)

    def _digests(self) -> Arrays:
        if (saved := load_arrays(self.digests)) is None:
            raise SoarError(f"{self.digests} is missing or damaged. Restore it, or train in a new --workdir.")
        return saved

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps other writers out. The leader holds the claim for all hosts."""

        def take() -> None:
            ours = (
                path for name, path in vars(self).items() if name not in ("path", "record", "baseline", "decisions")
            )
            if not is_published(self.path, self.record.name) and (taken := [path for path in ours if path.exists()]):
                raise SoarError(f"{taken[0]} exists, but is not from a run of ours. Pass a new --workdir.")
            refusal = f"Another process is training, evaluating or calibrating in {self.path}. Wait for it, or stop it."
            held.enter_context(claimed(self.path, refusal))

        with contextlib.ExitStack() as held:
            hosts.on_leader(take)
            yield

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            listing = some_of(changes, "\n  ", limit=10)
            raise SoarError(
                f"{self.path} holds another run:\n  {listing}\nUndo that to resume, or pass a new --workdir."
            )


def _unread_keys(config: ConfigDict) -> list[str]:
    """The settings that make no difference to a run with this config."""
    if config.method == "focus":  # it fits anew each time, and reads no setting of a network
        return [key for key in SETTINGS if key != "method"]
    sections = {"finetune.": is_finetuning(config), "adascls.": uses_scenes(config)}
    unread = tuple(section for section, is_read in sections.items() if not is_read)
    return [key for key in SETTINGS if key.startswith(unread) and key != "adascls.enabled"]
