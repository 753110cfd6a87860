"""Turns a file, a folder or a pattern of annotations into the videos that the same table would give."""

import collections
import itertools
from pathlib import Path

from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.terminal import warn
from soar_jax.sources.annotations.choosing import of_subset, of_tiers
from soar_jax.sources.annotations.formats import annotates_a_recording, is_annotation_file, read_marks
from soar_jax.sources.annotations.locating import Locator
from soar_jax.sources.annotations.marks import Choices, Mark
from soar_jax.sources.annotations.stretches import FrameTimes, stretch_id
from soar_jax.sources.folders import PassedOver, is_video_file, walk
from soar_jax.video.files import File
from soar_jax.video.media import Video

_Stretch = tuple[float, float, str]  # its start and end in seconds, and its label


def annotation_files(path: Path) -> list[Path]:
    """Returns the files of annotations that a path stands for, and none if it is another kind of source."""
    if path.is_file():
        return [path] if not is_video_file(path.name) and is_annotation_file(path) else []
    if path.is_dir():
        return _files_of_folder(path)
    if "*" not in str(path):
        return []
    folder = _folder_of(path)
    try:
        matches = sorted(folder.glob(str(path.relative_to(folder))))
    except ValueError as error:
        raise SoarError(f"{path}: {error}.") from None
    files = [file for file in matches if file.is_file() and file.name[0] != "." and not is_video_file(file.name)]
    if not files:
        raise SoarError(f"{path} matches no file of annotations. For videos, name their folder.")
    return files


def has_videos(folder: Path) -> bool:
    """Tells whether any video lies below a folder."""
    return next(walk(folder, PassedOver()), None) is not None


def read_annotations(
    path: Path, files: list[Path], root: Path | None, choices: Choices, *, training: bool, needs_classes: bool
) -> list[Video]:
    """Returns the stretches that the `annotation_files` of a path mark, in the order of their videos and times."""
    if root and not root.is_dir():
        raise SoarError(f"::root must be the folder of the videos, and {root} is not a folder.")
    marks = [mark for file in files for mark in read_marks(file, choices)]
    if not marks:
        raise SoarError(f"{path} has no annotations of actions. Annotate some, and save or export them again.")
    marks = of_subset(str(path), marks, choices.subset, training)
    marks = of_tiers(str(path), marks, choices.tier)
    marks = _usable(marks, needs_classes)
    locator = Locator(_folder_of(path), root)
    by_video = _by_video(marks, locator)
    if path.is_dir() and not root and (others := [video.name for video in locator.videos if video not in by_video]):
        warn(f"{path} is read by its annotations. Passed over {len(others)} video(s) without any: {some_of(others)}")

    times = FrameTimes()
    videos = []
    for video, its_marks in sorted(by_video.items()):
        name = locator.name_of(video)
        for start, end, label in _stretches(video, its_marks, times):
            videos.append(Video(stretch_id(name, start, end), File(str(video), start, end), label or None))
    return videos


def refuse_two_classes(source: str, videos: list[Video]) -> None:
    """Refuses a stretch with several labels, among videos in the order of `read_annotations`."""
    for video, following in itertools.pairwise(videos):
        if video.id == following.id:
            raise SoarError(
                f"{source} labels {video.id} as both {video.label} and {following.label}, but a stretch has one class. "
                f"Remove a label, or drop its class, as in ::without={following.label}"
            )


def _files_of_folder(folder: Path) -> list[Path]:
    """Annotations that lie only in subfolders do not count beside videos, since those folders may be classes."""
    if not any(map(annotates_a_recording, folder.glob("[!.]*"))) and has_videos(folder):
        return []
    others = PassedOver()
    list(walk(folder, others))
    return [folder / name for name in sorted(others.files) if annotates_a_recording(folder / name)]


def _folder_of(path: Path) -> Path:
    """The folder itself, that of a file, or that above a pattern's first star."""
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def _usable(marks: list[Mark], needs_classes: bool) -> list[Mark]:
    usable = []
    faulty = collections.defaultdict(list)
    for mark in marks:
        if mark.end <= max(mark.start, 0):
            faulty["without a length"].append(mark.place)
        elif needs_classes and not mark.label:
            faulty["without a label"].append(mark.place)
        else:
            usable.append(mark)
    for fault, places in faulty.items():
        warn(f"Passed over {len(places)} annotation(s) {fault}: {some_of(places, '; ')}")
    return usable


def _by_video(marks: list[Mark], locator: Locator) -> dict[Path, list[Mark]]:
    """As in a table, a video that is missing stays listed, and counts as unreadable."""
    by_names = collections.defaultdict(list)
    for mark in marks:
        by_names[mark.file, mark.names].append(mark)
    by_video = collections.defaultdict[Path, list[Mark]](list)
    missing = []
    for first, *rest in by_names.values():
        if (video := locator.find(first)) is None:
            missing.append(first)
            video = locator.expected(first)
        if rival := next((mark for mark in by_video[video] if mark.file == first.file), None):
            raise SoarError(
                f"{rival.place} and {first.key} name two videos, {rival.names[0]} and {first.names[0]}, but only "
                f"{video} fits. Add ::root=FOLDER for a folder that has both under those names."
            )
        by_video[video] += [first, *rest]
    if missing:
        names = dict.fromkeys(Path(name).name for name in missing[0].names)
        message = (
            f"{missing[0].place}: found no video called {' or '.join(names)} in or below {locator.folder} "
            f"({len(missing)} of {len(by_names)} videos are missing). Put it there, or add ::root=FOLDER."
        )
        if len(missing) == len(by_names):
            raise SoarError(message)
        warn(message)
    return by_video


def _stretches(video: Path, marks: list[Mark], times: FrameTimes) -> list[_Stretch]:
    """A video's distinct stretches. Two files may share a video if they agree, or annotate different parts of it."""
    by_file = collections.defaultdict[Path, set[_Stretch]](set)
    for mark in marks:
        start, end = max(float(mark.start), 0.0), float(mark.end)
        if mark.in_frames:
            try:
                start, end = times.seconds(str(video), start, end)
            except ValueError as error:
                raise SoarError(f"{mark.place}: {error}") from None
        by_file[mark.file].add((start, end, mark.label))
    for earlier, later in itertools.pairwise(sorted(by_file, key=lambda file: min(by_file[file]))):
        overlap = min(by_file[later])[0] < max(end for _, end, _ in by_file[earlier])
        if overlap and by_file[earlier] != by_file[later]:
            raise SoarError(
                f"{earlier} and {later} both annotate {video}, and disagree. Move one away, or name the files to use "
                f"with a pattern, such as '*_final{later.suffix}'."
            )
    return sorted(set().union(*by_file.values()))
