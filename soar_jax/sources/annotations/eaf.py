"""ELAN's own files, .eaf."""

import collections
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import msgspec

from soar_jax.runtime.errors import SoarError
from soar_jax.sources.annotations.documents import Count, checked
from soar_jax.sources.annotations.locating import paths_in
from soar_jax.sources.annotations.marks import Mark
from soar_jax.sources.folders import is_video_file

_Span = tuple[float, float]  # in milliseconds


class _Media(msgspec.Struct, rename="upper"):
    media_url: str = ""
    relative_media_url: str = ""
    mime_type: str = ""
    time_origin: Count = 0  # the time in the video at which the annotations' clock starts


class _Slot(msgspec.Struct, rename="upper"):
    time_slot_id: str
    time_value: Count | None = None


class _Annotation(msgspec.Struct, rename="upper"):
    """It lies between two time slots, or refers to an annotation of the parent tier."""

    annotation_id: str
    time_slot_ref1: str = ""
    time_slot_ref2: str = ""
    annotation_ref: str = ""
    previous_annotation: str = ""
    value: str = ""


def read_eaf(path: Path, root: Element) -> Iterator[Mark]:
    """Yields the annotations of all tiers, at their times in the first video that the file links."""
    if (header := root.find("HEADER")) is not None and header.get("TIME_UNITS", "milliseconds") != "milliseconds":
        raise SoarError(f"{path} counts time in {header.get('TIME_UNITS')}. Save it again with ELAN, in milliseconds.")
    names, origin = _video(path, root)
    slots = [checked(slot.attrib, _Slot, f"{path}, {slot.get('TIME_SLOT_ID')}") for slot in root.iter("TIME_SLOT")]
    times: dict[str, float] = {slot.time_slot_id: slot.time_value for slot in slots if slot.time_value is not None}
    spans: dict[str, _Span] = {}
    for tier in _parents_first(path, root.findall("TIER")):
        name = tier.get("TIER_ID", "")
        annotations = [_annotation(f"{path}, tier {name}", element) for element in tier.iterfind("ANNOTATION/*")]
        _place_unaligned(annotations, times)
        spans |= _aligned_spans(annotations, times) | _referred_spans(annotations, spans)
        for annotation in annotations:
            span = spans.get(annotation.annotation_id, (0, 0))  # what has no length is passed over, and counted
            start, end = ((time + origin) / 1000 for time in span)
            yield Mark(path, f"annotation {annotation.annotation_id}", names, annotation.value, start, end, tier=name)


def _video(path: Path, root: Element) -> tuple[tuple[str, ...], int]:
    """The video's names and time origin. A file that links no video goes with the one of its own name."""
    for element in root.iter("MEDIA_DESCRIPTOR"):
        media = checked(element.attrib, _Media, f"{path}, MEDIA_DESCRIPTOR")
        names = paths_in(media.relative_media_url) + paths_in(media.media_url)
        if names and (media.mime_type.startswith("video") or is_video_file(names[0])):
            return names, media.time_origin
    return (path.stem,), 0


def _annotation(place: str, element: Element) -> _Annotation:
    return checked(element.attrib | {"VALUE": element.findtext("ANNOTATION_VALUE", "")}, _Annotation, place)


def _parents_first(path: Path, tiers: list[Element]) -> list[Element]:
    ids = {tier.get("TIER_ID", "") for tier in tiers}
    children = collections.defaultdict(list)
    for tier in tiers:
        children[tier.get("PARENT_REF") if tier.get("PARENT_REF") in ids else None].append(tier)
    ordered = children.pop(None, [])
    for tier in ordered:  # the list grows as it is walked
        ordered += children.pop(tier.get("TIER_ID", ""), [])
    if children:
        raise SoarError(f"{path}: the tier {next(iter(children))} depends on itself. Mend its PARENT_REF.")
    return ordered


def _place_unaligned(annotations: list[_Annotation], times: dict[str, float]) -> None:
    """Spreads the slots that have no time evenly between those that have, as ELAN shows them."""
    following = {annotation.time_slot_ref1: annotation.time_slot_ref2 for annotation in annotations}
    for first in [slot for slot in following if slot in times]:
        unaligned = []
        slot = following[first]
        while slot not in times and slot in following:
            unaligned.append(slot)
            slot = following.pop(slot)
        if slot in times:
            share = (times[slot] - times[first]) / (len(unaligned) + 1)
            times |= {inner: round(times[first] + number * share) for number, inner in enumerate(unaligned, 1)}


def _aligned_spans(annotations: list[_Annotation], times: dict[str, float]) -> dict[str, _Span]:
    return {
        annotation.annotation_id: (times[annotation.time_slot_ref1], times[annotation.time_slot_ref2])
        for annotation in annotations
        if annotation.time_slot_ref1 in times and annotation.time_slot_ref2 in times
    }


def _referred_spans(annotations: list[_Annotation], known: dict[str, _Span]) -> dict[str, _Span]:
    """Annotations that refer to the same parent share its time evenly, each after its previous one."""
    families = collections.defaultdict[str, dict[str, str]](dict)
    for annotation in annotations:
        if annotation.annotation_ref in known:
            families[annotation.annotation_ref][annotation.previous_annotation] = annotation.annotation_id
    spans: dict[str, _Span] = {}
    for parent, following in families.items():
        start, end = known[parent]
        share = (end - start) / len(following)
        child = ""
        for number in range(len(following)):
            if not (child := following.get(child, "")):
                break
            spans[child] = round(start + number * share), round(start + (number + 1) * share)
    return spans
