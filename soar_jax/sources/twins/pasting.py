"""Moves what moves in one video onto the still background of another, to test how much a model leans on the scene."""

import collections
import dataclasses
import functools
import zlib
from collections.abc import Iterator

import av
import cv2
import numpy as np

from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.runtime.storage import short_digest
from soar_jax.sources.classes import class_key, plain_spelling
from soar_jax.sources.twins.base import Twin
from soar_jax.sources.twins.stills import LARGEST_SIDE, median_picture
from soar_jax.video.footage import Footage
from soar_jax.video.media import Video
from soar_jax.video.pictures import Geometry

_LEAST_CHANGE = 20  # of 255, in any channel
_BLUR = 1 / 64  # of the short side: it drops specks, closes holes and softens the seam


@dataclasses.dataclass(frozen=True, slots=True)
class Pasted(Twin):
    """The moving parts of the original on the background of `backdrop`."""

    backdrop: Video

    def open(self) -> Footage:
        action = self.original.open()
        scene = self.backdrop.media.open()
        size = action.geometry.shrunk(LARGEST_SIDE)

        @functools.cache
        def backgrounds() -> list[np.ndarray]:
            return [median_picture(each, size) for each in (action, scene)]

        def decode(numbers: list[int]) -> Iterator[av.VideoFrame]:
            for _, frame in action.rgb_bytes(numbers, size):
                yield av.VideoFrame.from_ndarray(_paste(frame, *backgrounds()), "rgb24")

        return Footage(action.clock, Geometry(size), decode, action.truncated)

    def digest(self) -> int:
        scene = self.backdrop.media
        return short_digest(repr((self.original.digest(), scene.digest(), *scene.stretch)).encode())

    def examine(self, every_frame: bool) -> int:
        self.original.examine(every_frame)
        try:
            self.backdrop.media.examine(every_frame)
        except UnreadableVideoError as error:
            raise UnreadableVideoError(self.name, f"its scene is from {self.backdrop.id}: {error.reason}") from error
        return self.digest()


def with_backdrops(videos: list[Video], scenes: list[Video], same_class: bool) -> list[Video]:
    """Gives each video one of the `scenes`, of its own class or of any other, chosen by its id alone."""
    by_class = collections.defaultdict(list)
    for scene in scenes:
        by_class[class_key(scene.label or "")].append(scene)
    allowed = {
        key: [
            members for other, members in by_class.items() if (other == key if same_class else other != key or not key)
        ]
        for key in {class_key(video.label or "") for video in videos}
    }

    def backdrop(video: Video) -> Video:
        rng = np.random.default_rng(zlib.crc32(video.id.encode()))
        if classes := allowed[class_key(video.label or "")]:
            members = classes[rng.integers(len(classes))]
            first = int(rng.integers(len(members)))
            for scene in (members[place - len(members)] for place in range(first, first + len(members))):
                if not _same_recording(video, scene):
                    return scene
        kind = "its own" if same_class else "another"
        raise SoarError(f"{video.id} needs the scene of another recording of {kind} class. Name a source that has one.")

    return [video._replace(media=Pasted(video.media, backdrop(video))) for video in videos]


def _paste(frame: np.ndarray, background: np.ndarray, backdrop: np.ndarray) -> np.ndarray:
    """Keeps a uint8 RGB frame [H, W, 3] where it differs from its own background, and shows the backdrop elsewhere."""
    changed = functools.reduce(np.maximum, cv2.split(cv2.absdiff(frame, background))) > _LEAST_CHANGE
    spread = _BLUR * min(changed.shape)
    nearby = cv2.GaussianBlur(changed.astype(np.float32), (0, 0), spread, borderType=cv2.BORDER_REFLECT)
    opacity = (5 * nearby - 1).clip(0, 1)
    return cv2.blendLinear(frame, backdrop, opacity, 1 - opacity)


def _same_recording(video: Video, other: Video) -> bool:
    same_group = video.group is not None and plain_spelling(video.group) == plain_spelling(other.group or "")
    return same_group or video.media.recording == other.media.recording
