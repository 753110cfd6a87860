"""Gathers the videos that a config names, and refuses sets that would spoil an experiment."""

import dataclasses
from collections.abc import Collection, Sequence

from ml_collections import ConfigDict

from soar_jax.data.holdout import with_groups
from soar_jax.data.overlap import Overlap, Roster, find_overlaps
from soar_jax.data.video_sets import VideoSet, verify
from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.terminal import warn
from soar_jax.sources.decisions import Decision, apply_decisions
from soar_jax.sources.listing import Listing, Role, absolute, list_source, named_sources

ROLES: tuple[Role, ...] = ("train", "test", "shifted", "unknown", "calibration", "outliers")
_REMEDIES = {
    "outliers": "Remove them from config.data.outliers, or the results would mean nothing.",
    "calibration": "Remove them from config.data.calibration, or the threshold would reject too many new videos.",
}


def make_sources_absolute(config: ConfigDict) -> None:
    """Respells the config's sources so that they can be found from any working folder."""
    config.data.recordings = absolute(config.data.recordings)
    for role in ROLES:
        config.data[role] = ",".join(
            f"{name.partition('/')[2]}={absolute(text)}" if "/" in name else absolute(text)
            for name, text in sources_of(config, role).items()
        )


def sources_of(config: ConfigDict, role: str) -> dict[str, str]:
    """Returns a role's sources by their sets' names: the role, "unknown/NAME", or "outliers/NAME"."""
    text = config.data[role]
    if role not in ("unknown", "outliers"):
        return {role: text} if text else {}
    named = named_sources(text, default="unknown" if role == "unknown" else "")
    return {f"{role}/{name}" if name else role: source for name, source in named.items()}


def list_videos(
    config: ConfigDict, roles: Collection[str] = ROLES, decisions: Sequence[Decision] = ()
) -> dict[str, Listing]:
    """Lists the sources of some roles, by the name of their set. One error tells of all faulty sources."""
    listed = {}
    faults = []
    for role in (role for role in ROLES if role in roles):
        for name, text in sources_of(config, role).items():
            try:
                listed[name] = list_grouped(text, role, config.data.group_pattern)
            except (SoarError, OSError) as error:
                faults.append(f"config.data.{role}: {error}")
    if faults:
        raise SoarError("\n\n".join(faults))
    grouped = with_groups([each.video() for each in decisions], config.data.group_pattern)
    decisions = [each._replace(group=video.group or "") for each, video in zip(decisions, grouped, strict=True)]
    return apply_decisions(listed, decisions)


def list_grouped(text: str, role: Role, group_pattern: str) -> Listing:
    """Lists a source, and gives each video its group."""
    videos, passed_over = list_source(text, role)
    return Listing(with_groups(videos, group_pattern), passed_over)


def overlaps_of(rosters: dict[str, Roster]) -> list[Overlap]:
    """Finds what the sets of an experiment share. Each is compared with those of the earlier roles."""
    in_order = sorted(rosters, key=lambda name: ROLES.index(name.partition("/")[0]))
    return find_overlaps({name: rosters[name] for name in in_order})


def check_overlaps(overlaps: list[Overlap]) -> None:
    """Refuses overlaps that would spoil the model or its threshold.

    The rest is no error, because official splits hold a few twins and must be used as they are.
    """
    for overlap in overlaps:
        role = overlap.name.partition("/")[0]
        is_exposed = role == "outliers" and not overlap.other.startswith(role)
        if overlap.videos and (is_exposed or (role, overlap.other) == ("calibration", "train")):
            raise SoarError(f"{overlap.describe()[0]}\n{_REMEDIES[role]}")


def verify_sets(listed: dict[str, Listing], config: ConfigDict, examined: dict[int, int]) -> dict[str, VideoSet]:
    """Makes sure of each set's videos, and says what its source passed over."""
    sets = {}
    for name, (videos, passed_over) in listed.items():
        sentences = tuple(passed_over.describe())
        for sentence in sentences:
            warn(f"{name}: {sentence}")
        verified = verify(name, videos, config.data.workers, config.data.tolerance, examined)
        sets[name] = dataclasses.replace(verified, passed_over=sentences)
    if "train" in sets:
        train = sets["train"]
        readable = {video.label for video, digest in zip(train.videos, train.digests, strict=True) if digest}
        if lost := sorted({str(video.label) for video in train.videos if video.label not in readable}):
            raise SoarError(f"No training video of {some_of(lost)} can be read. Replace them, or drop the class.")
    return sets
