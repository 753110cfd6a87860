"""`soar_jax.load`: a trained model that names the action in a video, or says that it is unknown."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from soar_jax.data.canvas import cut_views, decode_all, decode_windows
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import stack
from soar_jax.data.views import Window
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


@dataclasses.dataclass(frozen=True)
class Segment:
    """Consecutive windows with the same answer."""

    start: float  # in seconds
    end: float
    label: str  # the best known class of most of them
    unknown: bool
    score: float  # their mean
    threshold: float


def load(path: str | os.PathLike[str]) -> "Model":
    """Loads the model of a work directory, or one that `soar export` wrote. No code in that folder is run."""
    return Model(read_model(as_path(path)))


class Model:
    """Uses the views and the score that its threshold was calibrated with. `fps` is the frame rate of an array."""

    def __init__(self, stored: StoredModel) -> None:
        self.classes: list[str] = stored.judge.classes
        self.threshold: float = stored.judge.calibration.threshold
        self._stored = stored
        self._viewer = viewer = stored.viewer
        dtype = compute_dtype(stored.settings["model.precision"])
        views = viewer.clips * viewer.crops
        self._encoders = [CompiledEncoder(encoder, viewer.side, dtype, views) for encoder in stored.encoders]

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
            for result in encode_all(self._encoders, decode_windows(footage, windows)):
                assert not isinstance(result, SoarError)  # decoding raises it
                yield self._answer(result, is_window=True)

        judged = zip(windows, answers(), strict=True)
        for _, run in itertools.groupby(judged, key=lambda pair: pair[1].unknown or pair[1].label):
            yield _segment(*zip(*run, strict=True))

    def explain(self, video: Input, out: str | os.PathLike[str], fps: float = 25.0) -> Prediction:
        """Writes the clips that decided, with the evidence for the best class drawn over them, as .gif or .mp4."""
        from soar_jax.inference.explanation import write_explanation

        if Path(out).suffix.lower() not in (".gif", ".mp4"):
            raise SoarError(f"{out} must end in .gif or .mp4.")
        answer = self.predict(video, fps)
        caption = f"unknown (nearest: {answer.label})" if answer.unknown else answer.label
        footage = _open(video, fps)
        write_explanation(self._stored, footage, self._viewer.views(footage), answer.label, caption, Path(out))
        return answer

    def clips(self, video: Input, fps: float = 25.0) -> np.ndarray:
        """Returns what the network sees, and the exported function takes: RGB from 0 to 255, [views, T, S, S, 3]."""
        footage = _open(video, fps)
        return np.asarray(rgb_clips(stack(cut_views(footage, self._viewer.views(footage))), self._viewer.side))

    def _answer(self, features: ByEncoder, is_window: bool) -> Prediction:
        verdict = self._stored.judge(stacked([merged(features)]), is_window)
        top = {self.classes[number]: float(verdict.probabilities[0, number]) for number in verdict.ranking[0, :_TOP]}
        return Prediction(next(iter(top)), bool(verdict.unknown[0]), float(verdict.scores[0]), verdict.threshold, top)


def _segment(windows: Sequence[Window], answers: Sequence[Prediction]) -> Segment:
    labels, counts = np.unique([answer.label for answer in answers], return_counts=True)
    return Segment(
        start=round(windows[0].start, 3),
        end=round(windows[-1].end, 3),
        label=str(labels[counts.argmax()]),
        unknown=answers[0].unknown,
        score=float(np.mean([answer.score for answer in answers])),
        threshold=answers[0].threshold,
    )


def _open(video: Input, fps: float) -> Footage:
    if isinstance(video, Video):
        return video.media.open_whole()
    if isinstance(video, str | os.PathLike):
        return File(os.fspath(video)).open_whole()
    return array_footage(np.asarray(video), fps)
