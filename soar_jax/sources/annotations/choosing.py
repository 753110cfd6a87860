"""Picks the tiers and the subset that a source means, and asks where that is not clear."""

import collections

from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.sources.annotations.marks import Mark, listed

_TRAINING = ("training", "train")
_TESTING = ("validation", "val", "testing", "test")  # ActivityNet's test labels are not public
_MOST_NAMED = 20


def of_tiers(source: str, marks: list[Mark], option: str) -> list[Mark]:
    """Keeps the tiers that `option` names. Without it, all tiers that have labels must say the same."""
    if option:
        wanted = _named(source, "tier", option, [mark.tier for mark in marks])
        return [mark for mark in marks if mark.tier in wanted]
    labelled = {mark.tier for mark in marks if mark.label}
    marks = [mark for mark in marks if mark.tier in labelled] or marks
    contents = collections.defaultdict(set)
    for mark in marks:
        if mark.tier:
            contents[mark.tier].add((mark.names, mark.label, mark.start, mark.end))
    if len(set(map(frozenset, contents.values()))) > 1:
        counts = [f"{tier} ({len(content)})" for tier, content in contents.items()]
        raise SoarError(
            f"{source} has several tiers of annotations: {some_of(counts, limit=_MOST_NAMED)}. Name the one that "
            f"holds the actions, as in ::tier={next(iter(contents))}, or several with commas between them."
        )
    return marks


def of_subset(source: str, marks: list[Mark], option: str, training: bool) -> list[Mark]:
    """Keeps the subsets that `option` names, or else the only one, or else the one for training or for testing."""
    if option:
        wanted = _named(source, "subset", option, [mark.subset for mark in marks])
        return [mark for mark in marks if mark.subset in wanted]
    subsets = {mark.subset.lower(): mark.subset for mark in marks}
    if len(subsets.keys() - {""}) <= 1:
        return marks
    usual = [name for name in (_TRAINING if training else _TESTING) if name in subsets]
    # A set without a training subset, such as THUMOS14, trains on the one that it calls validation.
    if not usual or subsets.keys().isdisjoint(_TRAINING):
        names = [name for name in subsets.values() if name]
        raise SoarError(f"{source} has the subsets {some_of(names)}. Name one, as in ::subset={names[0]}")
    return [mark for mark in marks if mark.subset.lower() == usual[0]]


def _named(source: str, kind: str, option: str, present: list[str]) -> list[str]:
    known = list(filter(None, dict.fromkeys(present)))
    if not known:
        raise SoarError(f"{source} has no {kind}s. Leave out ::{kind}.")
    whole, *parts = listed(option)
    wanted = [whole] if whole in known else parts
    if absent := [name for name in wanted if name not in known]:
        raise SoarError(
            f"{source} has no annotations in a {kind} {absent[0]!r}. Choose from {some_of(known, limit=_MOST_NAMED)}."
        )
    return wanted
