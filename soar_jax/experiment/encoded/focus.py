"""A run of the method `focus`: frozen encoders, and a head that is fitted anew whenever it is needed."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import PurePosixPath

import jax.numpy as jnp
import numpy as np

from soar_jax.config import flatten
from soar_jax.data.holdout import cross_validation_groups
from soar_jax.data.motion.flow import mirrored
from soar_jax.data.motion.viewer import MotionViewer
from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment.encoded.base import EncodedRun, EncodedSet, HeadFit
from soar_jax.experiment.encoded.pictures import TokenPictures
from soar_jax.experiment.encoded.twins import FROZEN, PASTED, SLID, STILLED, TwinPlan, pasting_keeps_actions, plan_twins
from soar_jax.experiment.set_pass import SetPass
from soar_jax.experiment.training_videos import TrainingVideos, TrainingVideosError
from soar_jax.experiment.workdir import Run, Workdir
from soar_jax.inference.compiled import CompiledEncoder
from soar_jax.inference.converted import load_converted
from soar_jax.inference.feature_cache import KeyedEncoder, encode_videos
from soar_jax.inference.model_files import ModelFiles
from soar_jax.inference.stored import LargeWeights, StoredModel, to_files
from soar_jax.models.encoders.focus import Flow, MovingTokens
from soar_jax.report.gallery import Pictures
from soar_jax.runtime import hosts
from soar_jax.runtime.devices import transformer_dtype
from soar_jax.runtime.errors import SoarError, UnreadableVideoError, some_of
from soar_jax.runtime.storage import Arrays, fingerprint, load_arrays
from soar_jax.scoring.focus import FocusHead, Rows, fit_focus, motionless_classes
from soar_jax.scoring.judge import Judge
from soar_jax.scoring.ridge import OUTLIER
from soar_jax.sources.classes import class_numbers
from soar_jax.video.media import Video
from soar_jax.weights.reading import read_weights

_RECIPE = 3  # raise it when the same videos give another head, so that an update keeps the model from before


class FocusRun(EncodedRun):
    """Also encodes twins of some training videos."""

    def __init__(self, run: Run, folder: Workdir) -> None:
        super().__init__(run, folder)
        setting = MovingTokens.weights_setting
        weights = read_weights(run.config[setting], setting)
        if weights.digest != run.inputs[setting]:
            raise SoarError(f"{weights.origin} has changed since training. Restore it, or train in a new --workdir.")
        location = weights.location if weights.location.startswith("hf:") else str(weights.path)
        self._large_weights = LargeWeights(location, weights.digest)
        tokens = MovingTokens.sized_for(weights.shapes, weights.origin)
        self._encoders = [tokens, flow := Flow()]

        # All hosts must take the same, since it is part of their features' keys.
        dtype = jnp.dtype(hosts.on_leader(lambda: transformer_dtype(run.config.model.precision).name))
        load = functools.partial(load_converted, tokens, weights, dtype)  # only if some video is not in the cache
        workers = run.config.data.workers
        keyed = [KeyedEncoder(CompiledEncoder(tokens, MotionViewer(), dtype, load=load), weights.digest)]
        keyed_flow = KeyedEncoder(CompiledEncoder(flow, MotionViewer(), jnp.dtype("float32")), "")
        self._pass = SetPass([*keyed, keyed_flow], MotionViewer(), workers)
        self._frozen_pass = SetPass(keyed, MotionViewer(frozen=True), workers)
        self._outliers = [name for name in run.parts if name != "train"]
        self.digest = fingerprint(weights.digest, run.parts, _RECIPE)
        self._lost_twins: set[str] = set()  # kinds that an older run lacks, and whose videos have gone
        self._names: list[str] = []  # of the known rows that were last fitted

    def encode_for_head(self, known: TrainingVideos) -> None:
        for name in self._outliers:
            self.encode_set(name, self.run.parts[name], functools.partial(known.outliers, name))
        plan = TwinPlan(*hosts.on_leader(lambda: self._plan_twins(known)))
        for kind, rows in plan.rows.items():
            identity = fingerprint(self.run.parts["train"], rows)
            how = self._frozen_pass if kind == FROZEN else None
            try:
                self.encode_set(kind, identity, lambda kind=kind: plan.videos(kind, known.parts()["train"]), how)  # type: ignore[misc]
            except TrainingVideosError:
                self._lost_twins.add(kind)

    def fit_head(self, known: TrainingVideos, encoded: dict[str, EncodedSet]) -> HeadFit:
        train = encoded["train"]
        rows, frozen, parted = self.rows_to_fit(known, train)
        head, held_out = fit_focus(rows, len(self.run.classes), frozen, mirrored)
        self._names = [_name_to_keep(*pair) for pair in zip(train.about["ids"], train.about["labels"], strict=True)]

        count = len(self._names)
        labels, groups, is_still = rows.labels[:count], rows.groups[:count], rows.is_still[:count]
        slid = self._slid_pairs(known, train, rows, held_out)
        held_out = {name: values[:count] for name, values in held_out.items()} | {"is_still": is_still[:, None]}
        is_idle = is_still & ~head.motionless[labels]
        is_alone = np.isin(labels, [label for label in np.unique(labels) if np.ptp(groups[labels == label]) == 0])
        # Neither kind could be recognised without itself, and would only push the threshold up.
        is_usual = ~(is_idle | is_alone)
        sets = {"train": EncodedSet(train.about, held_out)}
        if "calibration" not in encoded:
            if not is_usual.any():
                raise SoarError(
                    "Setting a threshold needs two or more videos of a class. Add some to config.data.train."
                )
            sets["calibration"] = _part(train.about, held_out, is_usual)
        notes = _notes(train.about, is_idle, is_alone, parted)
        if "test" not in encoded:
            sets["test"] = _part(train.about, held_out, np.ones(count, bool))
            notes.append(
                "There are no test videos, so each training video was judged by a model without its group. Those "
                "videos also set the threshold, so new ones can fare somewhat worse."
            )
        return HeadFit(head, {}, sets, notes, slid)

    def rows_to_fit(self, known: TrainingVideos, train: EncodedSet) -> tuple[Rows, np.ndarray, list[str]]:
        """Gathers the training videos, their twins and all outliers; the frozen twins; and the parted classes."""
        roster = known.rosters()["train"]
        groups = np.full(len(roster.ids), -1)
        groups[train.about["rows"]], parted = cross_validation_groups(roster.subset(train.about["rows"]))
        parts = [_rows(train, self._labels(train), groups[train.about["rows"]])]
        twins = self._twins(known)
        if PASTED in twins:
            pasted, sources = twins[PASTED]
            flows = train.features["flow"][np.searchsorted(train.about["rows"], sources), 0]
            if not pasting_keeps_actions(flows, pasted.features["flow"][:, 0]):
                del twins[PASTED]
        for kind, (encoded, sources) in twins.items():
            if kind != FROZEN:  # a twin is held out with the video that it was made from
                labels = OUTLIER if kind == STILLED else self._labels(encoded)
                parts.append(_rows(encoded, labels, groups[sources], kind))
        for outliers in map(self.read_set, self._outliers):
            first_group = max(part.groups.max() for part in parts) + 1
            parts.append(_rows(outliers, OUTLIER, first_group + outliers.about["rows"]))
        flow_parts = min(part.flow.shape[1] for part in parts)  # fewer in a set that an older release saved
        parts = [part._replace(flow=part.flow[:, :flow_parts]) for part in parts]
        frozen = twins[FROZEN][0].features["appearance"][:, 0] if FROZEN in twins else parts[0].appearance[:0]
        return Rows(*map(np.concatenate, zip(*parts, strict=True))), frozen, parted

    def encode_others(self, videos: VideoSet) -> Iterator[Arrays | UnreadableVideoError]:
        """Yields the features of each readable video of a set that the run does not keep."""
        rows = np.flatnonzero(videos.digests).tolist()
        return encode_videos(self._pass.encoders, self._pass.viewer, videos, rows, self._pass.workers)

    def model_files(self, judge: Judge) -> ModelFiles:
        assert isinstance(judge.head, FocusHead)
        kept = np.unique(np.concatenate([stream.landmark_rows for stream in judge.head.streams.values()]))
        examples = {row: self._names[row] for row in kept.tolist() if row < len(self._names)}
        settings = flatten(self.run.config)
        model = StoredModel(judge, settings, self._encoders, large_weights=self._large_weights, examples=examples)
        return to_files(model, self.digest)

    def pictures(self, videos: dict[str, list[Video]]) -> Pictures:
        return TokenPictures(videos)

    def _labels(self, videos: EncodedSet) -> np.ndarray:
        return np.array(class_numbers(videos.about["labels"].tolist(), self.run.classes))

    def _plan_twins(self, known: TrainingVideos) -> TwinPlan:
        saved = load_arrays(self.folder.outputs / "train.npz", names=("rows", "labels", "is_still"))
        assert saved is not None
        is_still = saved["is_still"][:, 0]
        labels = np.array(class_numbers(saved["labels"].tolist(), self.run.classes))
        motionless = motionless_classes(labels, is_still, len(self.run.classes))
        moving = saved["rows"][~is_still & ~motionless[labels]]
        return plan_twins(known.rosters()["train"], saved["rows"], moving, bool(motionless.any()))

    def _twins(self, known: TrainingVideos) -> dict[str, tuple[EncodedSet, np.ndarray]]:
        """Each kind's features, and the numbers of the training videos that they were made from."""
        planned = self._plan_twins(known).rows
        encoded = {kind: self.read_set(kind) for kind in planned if kind not in self._lost_twins}
        return {kind: (twins, np.array(planned[kind])[twins.about["rows"]]) for kind, twins in encoded.items()}

    def _slid_pairs(
        self, known: TrainingVideos, train: EncodedSet, rows: Rows, held_out: Arrays
    ) -> tuple[Arrays, Arrays] | None:
        """The held-out answers for some videos, and for the same ones slid. Still ones are left out."""
        slid = np.flatnonzero(~rows.is_fitted)
        if not (moves := ~rows.is_still[slid]).any():
            return None
        whole = np.searchsorted(train.about["rows"], self._twins(known)[SLID][1])
        before, after = ({name: x[each[moves]] for name, x in held_out.items()} for each in (whole, slid))
        return before, after

    def _other_keys(self, how: SetPass, identity: str) -> list[str]:
        """Another machine may have used another precision, and an earlier release had the flow's first version."""
        choices = [
            [encoder.key(how.viewer, version, dtype) for version in (0, 1) for dtype in ("float32", "bfloat16")]
            for encoder in how.encoders
        ]
        return [fingerprint(fingerprint(keys), identity) for keys in itertools.product(*choices)]


def _rows(videos: EncodedSet, labels: np.ndarray | int, groups: np.ndarray, twin_kind: str = "") -> Rows:
    appearance, flow, is_still = (videos.features[name][:, 0] for name in Rows._fields[:3])
    each = functools.partial(np.full, len(groups))
    # Stilled twins are outliers like any other.
    return Rows(
        appearance, flow, is_still, each(labels), groups, each(twin_kind in (PASTED, SLID)), each(twin_kind != SLID)
    )


def _part(about: Arrays, features: Arrays, chosen: np.ndarray) -> EncodedSet:
    """Some training videos as a set of their own. Those that cannot be read are told once, under "train"."""
    about = {name: values[:0] if name == "unreadable" else values[chosen] for name, values in about.items()}
    return EncodedSet(about, {name: values[chosen] for name, values in features.items()})


def _name_to_keep(video_id: str, label: str) -> str:
    """A model is handed on, so it keeps a video's class and file name, and no path."""
    return f"{label}/{PurePosixPath(video_id).name}"


def _notes(about: Arrays, is_idle: np.ndarray, is_alone: np.ndarray, parted: list[str]) -> list[str]:
    notes = []
    if idle := about["ids"][is_idle].tolist():
        notes.append(f"Nothing moves in {len(idle)} training video(s), so they teach no action: {some_of(idle)}.")
    if alone := np.unique(about["labels"][is_alone]).tolist():
        notes.append(f"There is only one video of {some_of(alone)}, so cross-validation cannot test that class.")
    if parted:
        notes.append(
            f"All videos of {some_of(parted)} are from one group, so they were held out one by one. The threshold may "
            "reject too many videos of new recordings."
        )
    return notes
