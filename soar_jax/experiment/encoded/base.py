"""What both kinds of run offer, and the features of whole sets that the work directory keeps."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment.set_pass import SetPass
from soar_jax.experiment.training_videos import TrainingVideos, TrainingVideosError
from soar_jax.experiment.workdir import Run, Workdir
from soar_jax.inference.model_files import ModelFiles
from soar_jax.report.gallery import Pictures
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import Arrays, fingerprint, is_saved, read_arrays, save_arrays
from soar_jax.scoring.judge import Head, Judge, outputs_of
from soar_jax.scoring.outputs import Outputs
from soar_jax.sources.classes import plain_spelling
from soar_jax.video.media import Video

_ABOUT_VIDEOS = ("ids", "labels", "groups", "scenes", "rows", "unreadable")  # in a saved set


@dataclasses.dataclass(frozen=True)
class EncodedSet:
    """The content of outputs/NAME.npz."""

    about: Arrays  # see `_ABOUT_VIDEOS`; "rows" has the videos' numbers in their set
    features: Arrays  # the encoders' [N, views, ...]

    @classmethod
    def of(cls, videos: VideoSet, rows: np.ndarray, features: Arrays) -> Self:
        """Describes the videos with the numbers `rows`, whose features these are."""
        about = {
            f"{field}s": np.array([getattr(videos.videos[row], field) or "" for row in rows])
            for field in ("id", "label", "group", "scene")
        }
        unreadable = np.array(list(videos.faults.by_id().items()), str).reshape(-1, 2)
        return cls(about | {"rows": rows, "unreadable": unreadable}, features)

    def outputs(self, head: Head | None) -> Outputs:
        """Computes the videos' logits, and gives them their names."""
        groups = np.array([plain_spelling(group) for group in self.about["groups"].tolist()])
        unnamed = outputs_of(self.features, head)
        return dataclasses.replace(unnamed, ids=self.about["ids"], labels=self.about["labels"], groups=groups)


class HeadFit(NamedTuple):
    """What a run makes of its known videos, before any score."""

    head: Head | None  # the closed-form one
    classifier: Arrays  # the trained one's variables
    cross_validated: dict[str, EncodedSet]  # sets that stand in for those of their names, with held-out answers
    notes: list[str]  # on what the figures rest on
    slid: tuple[Arrays, Arrays] | None = None  # held-out answers for some videos, and for windows partly off them


class EncodedRun(abc.ABC):
    """Encodes a run's sets, and fits its head."""

    step = 0  # of the checkpoint
    last_step = 0  # at which training ends
    digest: str  # of what the model's weights come from
    _pass: SetPass

    def __init__(self, run: Run, folder: Workdir) -> None:
        self.run = run
        self.folder = folder

    @abc.abstractmethod
    def fit_head(self, known: TrainingVideos, encoded: dict[str, EncodedSet]) -> HeadFit:
        """Fits any closed-form head on the encoded sets. Only the leader calls it."""

    @abc.abstractmethod
    def model_files(self, judge: Judge) -> ModelFiles:
        """Serialises the model that `predict` uses. The run's config `can_be_stored`."""

    @abc.abstractmethod
    def pictures(self, videos: dict[str, list[Video]]) -> Pictures:
        """Returns the source of a report's pictures of some sets, whose videos are given row by row."""

    def encode_for_head(self, known: TrainingVideos) -> None:  # noqa: B027 (most runs need nothing)
        """Encodes whatever `fit_head` needs besides the sets, once "train" is encoded. All hosts call it."""

    def encode_set(self, name: str, identity: str, videos: Callable[[], VideoSet], how: SetPass | None = None) -> None:
        """Makes outputs/NAME.npz. `videos` is called only if the one there is not for this `identity`."""
        how = how or self._pass
        path = self.folder.outputs / f"{name}.npz"
        key = fingerprint(how.key, identity)
        if hosts.on_leader(lambda: is_saved(path, key)):
            return
        try:
            found = videos()
        except TrainingVideosError:
            others = self._other_keys(how, identity)
            if hosts.on_leader(lambda: any(is_saved(path, key) for key in others)):  # a run must outlive its videos
                return
            raise

        def finish(rows: np.ndarray, features: Arrays) -> None:
            if broken := [key for key in ("logits", "appearance") if not np.isfinite(features.get(key, 0)).all()]:
                raise SoarError(f"The weights give {broken[0]} for {name} that are not finite. They are unusable.")
            about = EncodedSet.of(found, rows, features).about
            if "view_features" in features:
                about["features"] = features["view_features"].mean(1, dtype=np.float32)  # for those who read the file
            save_arrays(path, features | about, key)

        how.run(found, self.folder.outputs / "pieces" / name, f"Encoding {name}", finish)

    def read_set(self, name: str) -> EncodedSet:
        """Reads what `encode_set` has made."""
        arrays = read_arrays(self.folder.outputs / f"{name}.npz")
        arrays.pop("features", None)
        return EncodedSet({key: arrays.pop(key) for key in _ABOUT_VIDEOS}, arrays)

    @abc.abstractmethod
    def _other_keys(self, how: SetPass, identity: str) -> list[str]:
        """The keys of saved features that will do for a set whose videos have gone."""
