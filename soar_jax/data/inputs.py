"""Gathers the videos that a config names, and refuses sets that would spoil an experiment."""

import itertools
import sys
from collections.abc import Collection

from ml_collections import ConfigDict

from soar_jax.data.classes import class_numbers
from soar_jax.data.overlap import shared_videos
from soar_jax.data.sources import Role, absolute, named_sources, read_source
from soar_jax.data.verification import VideoSet, verify
from soar_jax.data.video import Video
from soar_jax.errors import SoarError, some_of

ROLES: tuple[Role, ...] = ("train", "test", "shifted", "unknown", "outliers")


def make_sources_absolute(config: ConfigDict) -> None:
    data = config.data
    data.update({role: absolute(data[role]) for role in ROLES if role != "unknown"})
    data.unknown = ",".join(f"{name}={absolute(text)}" for name, text in named_sources(data.unknown).items())


def list_videos(config: ConfigDict, roles: Collection[Role] = ROLES) -> dict[str, list[Video]]:
    """The videos by role, and under "unknown/NAME". One error tells of all faulty sources."""
    listed, faults = {}, []
    for role in (role for role in ROLES if role in roles and config.data[role]):
        sources: dict[str, str] = {role: config.data[role]}
        if role == "unknown":
            sources = {f"unknown/{name}": text for name, text in named_sources(config.data.unknown).items()}
        for name, text in sources.items():
            try:
                listed[name] = read_source(text, role)
            except (SoarError, OSError) as error:
                faults.append(f"config.data.{role}: {error}")
    if faults:
        raise SoarError("\n\n".join(faults))
    return listed


def check_classes(listed: dict[str, list[Video]], classes: list[str]) -> None:
    for role in ("test", "shifted"):
        class_numbers([video.label for video in listed.get(role, [])], classes, role)


def verify_sets(listed: dict[str, list[Video]], config: ConfigDict) -> dict[str, VideoSet]:
    sets = {name: verify(name, videos, config.data.workers, config.data.tolerance) for name, videos in listed.items()}
    for first, second in itertools.combinations(sets, 2):
        if shared := shared_videos(sets[second], sets[first]):
            finding = f"{len(shared)} video(s) of {second} are also in {first}:\n  " + some_of(shared, "\n  ")
            if second == "outliers":
                raise SoarError(f"{finding}\nRemove them from config.data.outliers, or the results would mean nothing.")
            # Not an error, because official splits hold a few such twins and must be used as they are.
            print(f"Warning: {finding}", file=sys.stderr)
    if "train" in sets:
        train = sets["train"]
        readable = {video.label for video, digest in zip(train.videos, train.digests, strict=True) if digest}
        if lost := sorted({str(video.label) for video in train.videos if video.label not in readable}):
            raise SoarError(f"No training video of {some_of(lost)} can be read. Replace them, or drop the class.")
    return sets
