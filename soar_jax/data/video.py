"""The record that every source yields."""

from typing import NamedTuple


class Video(NamedTuple):
    id: str  # unique within its source, and the same wherever the source is mounted
    uri: str
    label: str | None = None  # the class's name
    group: str | None = None  # videos of one group were cut from one recording
    scene: str | None = None  # where the source knows it
