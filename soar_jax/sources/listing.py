"""Turns the text of a source, such as `clips/train` or `hmdb51/test2:data/hmdb51::only=run,walk`, into videos."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.terminal import warn
from soar_jax.sources import demo, noise
from soar_jax.sources.annotations.marks import Choices
from soar_jax.sources.annotations.reading import annotation_files, has_videos, read_annotations, refuse_two_classes
from soar_jax.sources.classes import class_numbers, filter_classes
from soar_jax.sources.datasets import dataset_folder, read_dataset
from soar_jax.sources.folders import PassedOver, is_video_file, read_folder
from soar_jax.sources.layouts import LAYOUTS
from soar_jax.sources.lists import read_list
from soar_jax.sources.presets import PRESETS
from soar_jax.sources.text import is_text, read_lines
from soar_jax.sources.twins.pasting import with_backdrops
from soar_jax.sources.unlabelled import unlabelled_clips
from soar_jax.video.files import File
from soar_jax.video.media import Video

Role = Literal["train", "test", "shifted", "unknown", "calibration", "outliers"]
_PREFIX = re.compile(rf"({'|'.join(LAYOUTS)}|tfds|demo|noise)(?:/(\w+))?:(?!:)")
_UNLABELLED = "unlabelled:"
_SCENE_OPTIONS = ("scenes", "own_scenes")
_OPTIONS = ("only", "without", "root", "names", "count", *Choices._fields, *_SCENE_OPTIONS)


class _Source(NamedTuple):
    prefix: str  # as it was written, or empty for a plain path
    kind: str
    split: str | None
    place: str
    options: dict[str, str]


class Listing(NamedTuple):
    """What a source holds."""

    videos: list[Video]  # in a fixed order
    passed_over: PassedOver


def read_source(text: str, role: Role) -> list[Video]:
    """Returns the videos of `list_source`, and says what was passed over."""
    videos, passed_over = list_source(text, role)
    for sentence in passed_over.describe():
        warn(f"{text}: {sentence}")
    return videos


def read_videos(text: str) -> list[Video]:
    """Returns the videos to answer for: those of any source, or one video file, whatever it is called."""
    path = Path(text)
    if path.is_dir():
        if not has_videos(path) and annotation_files(path):
            return read_source(text, "unknown")
        videos = read_folder(path, passed_over := PassedOver())  # under the path as it was given
        for sentence in passed_over.describe():
            warn(f"{text}: {sentence}")
        return videos
    is_list = path.is_file() and not is_video_file(path.name) and (is_text(path) or path.suffix == ".zip")
    is_spelt_source = not path.exists() and (
        _PREFIX.match(text) or text.startswith(_UNLABELLED) or "::" in text or "*" in text
    )
    return read_source(text, "unknown") if is_list or is_spelt_source else [Video(text, File(text))]


def list_source(text: str, role: Role) -> Listing:
    """Lists a source's videos. The role picks the default split, and whether classes are needed."""
    if text.startswith(_UNLABELLED):
        if role not in ("unknown", "outliers"):
            raise SoarError(f"{text} has no classes. Give it as config.data.outliers.")
        events, passed_over = list_source(text.removeprefix(_UNLABELLED), role)
        return Listing(unlabelled_clips(text, events), passed_over)
    source = _parse(text)
    passed_over = PassedOver()
    training = role in ("train", "outliers")
    needs_classes = role not in ("unknown", "outliers")
    annotations = [] if source.kind else annotation_files(_path(source.place))
    if annotations:
        videos = _read_annotations(source, annotations, training, needs_classes)
    else:
        videos = _read(source, training, passed_over)
    for option in ("only", "without"):
        if option in source.options:
            videos = filter_classes(videos, source.options[option], keep=option == "only")
    if not videos:
        raise SoarError(f"{text} leaves no videos. Look at its lists and its filters.")
    if annotations:
        refuse_two_classes(text, videos)
    if needs_classes and (loose := [video.id for video in videos if video.label is None]):
        raise SoarError(
            f"These videos of {text} have no class: {some_of(loose)}. Put each in a folder named after its class, "
            "or give it a label in the list."
        )
    if role == "train" and not source.kind and not annotations and _path(source.place).is_file():
        _check_numbering(text, {str(video.label) for video in videos})
    if set(_SCENE_OPTIONS) <= set(source.options):
        raise SoarError(f"{text} asks for two kinds of scene. Use ::scenes or ::own_scenes.")
    for option in set(_SCENE_OPTIONS) & set(source.options):
        videos = with_backdrops(videos, read_source(source.options[option], "outliers"), option == "own_scenes")
    return Listing(videos, passed_over)


def check_classes(listed: dict[str, Listing], classes: list[str]) -> None:
    """Refuses known videos of a class that training does not have."""
    for role in ("test", "shifted", "calibration"):
        if role in listed:
            class_numbers([video.label for video in listed[role].videos], classes, role)


def named_sources(text: str, default: str = "unknown") -> dict[str, str]:
    """Splits `a=SOURCE,b=SOURCE`. A source without a name gets the `default`."""
    if not re.match(r"[\w-]+=", text) or _path(text).exists():
        return {default: text} if text else {}
    pairs = [part.split("=", 1) for part in re.split(r",\s*(?=[\w-]+=)", text)]
    if len({name.lower() for name, _ in pairs}) < len(pairs):
        raise SoarError(f"Two sets in {text!r} have the same name. Give each its own.")
    return dict(pairs)


def absolute(text: str) -> str:
    """Respells a source so that it can be found from any working folder."""
    if not text:
        return text
    if text.startswith(_UNLABELLED):
        return _UNLABELLED + absolute(text.removeprefix(_UNLABELLED))
    prefix, kind, _, place, options = _parse(text)
    if kind not in ("demo", "noise"):
        place = str(dataset_folder(place) if kind == "tfds" else _path(place))
    for option, value in options.items():
        if option in ("root", "names"):
            options[option] = str(_path(value))
        elif option in _SCENE_OPTIONS:
            options[option] = absolute(value)
        elif value.startswith("@") and value[1:] not in PRESETS:
            options[option] = f"@{_path(value[1:])}"
    return "::".join([prefix + place, *(f"{option}={value}" for option, value in options.items())])


def _parse(text: str) -> _Source:
    match = _PREFIX.match(text)
    prefix, kind, split = match.group(0, 1, 2) if match else ("", "", None)
    place, *parts = text.removeprefix(prefix).split("::")
    options = {option: value for option, _, value in (part.partition("=") for part in parts)}
    if len(options) < len(parts) or any(option not in _OPTIONS or not value for option, value in options.items()):
        raise SoarError(
            f"{text} has a faulty option. A source can end in ::{'=..., ::'.join(_OPTIONS)}=..., once each."
        )
    if not place:
        raise SoarError(f"The source {text!r} names no folder or file.")
    return _Source(prefix, kind, split, place, options)


def _read_annotations(source: _Source, files: list[Path], training: bool, needs_classes: bool) -> list[Video]:
    path = _path(source.place)
    options = source.options
    if "names" in options or "count" in options:
        raise SoarError(f"::names and ::count do not apply to annotations, such as {path}.")
    root = _path(options["root"]) if "root" in options else None
    choices = Choices(*(options.get(option, "") for option in Choices._fields))
    return read_annotations(path, files, root, choices, training=training, needs_classes=needs_classes)


def _read(source: _Source, training: bool, passed_over: PassedOver) -> list[Video]:
    path = _path(source.place)
    options = source.options
    if misplaced := [option for option in Choices._fields if option in options]:
        raise SoarError(f"::{misplaced[0]} applies to annotations, and {path} is not a file or a folder of them.")
    if not source.kind and path.is_file() and not is_video_file(path.name):
        names = [line for _, line in read_lines(_path(options["names"]))] if "names" in options else None
        return read_list(path, _path(options["root"]) if "root" in options else None, names)
    if "root" in options or "names" in options:
        raise SoarError(f"::root and ::names apply to list files, and {path} is not one.")
    if source.kind == "noise":
        count = options.get("count", str(noise.DEFAULT_COUNT))
        if not (count.isdecimal() and 1 <= int(count) <= noise.LARGEST_COUNT):
            raise SoarError(f"::count must be a whole number from 1 to {noise.LARGEST_COUNT}, not {count!r}.")
        return noise.noise_videos(_split("noise", source.place, noise.KINDS), training, int(count))
    if "count" in options:
        raise SoarError(f"::count applies to noise, and {source.place} is not that.")
    if source.kind == "demo":
        return demo.read_demo(_split("demo", source.place, demo.SPLITS))
    if source.kind == "tfds":
        return read_dataset(source.place, source.split, training)
    if source.kind:
        layout = LAYOUTS[source.kind]
        try:
            return layout.read(path, _split(source.kind, source.split or layout.splits[not training], layout.splits))
        except FileNotFoundError as error:
            raise SoarError(f"{error} is missing. {layout.instructions.format(root=path)}") from error
    if not path.exists():
        raise SoarError(
            f"{path} does not exist. A source is a folder, a list file, annotations, tfds:NAME, or NAME:FOLDER "
            f"for one of {', '.join(LAYOUTS)}."
        )
    if not path.is_dir():
        return [Video(path.name, File(str(path)))]
    videos = read_folder(path, passed_over)
    if unread := next((name for name in passed_over.files if name.endswith((".eaf", "annotations.xml"))), None):
        warn(f"{path} is read as a folder of videos. For its annotations, name '{path}/**/*{Path(unread).suffix}'.")
    return videos


def _check_numbering(text: str, labels: set[str]) -> None:
    """Where numbers are the only names, a list counted from 1 would pair off wrongly with one counted from 0."""
    if len(labels) > 1 and labels == {str(number + 1) for number in range(len(labels))}:
        raise SoarError(
            f"{text} numbers its {len(labels)} classes from 1 to {len(labels)}, but numbered labels start at 0. "
            "Subtract 1 from each, in every list, or use class names."
        )


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _split(name: str, split: str, splits: tuple[str, ...]) -> str:
    if split not in splits:
        raise SoarError(f"{name} has no split {split!r}. Choose one of {', '.join(dict.fromkeys(splits))}.")
    return split
