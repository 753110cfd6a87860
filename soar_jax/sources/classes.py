"""Class names: matching them between sets, and keeping or dropping some."""

import collections
import difflib
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.sources.presets import PRESETS
from soar_jax.sources.text import read_lines
from soar_jax.video.media import Video

_FILLERS = str.maketrans("", "", " _-()'")


def class_key(name: str) -> str:
    """Reduces the spellings that data sets use for one class to one: `Jump rope`, `jump_rope`, `JumpRope`."""
    return unicodedata.normalize("NFC", name).casefold().rstrip(". ").translate(_FILLERS)


def plain_spelling(name: str) -> str:
    """Drops what typing varies by accident: Unicode form, case, spacing and a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(". ").split())


def class_names(videos: Sequence[Video]) -> list[str]:
    """Returns the classes of a training set, sorted."""
    classes = sorted({str(video.label) for video in videos})
    if len(classes) < 2:
        raise SoarError(f"config.data.train has only the class {classes[0]!r}. It needs two or more.")
    if twins := twin_classes(classes):
        raise SoarError(f"config.data.train spells one class in several ways: {some_of(twins, '; ')}. Choose one.")
    return classes


def twin_classes(classes: Collection[str]) -> list[str]:
    """Describes each set of names that differ only in Unicode form, case, spacing or a closing full stop."""
    spellings = collections.defaultdict(list)
    for name in sorted(classes):
        spellings[plain_spelling(name)].append(name)
    twins = (names for names in spellings.values() if len(names) > 1)
    return [" and ".join(map(ascii, names)) for names in twins]  # escaped, or two forms would look alike


def class_numbers(labels: Sequence[str | None], classes: Sequence[str], role: str = "test") -> list[int]:
    """Finds each label's place among the training classes, by name."""
    keys = collections.Counter(map(class_key, classes))
    numbers = {class_key(name): number for number, name in enumerate(classes) if keys[class_key(name)] == 1}
    exact = {name: number for number, name in enumerate(classes)}
    found = {label: exact.get(label, numbers.get(class_key(label), -1)) for label in map(str, set(labels))}
    if strangers := sorted(label for label, number in found.items() if number < 0):
        raise SoarError(
            f"config.data.{role} has classes that training does not: {some_of(strangers)}. Rename them to match "
            f"({some_of(classes)}), or move them to config.data.unknown."
        )
    return [found[str(label)] for label in labels]


def filter_classes(videos: list[Video], selection: str, keep: bool) -> list[Video]:
    """Keeps or drops the classes in `selection`: `a,b`, `@PRESET` or `@FILE` with a name on each line."""
    labels = {video.label for video in videos if video.label}
    keys = {class_key(label) for label in labels}
    if selection.removeprefix("@") in PRESETS and selection.startswith("@"):
        names: Collection[str] = PRESETS[selection[1:]]
        # A preset also serves a part of its data set, but not another data set.
        absent = [] if keys & set(map(class_key, names)) else list(names)
    else:
        names = _listed_names(selection)
        absent = [name for name in names if class_key(name) not in keys]
    if absent:
        guess = difflib.get_close_matches(absent[0], labels, n=1)
        hint = f"Did you mean {guess[0]!r}?" if guess else f"It has {some_of(sorted(labels)) or 'none'}."
        raise SoarError(f"The source has no class {some_of([repr(name) for name in absent])}. {hint}")
    wanted = set(map(class_key, names))
    chosen = {label for label in labels if class_key(label) in wanted}
    return [video for video in videos if (video.label in chosen) == keep]


def _listed_names(selection: str) -> list[str]:
    if not selection.startswith("@"):
        return [name.strip() for name in selection.split(",") if name.strip()]
    if not (file := Path(selection[1:]).expanduser()).is_file():
        raise SoarError(f"{selection} is neither a file nor one of the presets @{', @'.join(PRESETS)}.")
    return [line for _, line in read_lines(file)]
