"""The table of what a person has decided about some videos, and what that does to a run's sets."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from soar_jax.runtime.errors import SoarError, some_of
from soar_jax.runtime.storage import check_format, fingerprint, replacing
from soar_jax.runtime.terminal import warn
from soar_jax.sources.annotations.stretches import stretch_id
from soar_jax.sources.classes import class_key, plain_spelling
from soar_jax.sources.folders import PassedOver
from soar_jax.sources.listing import Listing
from soar_jax.sources.lists import parse_stretch
from soar_jax.sources.text import find_header, read_text, table_rows
from soar_jax.video.files import File
from soar_jax.video.media import Video

NO_ACTION = "not an action"  # in place of a class
OUTLIERS = "outliers/not-an-action"  # the set of those videos
_FORMAT = 1
_TITLE = "# Decisions for soar_jax; format"
_COLUMNS = ("path", "start", "end", "label", "group")
_FORMULA = r"'*\s*[=+\-@]"  # a spreadsheet would run such a cell, unless it gets another apostrophe


class Decision(NamedTuple):
    """A class for a file, or for a stretch of one."""

    path: str  # absolute
    start: float
    end: float | None  # None for the file's end
    label: str  # or `NO_ACTION`
    group: str

    @classmethod
    def about(cls, video: Video, label: str) -> "Decision":
        """Makes the decision for a video that is a `File`."""
        file = absolute_file(video)
        return cls(file.path, file.start, None if file.end == math.inf else file.end, label, video.group or "")

    @property
    def file(self) -> File:
        """Returns what it is about."""
        return File(self.path, self.start, math.inf if self.end is None else self.end)

    def video(self) -> Video:
        """Returns its video. The id ends up in reports, so it has no folder's name."""
        name = stretch_id(PurePath(self.path).name, *self.file.stretch)
        label = None if self.label == NO_ACTION else self.label
        return Video(f"{fingerprint(self.path)[:8]}/{name}", self.file, label, self.group or None)


def absolute_file(video: Video) -> File:
    """Returns what a decision about the video would refer to, however its path is spelt."""
    return File(str(Path(video.media.name).resolve()), *video.media.stretch)


def read_decisions(path: Path) -> list[Decision]:
    """Reads the table, if there is one. Of two rows about one video, the later counts."""
    if not path.exists() or not path.stat().st_size:
        return []
    text = read_text(path)
    if title := re.search(rf"{_TITLE} (\d+)", text[:200]):
        check_format(path, int(title[1]), _FORMAT)
    header = find_header(text, ["path"])
    if header is None or "label" not in header[2]:
        raise SoarError(f"{path} has lost its header. Give it the first line {','.join(_COLUMNS)}")
    decisions = {}
    for number, cells in table_rows(path, text, header):
        row = dict.fromkeys(_COLUMNS, "") | dict(zip(header[2], cells, strict=True))
        try:
            decision = _decision(row, path.parent)
        except ValueError as error:
            raise SoarError(f"{path}, line {number}: {error}") from None
        decisions[decision.file] = decision
    return list(decisions.values())


def write_decisions(path: Path, decisions: Sequence[Decision]) -> None:
    """Replaces the table, or leaves it as it is if the new one would not read back the same."""
    with replacing(path) as scratch:
        with scratch.open("w", newline="", encoding="utf-8-sig", errors="replace") as file:
            file.write(f"{_TITLE} {_FORMAT}\r\n")
            writer = csv.writer(file)
            writer.writerow(_COLUMNS)
            for each in decisions:
                texts = (re.sub(f"^(?={_FORMULA})", "'", text) for text in (each.label, each.group))
                writer.writerow([each.path, each.start or "", each.end, *texts])
        if lost := {each.file for each in decisions} - {each.file for each in read_decisions(scratch)}:
            raise SoarError(f"A table cannot hold the name {lost.pop().path!r}. Rename that file.")


def spelt_as(label: str, classes: Iterable[str]) -> str:
    """Returns the one of `classes` that differs from `label` only by an accident of typing, or else `label`."""
    return next((name for name in classes if plain_spelling(name) == plain_spelling(label)), label)


def apply_decisions(listed: dict[str, Listing], decisions: Sequence[Decision]) -> dict[str, Listing]:
    """Puts the decided videos into "train" or `OUTLIERS`, and takes them out of all other sets of `listed`."""
    if not decisions:
        return listed
    decided = {each.file: each for each in decisions}
    result = {}
    for name, (videos, passed_over) in listed.items():
        if name == "train":
            videos, outliers = _training_videos(videos, decided)
            result[OUTLIERS] = Listing(outliers, PassedOver())
        else:
            videos = _untaught(name, videos, decided)
        result[name] = Listing(videos, passed_over)
    return {name: listing for name, listing in result.items() if listing.videos or name == "train"}


def _decision(row: dict[str, str], folder: Path) -> Decision:
    if not (row["path"] and row["label"]):
        raise ValueError(f"it needs a path, and a class or {NO_ACTION!r} as its label. Mend or remove the row.")
    start, end = parse_stretch(row["start"], row["end"])
    label, group = (re.sub(f"^'(?={_FORMULA})", "", " ".join(row[name].split())) for name in ("label", "group"))
    path = str((folder / row["path"]).resolve())
    return Decision(path, start, None if end == math.inf else end, spelt_as(label, [NO_ACTION]), group)


def _training_videos(videos: list[Video], decided: dict[File, Decision]) -> tuple[list[Video], list[Video]]:
    """The known videos, and those that show no action."""
    unplaced = dict(decided)
    gone = {file for file in decided if not Path(file.path).exists()}
    moved = {_place(file): file for file in gone}  # the folder of videos may lie elsewhere now
    classes = {plain_spelling(str(video.label)): video.label for video in videos}

    def relabelled(video: Video, decision: Decision) -> Video:
        label = classes.setdefault(plain_spelling(decision.label), decision.label)
        return video._replace(label=None if decision.label == NO_ACTION else label)

    result = []
    for video in videos:
        file = absolute_file(video)
        decision = unplaced.pop(file if file in decided else moved.get(_place(file), file), None)
        result.append(relabelled(video, decision) if decision else video)
    result += [relabelled(each.video(), each) for file, each in unplaced.items() if file not in gone]
    if missing := [file.path for file in unplaced if file in gone]:
        warn(f"Warning: {len(missing)} decision(s) are about videos that have gone: {some_of(missing)}")
    return [video for video in result if video.label], [video for video in result if not video.label]


def _untaught(name: str, videos: list[Video], decided: dict[File, Decision]) -> list[Video]:
    """A model is not measured on what it was taught, and a class that it was taught is no longer unknown."""
    taught = {class_key(each.label) for each in decided.values()} if name.startswith("unknown") else set()
    kept = [
        video for video in videos if absolute_file(video) not in decided and class_key(video.label or "") not in taught
    ]
    if len(kept) < len(videos):
        warn(f"{name}: {len(videos) - len(kept)} video(s) are left out, as they or their class have been decided on.")
    return kept


def _place(file: File) -> tuple[object, ...]:
    return *PurePath(file.path).parts[-2:], *file.stretch
