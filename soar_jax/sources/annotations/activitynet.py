"""ActivityNet's JSON, which many other sets of long videos have taken up."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from soar_jax.sources.annotations.documents import Seconds, checked
from soar_jax.sources.annotations.marks import Mark


class _Annotation(msgspec.Struct):
    segment: tuple[Seconds, Seconds]
    label: str | int = ""


class _Entry(msgspec.Struct):
    subset: str = ""
    annotations: list[_Annotation] = []


def read_activitynet(path: Path, document: dict[str, Any]) -> Iterator[Mark]:
    """Yields the segments of all subsets. A video's file is called `v_ID` or `ID`, with any ending."""
    for name, content in checked(document["database"], dict[str, Any], f"{path}, key database").items():
        key = f"key database/{name}"
        entry = checked(content, _Entry, f"{path}, {key}")
        for annotation in entry.annotations:
            start, end = annotation.segment
            yield Mark(path, key, (f"v_{name}", name), str(annotation.label), start, end, subset=entry.subset)
