"""The videos that a finished run trained on. They are read again only when something needs them."""

import math

import numpy as np

from soar_jax.data.holdout import divide
from soar_jax.data.overlap import Roster
from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment.sets import list_videos, verify_sets
from soar_jax.experiment.workdir import Run, Workdir
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.terminal import warn


class TrainingVideosError(SoarError):
    """The videos that the run trained on are not where its settings say."""


class TrainingVideos:
    """Gives the parts of data.train: "train", and perhaps the held-out "calibration" and "test"."""

    def __init__(self, run: Run, folder: Workdir, parts: dict[str, VideoSet] | None = None) -> None:
        self._run = run
        self._folder = folder
        self._parts = parts
        self.added: list[str] = []  # a sentence for each video that has come since, once `parts` has looked

    def parts(self) -> dict[str, VideoSet]:
        """Returns the parts as they were at the start, without any videos that were added later."""
        if self._parts is None:
            self._parts = divide(self._read(), self._run.held_out)
        return self._parts

    def rosters(self) -> dict[str, Roster]:
        """Returns the rosters of the parts and of the outliers, as a rule without reading a video."""
        rosters = self._folder.read_rosters()
        if not rosters:
            return self._rosters_of_format_1()
        whole = rosters["train"]
        masks = {job: np.isin(whole.ids, ids) for job, ids in self._run.held_out.items()}
        masks["train"] = ~np.any([np.zeros(len(whole.ids), bool), *masks.values()], axis=0)
        return rosters | {name: whole.subset(mask) for name, mask in masks.items()}

    def _read(self) -> VideoSet:
        config = self._run.config
        try:
            videos = verify_sets(list_videos(config, ["train"]), config, self._folder.examined())["train"]
            changes = self._folder.changed_videos("train", videos)
            if changes.faults:
                raise SoarError(some_of(changes.faults, "\n"))
        except SoarError as error:
            raise TrainingVideosError(
                f"This needs the videos that the run trained on. Name them with --config.data.train=SOURCE.\n{error}"
            ) from error
        if changes.added:
            warn(f"Passed over {len(changes.added)} video(s) that the run did not train on: {some_of(changes.added)}")
        self.added = changes.added
        return videos.subset(changes.kept)

    def _rosters_of_format_1(self) -> dict[str, Roster]:
        """Such a run kept only digests, which have to do if its videos have gone."""
        try:
            return {name: Roster.of(videos) for name, videos in self.parts().items()}
        except TrainingVideosError:
            digests = self._folder.training_digests()
            names = np.full(len(digests), "a video of data.train")
            blank = np.full(len(digests), "")
            return {"train": Roster(names, blank, blank, digests, np.tile([0, math.inf], (len(digests), 1)))}
