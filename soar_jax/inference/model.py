"""`soar_jax.load`: a trained model that names the action in a video, or says that it is unknown."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from soar_jax.data.canvas import cut_views
from soar_jax.data.motion.viewer import MotionViewer
from soar_jax.data.raw import stack
from soar_jax.data.viewing import Decoded, decode_all, decode_views
from soar_jax.inference.answers import Event, Explanation, Prediction, Segment
from soar_jax.inference.batching import ByEncoder, encode_all, merged, stacked
from soar_jax.inference.compiled import CompiledEncoder
from soar_jax.inference.events.finder import EventFinder
from soar_jax.inference.events.joining import Answers, without_gaps
from soar_jax.inference.events.windows import Attention
from soar_jax.inference.inputs import Input, StreamSource, open_input, open_stream
from soar_jax.inference.model_files import read_files
from soar_jax.inference.stored import StoredModel, from_files, read_model
from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.runtime.storage import AnyPath, as_path
from soar_jax.runtime.vectors import unit
from soar_jax.scoring.focus import FocusHead
from soar_jax.scoring.judge import outputs_of
from soar_jax.sources.listing import read_videos
from soar_jax.video.live.feed import Feed
from soar_jax.video.media import Video
from soar_jax.video.timed import timed_frames

if TYPE_CHECKING:
    from soar_jax.inference.token_explanation import TokenExplainer

_TOP = 5
_IDLE_SCORE = 1.0  # the strangeness of a still clip


def load(path: str | os.PathLike[str]) -> "Model":
    """Loads the model of a work directory, or one that `soar export` wrote. No code in that folder is run."""
    return Model(read_model(folder := as_path(path)), folder)


class Model:
    """Uses the views and the score that its threshold was calibrated with. `fps` is the frame rate of an array."""

    def __init__(self, stored: StoredModel, path: AnyPath) -> None:
        self.path = path  # the work directory or export that it came from
        self.classes: list[str] = stored.judge.classes
        self.threshold: float = stored.judge.calibration.threshold
        self._stored = stored
        self._viewer = stored.viewer
        self._encoders = [CompiledEncoder(encoder, self._viewer, stored.dtype) for encoder in stored.encoders]

    def predict(self, video: Input, fps: float = 25.0) -> Prediction:
        """Names the action in one video, or calls it unknown."""
        if isinstance(result := next(self.predict_all([video], fps)), SoarError):
            raise result
        return result

    def predict_all(self, videos: Iterable[Input] | Input, fps: float = 25.0) -> Iterator[Prediction | SoarError]:
        """Answers for several videos, in order and in batches. One that cannot be read gives its error instead.

        A single path is a source, such as a folder or a table, and stands for all of its videos.
        """
        for result in self._encode_inputs(videos, fps):
            yield result if isinstance(result, SoarError) else self._answer(result, is_window=False)

    def features(self, videos: Iterable[Input] | Input, fps: float = 25.0) -> np.ndarray:
        """Returns float32 embeddings [N, D] of length 1, a row for each video that `predict_all` would answer for.

        Their dot products say how alike the model finds two videos. Those of different models do not compare.
        """
        head = self._stored.judge.head
        rows = []
        for result in self._encode_inputs(videos, fps):
            if isinstance(result, SoarError):
                raise result
            features = stacked([merged(result)])
            rows.append(head.embed(features) if isinstance(head, FocusHead) else outputs_of(features, head).features)
        if not rows:
            raise SoarError("There are no videos to give features for.")
        return unit(np.concatenate(rows))

    def timeline(self, video: Input, fps: float = 25.0) -> Iterator[Segment]:
        """Divides a video of any length into named actions, unknown ones and idle time. There are no gaps."""
        footage = open_input(video, fps)
        start, end = (round(footage.clock.time_of(frame), 3) for frame in (0, footage.frames))
        idle = Segment(start, end, self.classes[0], True, max(_IDLE_SCORE, self.threshold + 1e-6), self.threshold, True)
        yield from without_gaps(self._finder.in_recording(timed_frames(footage)), idle)

    def stream(self, source: StreamSource, fps: float = 25.0) -> Iterator[Event]:
        """Follows a source for as long as it lasts, and yields each event when it starts and when it ends.

        `source` is a camera's number, an RTSP or HTTP address, "-" for standard input, a video file, or an iterable of
        uint8 RGB frames [H, W, 3] or of pairs of seconds and frame. The logger "soar_jax.stream" tells of outages and
        of dropped frames.
        """
        frames = open_stream(source, fps)
        yield from self._finder.in_stream(frames)
        if isinstance(frames, Feed):
            frames.raise_fault()

    def reloaded(self, path: str | os.PathLike[str]) -> "Model":
        """Loads a newer model, and spares loading and compiling a large encoder that this one has already."""
        model = Model(from_files(read_files(folder := as_path(path)), folder, self._stored), folder)
        if model._stored.frozen_encoders is self._stored.frozen_encoders:
            model._encoders = self._encoders
        return model

    @property
    def batch_size(self) -> int:
        """Returns how many views are encoded at once."""
        return min(encoder.batch_size for encoder in self._encoders)

    def warm_up(self) -> None:
        """Compiles all that an answer needs, so that the first one is as quick as the others."""
        if not all(encoder.has_run for encoder in self._encoders):
            decoded = self.decode(np.zeros((4, 64, 64, 3), np.uint8))
            self.answer_all([decoded] * (self.batch_size + 1))  # a full batch and a small one

    def decode(self, video: Input, fps: float = 25.0) -> Decoded:
        """Does the part of `predict` that needs no device. Many threads may call it at once."""
        footage = open_input(video, fps)
        return decode_views(footage, self._viewer, self._viewer.views(footage))

    def answer_all(self, videos: Iterable[Decoded]) -> list[Prediction]:
        """Does the rest for several videos, in batches."""
        return [self._answer(features, is_window=False) for features in self._encode(videos)]

    def explain(self, video: Input, out: str | os.PathLike[str], fps: float = 25.0) -> Explanation:
        """Writes the clips that decided, with the evidence for the best class drawn over them, as .gif or .mp4."""
        from soar_jax.inference.explanation import write_explanation  # Matplotlib is slow to import

        if Path(out).suffix.lower() not in (".gif", ".mp4"):
            raise SoarError(f"{out} must end in .gif or .mp4.")
        answer = self.predict(video, fps)
        footage = open_input(video, fps)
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
        footage = open_input(video, fps)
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

    def _encode_inputs(self, videos: Iterable[Input] | Input, fps: float) -> Iterator[ByEncoder | UnreadableVideoError]:
        if isinstance(videos, str | os.PathLike):
            videos = read_videos(os.fspath(videos))
        elif isinstance(videos, Video | bytes | bytearray) or (isinstance(videos, np.ndarray) and videos.ndim < 5):
            videos = [videos]
        items = decode_all(videos, functools.partial(open_input, fps=fps), self._viewer, workers=0)
        with contextlib.closing(items):
            yield from encode_all(self._encoders, items)

    def _encode(self, videos: Iterable[Decoded]) -> Iterator[ByEncoder]:
        return cast(Iterator[ByEncoder], encode_all(self._encoders, videos))  # it passes on only the errors it is given

    @property
    def _finder(self) -> EventFinder:
        head = self._stored.judge.head
        attention = Attention.EVERYTHING
        if isinstance(head, FocusHead):
            attention = Attention.STILLS_TOO if head.motionless.any() else Attention.MOTION

        def judge(windows: Iterable[Decoded]) -> Iterator[Answers]:
            for features in self._encode(windows):
                lenient = self._answer(features, is_window=True)
                # A network's threshold for videos is for the mean of several clips, so it suits no window.
                yield Answers(
                    self._answer(features, is_window=False) if isinstance(head, FocusHead) else lenient, lenient
                )

        return EventFinder(self._viewer, attention, judge)

    @functools.cached_property
    def _token_explainer(self) -> "TokenExplainer":
        from soar_jax.inference.token_explanation import TokenExplainer  # Matplotlib is slow to import

        return TokenExplainer(self._stored)
