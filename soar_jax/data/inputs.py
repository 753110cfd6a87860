"""Gathers the videos that a config names, and refuses sets that would spoil an experiment."""

import itertools
import sys
from collections.abc import Collection

import numpy as np
from ml_collections import ConfigDict

from soar_jax.data.classes import class_numbers
from soar_jax.data.holdout import with_groups
from soar_jax.data.overlap import shared_videos
from soar_jax.data.sources import Role, absolute, named_sources, read_source
from soar_jax.data.verification import VideoSet, location, verify
from soar_jax.data.video import Origin, Video
from soar_jax.errors import SoarError, some_of

ROLES: tuple[Role, ...] = ("train", "test", "shifted", "unknown", "calibration", "outliers")
_REMEDIES = {
    "outliers": "Remove them from config.data.outliers, or the results would mean nothing.",
    "calibration": "Remove them from config.data.calibration, or the threshold would reject too many new videos.",
}


def make_sources_absolute(config: ConfigDict) -> None:
    for role in ROLES:
        config.data[role] = ",".join(
            f"{name.partition('/')[2]}={absolute(text)}" if "/" in name else absolute(text)
            for name, text in sources_of(config, role).items()
        )


def sources_of(config: ConfigDict, role: str) -> dict[str, str]:
    """By the name of their set: the role, "unknown/NAME", or "outliers/NAME" for outliers that have names."""
    text = config.data[role]
    if role not in ("unknown", "outliers"):
        return {role: text} if text else {}
    named = named_sources(text, default="unknown" if role == "unknown" else "")
    return {f"{role}/{name}" if name else role: source for name, source in named.items()}


def list_videos(config: ConfigDict, roles: Collection[str] = ROLES) -> dict[str, list[Video]]:
    """The videos by the name of their set. One error tells of all faulty sources."""
    listed, faults = {}, []
    for role in (role for role in ROLES if role in roles):
        for name, text in sources_of(config, role).items():
            try:
                listed[name] = with_groups(read_source(text, role), config.data.group_pattern)
            except (SoarError, OSError) as error:
                faults.append(f"config.data.{role}: {error}")
    if faults:
        raise SoarError("\n\n".join(faults))
    return listed


def check_classes(listed: dict[str, list[Video]], classes: list[str]) -> None:
    for role in ("test", "shifted", "calibration"):
        class_numbers([video.label for video in listed.get(role, [])], classes, role)


def refuse_trained(calibration: VideoSet, trained: np.ndarray) -> None:
    """`trained` has the digests of the training source. Stretches of a file are let through, as they may differ."""
    same = np.flatnonzero(np.isin(calibration.digests, trained[trained != 0])).tolist()
    if seen := [location(calibration.videos[n]) for n in same if calibration.origin(n)[1:] == Origin(0)[1:]]:
        raise SoarError(
            f"{len(seen)} video(s) of calibration are also in train: {some_of(seen)}\n{_REMEDIES['calibration']}"
        )


def verify_sets(listed: dict[str, list[Video]], config: ConfigDict, examined: dict[int, int]) -> dict[str, VideoSet]:
    data = config.data
    sets = {name: verify(name, videos, data.workers, data.tolerance, examined) for name, videos in listed.items()}
    for first, second in itertools.combinations(sets, 2):
        if shared := shared_videos(sets[second], sets[first]):
            finding = f"{len(shared)} video(s) of {second} are also in {first}:\n  " + some_of(shared, "\n  ")
            role = second.partition("/")[0]
            if (role == "outliers" and not first.startswith(role)) or (role, first) == ("calibration", "train"):
                raise SoarError(f"{finding}\n{_REMEDIES[role]}")
            # Not an error, because official splits hold a few such twins and must be used as they are.
            print(f"Warning: {finding}", file=sys.stderr)
    if "train" in sets:
        train = sets["train"]
        readable = {video.label for video, digest in zip(train.videos, train.digests, strict=True) if digest}
        if lost := sorted({str(video.label) for video in train.videos if video.label not in readable}):
            raise SoarError(f"No training video of {some_of(lost)} can be read. Replace them, or drop the class.")
    return sets
