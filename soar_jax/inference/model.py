"""`soar_jax.load`: a trained model that names the action in a video, or says that it is unknown."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from soar_jax.data.canvas import cut_views
from soar_jax.data.motion.viewer import MotionViewer
from soar_jax.data.raw import stack
from soar_jax.data.viewing import Window, decode_all, decode_each
from soar_jax.inference.batching import ByEncoder, encode_all, merged, stacked
from soar_jax.inference.compiled import CompiledEncoder
from soar_jax.inference.stored import StoredModel, read_model
from soar_jax.runtime.devices import compute_dtype
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import as_path
from soar_jax.sources.listing import read_videos
from soar_jax.video.files import File
from soar_jax.video.footage import Footage, array_footage
from soar_jax.video.media import Video

if TYPE_CHECKING:
    from soar_jax.inference.token_explanation import TokenExplainer

Input = str | os.PathLike[str] | np.ndarray | Video  # a file, a folder of frames, uint8 RGB [N, H, W, 3] or a record
_TOP = 5


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The answer for one video."""

    label: str  # the best known class, even of an unknown video
    unknown: bool  # whether the score is above the threshold
    score: float
    threshold: float
    top: dict[str, float]  # the probabilities of the five best classes, best first
    idle: bool = False  # whether nothing happens, which is unknown too
    stranger: float | None = None  # the share of known videos with a higher score

    def describe(self) -> str:
        """Puts the answer into words."""
        return describe_answer(self.label, self.unknown, self.idle)


@dataclasses.dataclass(frozen=True)
class Explanation(Prediction):
    """An answer that has been drawn."""

    nearest: tuple[str, ...] = ()  # training videos, nearest first, if the method keeps their names


@dataclasses.dataclass(frozen=True)
class Segment:
    """Consecutive windows with the same answer."""

    start: float  # in seconds
    end: float
    label: str  # the best known class of most of them
    unknown: bool
    score: float  # their mean
    threshold: float
    idle: bool = False


def describe_answer(label: str, unknown: bool, idle: bool) -> str:
    """Puts an answer into words."""
    if idle:
        return "idle"
    return f"unknown (nearest: {label})" if unknown else label


def load(path: str | os.PathLike[str]) -> "Model":
    """Loads the model of a work directory, or one that `soar export` wrote. No code in that folder is run."""
    return Model(read_model(as_path(path)))


class Model:
    """Uses the views and the score that its threshold was calibrated with. `fps` is the frame rate of an array."""

    def __init__(self, stored: StoredModel) -> None:
        self.classes: list[str] = stored.judge.classes
        self.threshold: float = stored.judge.calibration.threshold
        self._stored = stored
        self._viewer = stored.viewer
        self._dtype = compute_dtype(stored.settings["model.precision"])
        self._encoders = [CompiledEncoder(encoder, self._viewer, self._dtype) for encoder in stored.encoders]

    def predict(self, video: Input, fps: float = 25.0) -> Prediction:
        """Names the action in one video, or calls it unknown."""
        if isinstance(result := next(self.predict_all([video], fps)), SoarError):
            raise result
        return result

    def predict_all(self, videos: Iterable[Input] | Input, fps: float = 25.0) -> Iterator[Prediction | SoarError]:
        """Answers for several videos, in order and in batches. One that cannot be read gives its error instead.

        A single path is a source, such as a folder or a table, and stands for all of its videos.
        """
        if isinstance(videos, str | os.PathLike):
            videos = read_videos(os.fspath(videos))
        elif isinstance(videos, Video) or (isinstance(videos, np.ndarray) and videos.ndim < 5):
            videos = [videos]
        with contextlib.closing(
            decode_all(videos, functools.partial(_open, fps=fps), self._viewer, workers=0)
        ) as items:
            for result in encode_all(self._encoders, items):
                yield result if isinstance(result, SoarError) else self._answer(result, is_window=False)

    def timeline(self, video: Input, fps: float = 25.0) -> Iterator[Segment]:
        """Judges a video of any length window by window. The segments cover it without gaps."""
        footage = _open(video, fps)
        windows = self._viewer.windows(footage)

        def answers() -> Iterator[Prediction]:
            decoded = decode_each(footage, self._viewer, [window.views for window in windows])
            for result in encode_all(self._encoders, decoded):
                assert not isinstance(result, SoarError)  # decoding raises it
                yield self._answer(result, is_window=True)

        judged = zip(windows, answers(), strict=True)
        for _, run in itertools.groupby(judged, key=lambda pair: _kind(pair[1])):
            yield _segment(*zip(*run, strict=True))

    def explain(self, video: Input, out: str | os.PathLike[str], fps: float = 25.0) -> Explanation:
        """Writes the clips that decided, with the evidence for the best class drawn over them, as .gif or .mp4."""
        from soar_jax.inference.explanation import write_explanation  # Matplotlib is slow to import

        if Path(out).suffix.lower() not in (".gif", ".mp4"):
            raise SoarError(f"{out} must end in .gif or .mp4.")
        answer = self.predict(video, fps)
        footage = _open(video, fps)
        nearest = []
        if isinstance(self._viewer, MotionViewer):
            nearest = self._token_explainer.write(footage, answer.label, answer.describe(), Path(out))
        else:
            write_explanation(
                self._stored, footage, self._viewer.views(footage), answer.label, answer.describe(), Path(out)
            )
        return Explanation(**vars(answer), nearest=tuple(nearest))

    def clips(self, video: Input, fps: float = 25.0) -> np.ndarray:
        """Returns what the model looks at, and an exported function takes: RGB from 0 to 255, [views, T, H, W, 3]."""
        footage = _open(video, fps)
        viewer = self._viewer
        if isinstance(viewer, MotionViewer):
            return np.array(list(viewer.frames(footage, viewer.views(footage))), np.float32)
        return np.asarray(viewer.to_input(stack(cut_views(footage, viewer.views(footage)))))

    def _answer(self, features: ByEncoder, is_window: bool) -> Prediction:
        verdict = self._stored.judge(stacked([merged(features)]), is_window)
        top = {self.classes[number]: float(verdict.probabilities[0, number]) for number in verdict.ranking[0, :_TOP]}
        return Prediction(
            label=next(iter(top)),
            unknown=bool(verdict.unknown[0]),
            score=float(verdict.scores[0]),
            threshold=verdict.threshold,
            top=top,
            idle=bool(verdict.idle[0]),
            stranger=None if verdict.stranger is None else float(verdict.stranger[0]),
        )

    @functools.cached_property
    def _token_explainer(self) -> "TokenExplainer":
        from soar_jax.inference.token_explanation import TokenExplainer  # Matplotlib is slow to import

        return TokenExplainer(self._stored, self._dtype)


def _kind(answer: Prediction) -> tuple[bool, str | None]:
    """Windows of one kind merge: idle ones, other unknown ones, and those of each class."""
    return answer.idle, None if answer.unknown else answer.label


def _segment(windows: Sequence[Window], answers: Sequence[Prediction]) -> Segment:
    labels, counts = np.unique([answer.label for answer in answers], return_counts=True)
    return Segment(
        start=round(windows[0].start, 3),
        end=round(windows[-1].end, 3),
        label=str(labels[counts.argmax()]),
        unknown=answers[0].unknown,
        score=float(np.mean([answer.score for answer in answers])),
        threshold=answers[0].threshold,
        idle=answers[0].idle,
    )


def _open(video: Input, fps: float) -> Footage:
    if isinstance(video, Video):
        return video.media.open_whole()
    if isinstance(video, str | os.PathLike):
        return File(os.fspath(video)).open_whole()
    return array_footage(np.asarray(video), fps)
