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
from soar_jax.sources.decisions import OUTLIERS


class TrainingVideosError(SoarError):
    """The videos that the run trained on are not where its settings say."""


class TrainingVideos:
    """Gives the parts of data.train: "train", and perhaps the held-out "calibration" and "test"."""

    def __init__(self, run: Run, folder: Workdir, parts: dict[str, VideoSet] | None = None) -> None:
        """Takes the `parts`, and any sets of outliers, if the caller has just read them."""
        self._rosters = {name: Roster.of(videos) for name, videos in (parts or {}).items()}
        self._run = run
        self._folder = folder
        self._parts = parts
        self.added: list[str] = []  # a sentence for each video that has come since, once `parts` has looked

    def parts(self) -> dict[str, VideoSet]:
        """Returns the parts as they were at the start, without any videos that were added later."""
        if self._parts is None:
            self._parts = divide(self._read("train"), self._run.held_out)
        return self._parts

    def outliers(self, name: str) -> VideoSet:
        """Returns a set of outliers as it was when the run was fitted."""
        if self._parts and name in self._parts:
            return self._parts[name]
        return self._read(name)

    def rosters(self) -> dict[str, Roster]:
        """Returns the rosters of the parts and of the outliers, as a rule without reading a video."""
        self._rosters = self._rosters or self._stored_rosters()
        return self._rosters

    def _stored_rosters(self) -> dict[str, Roster]:
        rosters = self._folder.read_rosters()
        if not rosters:
            return self._rosters_of_format_1()
        whole = rosters["train"]
        masks = {job: np.isin(whole.ids, ids) for job, ids in self._run.held_out.items()}
        masks["train"] = ~np.any([np.zeros(len(whole.ids), bool), *masks.values()], axis=0)
        return rosters | {name: whole.subset(mask) for name, mask in masks.items()}

    def _read(self, name: str) -> VideoSet:
        config = self._run.config
        role = "train" if name == OUTLIERS else name.partition("/")[0]
        try:
            listing = list_videos(config, [role], self._run.decisions).get(name)
            if listing is None:
                raise SoarError(f"The videos of {name} have gone.")
            videos = verify_sets({name: listing}, config, self._folder.examined())[name]
            changes = self._folder.changed_videos(name, videos)
            if changes.faults:
                raise SoarError(some_of(changes.faults, "\n"))
        except SoarError as error:
            raise TrainingVideosError(
                f"This needs the videos that the run trained on. Name them with --config.data.{role}=SOURCE.\n{error}"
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
