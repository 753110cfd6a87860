"""Brings Label Studio's two exports, JSON and JSON-MIN, to one form: each video's annotations, by annotator."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.sources.annotations.documents import checked
from soar_jax.sources.annotations.locating import paths_in
from soar_jax.sources.folders import is_video_file

_VIDEO_KEYS = ("video", "video_url")  # as the templates call them
_BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "state")
_IMAGE = re.compile(r"\.(jpe?g|png|bmp|tiff?|webp)\b", re.IGNORECASE)


class Result(msgspec.Struct):
    """What one control of the labelling interface says of a region, or of the whole video."""

    from_name: str = ""
    value: dict[str, Any] = {}


class Annotation(msgspec.Struct):
    """One annotator's work on one task."""

    result: list[Result] | None = None
    completed_by: int | str | dict[str, Any] | None = None
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None

    @property
    def annotator(self) -> str:
        """Returns the annotator's address, or else their number."""
        who = self.completed_by
        return str(who.get("email") or who.get("id") if isinstance(who, dict) else who)


class Task(NamedTuple):
    """A video and its annotations."""

    key: str
    annotations: list[Annotation]


class _FullTask(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[Annotation] = []


def is_task(record: object) -> bool:
    """Tells whether a part of a JSON file is a task of either export."""
    return isinstance(record, dict) and (_is_full(record) or "annotation_id" in record or "annotator" in record)


def read_tasks(path: Path, records: list[Any]) -> dict[str, Task]:
    """Returns the tasks by their videos' addresses, without cancelled annotations."""
    tasks: dict[str, Task] = {}
    for number, content in enumerate(records, 1):
        record = checked(content, dict[str, Any], f"{path}, entry {number}")
        key = f"task {record.get('id', number)}"
        place = f"{path}, {key}"
        if _is_full(record):
            full = checked(record, _FullTask, place)
            address = full.data[_video_key(place, full.data)]
            annotations = full.annotations
        else:
            video_key = _video_key(place, record)
            address = record[video_key]
            annotations = _short_annotations(place, record, video_key)
        task = tasks.setdefault(address, Task(key, []))
        task.annotations.extend(annotation for annotation in annotations if not annotation.was_cancelled)
    return tasks


def _is_full(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict)


def _video_key(place: str, data: dict[str, Any]) -> str:
    texts = {key: value for key, value in data.items() if isinstance(value, str) and paths_in(value)}
    if usual := [key for key in _VIDEO_KEYS if key in texts]:
        return usual[0]
    videos = {value: key for key, value in texts.items() if is_video_file(paths_in(value)[0])}
    if len(videos) > 1:
        keys = some_of(list(videos.values()))
        raise SoarError(f"{place} has several videos, under {keys}. Rename the key of the one to use to 'video'.")
    if not videos:
        kind = "images" if any(map(_IMAGE.search, texts.values())) else "other data"
        raise SoarError(
            f"{place} names no video: this is a Label Studio export of {kind}. Export a project that labels videos."
        )
    return next(iter(videos.values()))


def _short_annotations(place: str, record: dict[str, Any], video_key: str) -> list[Annotation]:
    """JSON-MIN has the task's data, then its id, then a key for each control. A single choice is bare text."""
    keys = list(record)
    if "id" in keys[keys.index(video_key) :]:
        keys = keys[keys.index("id") :]
    results = []
    for key in keys:
        if key not in _BOOKKEEPING and record[key] != record[video_key]:
            values = record[key] if isinstance(record[key], list) else [record[key]]
            values = [{"choices": [value]} if isinstance(value, str) else value for value in values]
            results += [{"from_name": key, "value": value} for value in values if isinstance(value, dict)]
    if not results and not record.get("annotation_id"):  # nobody has worked on the task
        return []
    annotation = {"result": results, "completed_by": record.get("annotator"), "updated_at": record.get("updated_at")}
    return [checked(annotation, Annotation, place)]
