"""CVAT's XML 1.1 of a task, a job or a project, "for video" or "for images".

Its frame numbers are the video's own, from 0: CVAT has already applied the start frame and the step.
"""

import collections
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import msgspec

from soar_jax.runtime.errors import SoarError
from soar_jax.sources.annotations.documents import Count, checked
from soar_jax.sources.annotations.marks import Mark


class _Meta(msgspec.Struct):
    id: str = ""
    name: str = ""
    source: str = ""
    mode: str = ""
    subset: str = ""
    frame_filter: str = ""
    size: Count = 0
    start_frame: Count = 0
    stop_frame: Count = 0


class _Shape(msgspec.Struct):
    frame: Count
    outside: bool = False


class _Image(msgspec.Struct):
    id: Count


class _Task(NamedTuple):
    names: tuple[str, ...]
    subset: str
    step: int
    offset: int  # what a project adds to this task's frame numbers
    last: int  # the last frame, with the offset


def read_cvat(path: Path, root: Element) -> Iterator[Mark]:
    """Yields each run of frames in which a track is in view, or which have the same tag."""
    tasks = _tasks(path, root)

    def task_of(element: Element) -> _Task:
        if len(tasks) == 1:
            return next(iter(tasks.values()))
        if element.get("task_id") not in tasks:
            raise SoarError(f"{path}, {element.tag} {element.get('id')} belongs to no task. Export each task alone.")
        return tasks[element.attrib["task_id"]]

    for track in root.iterfind("track"):
        key = f"track {track.get('id')}"
        task = task_of(track)
        for first, stop in _runs_in_view(f"{path}, {key}", track, task.step):
            yield _mark(path, key, task, track.get("label", ""), first, stop)

    # Beside tags, shapes mark things and not actions.
    wanted = "tag" if root.find("image/tag") is not None else "*[@label]"
    frames = collections.defaultdict[tuple[_Task, str], set[int]](set)
    for image in root.iterfind("image"):
        frame = checked(image.attrib, _Image, f"{path}, image {image.get('name')}").id
        for element in image.iterfind(wanted):
            frames[task_of(image), element.get("label", "")].add(frame)
    for (task, label), numbers in frames.items():
        for first, stop in _unbroken_runs(numbers, task.step):
            yield _mark(path, f"image {first}", task, label, first, stop)


def _tasks(path: Path, root: Element) -> dict[str, _Task]:
    """The tasks by their ids. A project numbers the frames of each subset on from one task to the next."""
    elements = [*root.iterfind("meta/task"), *root.iterfind("meta/job"), *root.iterfind("meta/project/tasks/task")]
    if not elements:
        raise SoarError(f"{path} describes no CVAT task in <meta>. Export the task as CVAT for video 1.1.")
    tasks = {}
    offsets = collections.Counter[str]()
    for element in elements:
        texts = {child.tag: text for child in element if (text := (child.text or "").strip())}
        meta = checked(texts, _Meta, f"{path}, <{element.tag}> in <meta>")
        if meta.mode == "annotation":
            raise SoarError(f"{path} is a CVAT export of images, not of a video. Make the task from the video file.")
        source = meta.source or root.findtext("meta/source", "").strip()
        guesses = [meta.name] if len(elements) > 1 else [meta.name, path.stem, path.parent.name]
        names = (source,) if source else tuple(filter(None, guesses))
        step = int(match[1]) if (match := re.search(r"step\s*=\s*([1-9]\d{0,8})", meta.frame_filter)) else 1
        offset = offsets[meta.subset]
        tasks[meta.id] = _Task(names or (path.stem,), meta.subset, step, offset, offset + meta.stop_frame)
        offsets[meta.subset] += meta.start_frame + step * meta.size
    return tasks


def _runs_in_view(place: str, track: Element, step: int) -> Iterator[tuple[int, int]]:
    """A run stops at the first frame that is outside, or a step after the track's last frame."""
    is_outside = {}
    for element in track.iterfind("*[@frame]"):
        shape = checked(element.attrib, _Shape, place)
        joints = element.findall("points")  # a skeleton has its flags on these
        is_outside[shape.frame] = all(joint.get("outside") == "1" for joint in joints) if joints else shape.outside
    first = None
    for frame in sorted(is_outside):
        if first is None and not is_outside[frame]:
            first = frame
        elif first is not None and is_outside[frame]:
            yield first, frame
            first = None
    if first is not None:
        yield first, max(is_outside) + step


def _unbroken_runs(frames: set[int], step: int) -> Iterator[tuple[int, int]]:
    firsts = sorted(frame for frame in frames if frame - step not in frames)
    stops = sorted(frame + step for frame in frames if frame + step not in frames)
    return zip(firsts, stops, strict=True)


def _mark(path: Path, key: str, task: _Task, label: str, first: int, stop: int) -> Mark:
    if first < task.offset:
        raise SoarError(f"{path}, {key} lies before the frames of its task. Export each task alone.")
    if stop - task.step <= task.last:  # the last step may reach past the task's end
        stop = min(stop, max(first, task.last) + 1)
    first -= task.offset
    stop -= task.offset
    return Mark(path, key, task.names, label, first, stop, in_frames=True, subset=task.subset)
