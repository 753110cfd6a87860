"""`soar_jax.load`: a trained model that names the action in a video, or says that it is unknown."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from soar_jax.config.settings import evaluation_side
from soar_jax.data.canvas import cut_views
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import stack
from soar_jax.data.views import View, evaluation_views, span, time_at, window_views
from soar_jax.inference.batching import infer
from soar_jax.inference.compiled import recognition
from soar_jax.inference.stored import StoredModel, read_model
from soar_jax.runtime.devices import data_mesh
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import Arrays, as_path
from soar_jax.sources.listing import read_videos
from soar_jax.video.footage import Footage, array_footage, open_whole
from soar_jax.video.media import UnreadableVideoError, Video

Input = str | os.PathLike[str] | np.ndarray | Video  # a file, a folder of frames, uint8 RGB [N, H, W, 3] or a record
_TOP = 5
_WINDOWS_AT_ONCE, _TIMELINE_WORKERS = 6, 2  # together they bound a timeline's memory


@dataclasses.dataclass(frozen=True)
class Prediction:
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
    """The model of a work directory, or one that `soar export` wrote. No code in that folder is run."""
    return Model(read_model(as_path(path)))


class Model:
    """Uses the views and the score that its threshold was calibrated with. `fps` is the frame rate of an array."""

    def __init__(self, stored: StoredModel) -> None:
        self.classes: list[str] = stored.judge.classes
        self.threshold: float = stored.judge.calibration.threshold
        self._stored, self._config = stored, stored.config
        self._network = recognition(stored.recognizer, stored.config, data_mesh())

    def predict(self, video: Input, fps: float = 25.0) -> Prediction:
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
        for result in infer(self._network, videos, lambda video: self._views(_open(video, fps)), workers=0):
            yield result if isinstance(result, SoarError) else self._answers(result, 1, are_windows=False)[0]

    def timeline(self, video: Input, fps: float = 25.0) -> Iterator[Segment]:
        """Judges a video of any length window by window. The segments cover it without gaps."""
        footage, clip, crops = _open(video, fps), self._config.clip, self._config.test.crops
        length, threshold = span(footage, clip), self._stored.judge.calibration.window_threshold
        starts, last_start = range(0, footage.frames, length), max(footage.frames - length, 0)
        chunks = [starts[first : first + _WINDOWS_AT_ONCE] for first in range(0, len(starts), _WINDOWS_AT_ONCE)]

        def views(chunk: range) -> tuple[Footage, list[View]]:
            return footage, window_views(footage, clip, [min(start, last_start) for start in chunk], crops)

        def windows() -> Iterator[tuple[int, Prediction]]:
            for chunk, result in zip(chunks, infer(self._network, chunks, views, _TIMELINE_WORKERS), strict=True):
                if isinstance(result, UnreadableVideoError):
                    raise result
                yield from zip(chunk, self._answers(result, len(chunk), are_windows=True), strict=True)

        for _, run in itertools.groupby(windows(), key=lambda window: window[1].unknown or window[1].label):
            firsts, answers = zip(*run, strict=True)
            labels, counts = np.unique([answer.label for answer in answers], return_counts=True)
            steps = firsts[0], min(firsts[-1] + length, footage.frames)
            start, end = (round(time_at(step, footage, clip), 3) for step in steps)
            score = float(np.mean([answer.score for answer in answers]))
            yield Segment(start, end, str(labels[counts.argmax()]), answers[0].unknown, score, threshold)

    def explain(self, video: Input, out: str | os.PathLike[str], fps: float = 25.0) -> Prediction:
        """Writes the clips that decided, with the evidence for the best class drawn over them, as .gif or .mp4."""
        from soar_jax.inference.explanation import write_explanation

        if Path(out).suffix.lower() not in (".gif", ".mp4"):
            raise SoarError(f"{out} must end in .gif or .mp4.")
        answer = self.predict(video, fps)
        caption = f"unknown (nearest: {answer.label})" if answer.unknown else answer.label
        write_explanation(self._stored, *self._views(_open(video, fps)), answer.label, caption, Path(out))
        return answer

    def clips(self, video: Input, fps: float = 25.0) -> np.ndarray:
        """What the network sees: float32 RGB from 0 to 255, [views, T, S, S, 3]. The exported function takes these."""
        return np.asarray(rgb_clips(stack(cut_views(*self._views(_open(video, fps)))), evaluation_side(self._config)))

    def _views(self, footage: Footage) -> tuple[Footage, list[View]]:
        return footage, evaluation_views(footage, self._config.clip, self._config.test.clips, self._config.test.crops)

    def _answers(self, views: Arrays, count: int, are_windows: bool) -> list[Prediction]:
        """`views` are those of `count` videos or windows, one after the other."""
        features = {name: values.reshape(count, -1, *values.shape[1:]) for name, values in views.items()}
        verdicts, answers = self._stored.judge(features, are_windows), []
        for row, best in enumerate(verdicts.ranking[:, :_TOP]):
            top = {self.classes[number]: float(verdicts.probabilities[row, number]) for number in best}
            score, unknown = float(verdicts.scores[row]), bool(verdicts.unknown[row])
            answers.append(Prediction(self.classes[best[0]], unknown, score, verdicts.threshold, top))
        return answers


def _open(video: Input, fps: float) -> Footage:
    if isinstance(video, Video):
        return open_whole(video)
    if isinstance(video, str | os.PathLike):
        return open_whole(Video(os.fspath(video), os.fspath(video)))
    return array_footage(np.asarray(video), fps)
