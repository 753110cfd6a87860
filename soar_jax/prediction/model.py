"""`soar_jax.load`: a trained model that names the action in a video, or says that it is unknown."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from soar_jax.data.canvas import cut_views
from soar_jax.data.footage import Footage, array_footage, open_whole
from soar_jax.data.raw import stack
from soar_jax.data.sampling import View, evaluation_views, span, window_views
from soar_jax.data.video import UnreadableVideoError, Video
from soar_jax.errors import SoarError
from soar_jax.evaluation import rules
from soar_jax.evaluation.forward import recognition
from soar_jax.evaluation.inference import infer
from soar_jax.evaluation.outputs import Outputs
from soar_jax.prediction.stored import StoredModel, find_model, read_model
from soar_jax.settings import evaluation_side
from soar_jax.storage import Arrays, as_path
from soar_jax.training.devices import data_mesh
from soar_jax.training.preprocess import rgb_clips

Input = str | os.PathLike[str] | np.ndarray  # a video file, a folder of frame images, or uint8 RGB [N, H, W, 3]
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
    return Model(read_model(find_model(as_path(path))))


class Model:
    """Uses the views and the score that its threshold was calibrated with. `fps` is the frame rate of an array."""

    def __init__(self, stored: StoredModel) -> None:
        self.classes: list[str] = stored.classes
        self.threshold: float = stored.calibration.threshold
        self._stored, self._config = stored, stored.config
        self._network = recognition(stored.recognizer, stored.config, data_mesh())

    def predict(self, video: Input, fps: float = 25.0) -> Prediction:
        if isinstance(result := next(self.predict_all([video], fps)), SoarError):
            raise result
        return result

    def predict_all(self, videos: Sequence[Input], fps: float = 25.0) -> Iterator[Prediction | SoarError]:
        """In order and in batches. A video that cannot be read gives its error in place of a prediction."""
        for result in infer(self._network, videos, lambda video: self._views(_open(video, fps)), workers=0):
            yield result if isinstance(result, SoarError) else self._judge(result, 1, self.threshold)[0]

    def timeline(self, video: Input, fps: float = 25.0) -> Iterator[Segment]:
        """Judges a video of any length window by window. The segments cover it without gaps."""
        footage, clip, crops = _open(video, fps), self._config.clip, self._config.test.crops
        length, times, threshold = span(footage, clip), footage.times(), self._stored.calibration.window_threshold
        starts, last_start = range(0, footage.frames, length), max(footage.frames - length, 0)
        chunks = [starts[first : first + _WINDOWS_AT_ONCE] for first in range(0, len(starts), _WINDOWS_AT_ONCE)]

        def views(chunk: range) -> tuple[Footage, list[View]]:
            return footage, window_views(footage, clip, [min(start, last_start) for start in chunk], crops)

        def windows() -> Iterator[tuple[int, Prediction]]:
            for chunk, result in zip(chunks, infer(self._network, chunks, views, _TIMELINE_WORKERS), strict=True):
                if isinstance(result, UnreadableVideoError):
                    raise result
                yield from zip(chunk, self._judge(result, len(chunk), threshold), strict=True)

        for _, run in itertools.groupby(windows(), key=lambda window: window[1].unknown or window[1].label):
            firsts, answers = zip(*run, strict=True)
            labels, counts = np.unique([answer.label for answer in answers], return_counts=True)
            start, end = times[[firsts[0], min(firsts[-1] + length, footage.frames)]].round(3).tolist()
            score = float(np.mean([answer.score for answer in answers]))
            yield Segment(start, end, str(labels[counts.argmax()]), answers[0].unknown, score, threshold)

    def explain(self, video: Input, out: str | os.PathLike[str], fps: float = 25.0) -> Prediction:
        """Writes the clips that decided, with the evidence for the best class drawn over them, as .gif or .mp4."""
        from soar_jax.prediction.explanation import write_explanation  # Matplotlib is slow to import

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

    def _judge(self, views: Arrays, count: int, threshold: float) -> list[Prediction]:
        """`views` are those of `count` videos or windows, one after the other."""
        fusion = self._stored.fusion
        logits = fusion(views["logits"], views["anchor_features"]) if fusion else views["logits"]
        outputs = Outputs.unnamed(*(x.reshape(count, -1, x.shape[-1]) for x in (logits, views["view_features"])))
        scores, evidence = self._stored.scorer(outputs).tolist(), self._stored.evidence
        ranked = zip(rules.ranking(outputs, evidence)[:, :_TOP], rules.probabilities(outputs, evidence), strict=True)
        tops = [{self.classes[number]: float(shares[number]) for number in best} for best, shares in ranked]
        # A score that is not a number must not pass for known.
        return [
            Prediction(next(iter(top)), not s <= threshold, s, threshold, top)
            for top, s in zip(tops, scores, strict=True)
        ]


def _open(video: Input, fps: float) -> Footage:
    if isinstance(video, str | os.PathLike):
        return open_whole(Video(os.fspath(video), os.fspath(video)))
    return array_footage(np.asarray(video), fps)
