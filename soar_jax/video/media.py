"""The record that every source yields."""

import math
from typing import NamedTuple

from soar_jax.runtime.errors import SoarError


class Origin(NamedTuple):
    """Which stretch of which content a video shows. It survives copying, renaming and packing."""

    digest: int
    start: float = 0.0
    end: float = math.inf


class Record(NamedTuple):
    """A video's place in a shard of a TFDS data set."""

    position: int  # the record's number in an ArrayRecord file, or its byte offset in a TFRecord file
    digest: int
    origin: Origin


class Video(NamedTuple):
    id: str  # unique within its source, and the same wherever the source is mounted
    uri: str  # a video file, a folder of frame images, or a shard
    label: str | None = None  # the class's name
    group: str | None = None  # videos of one group were cut from one recording
    start: float = 0.0  # in seconds from the first frame
    end: float = math.inf
    scene: str | None = None  # where the source knows it
    record: Record | None = None
    fault: str | None = None  # why it cannot be read, where the source already knows
    noise: str | None = None  # the kind, for a video that is drawn instead of read
    backdrop: "Video | None" = None  # the video whose background takes the place of this one's


class UnreadableVideoError(SoarError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason
