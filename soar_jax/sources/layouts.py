"""Public data sets, as their authors distribute them."""

import collections
import csv
import json
import re
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.terminal import warn
from soar_jax.sources.classes import class_key
from soar_jax.sources.folders import PassedOver, read_folder, walk
from soar_jax.sources.text import find_header, read_lines, read_text, table_rows
from soar_jax.video.files import File
from soar_jax.video.media import Video


class Layout(NamedTuple):
    """How to read one public data set, and where to get it."""

    read: Callable[[Path, str], list[Video]]  # raises FileNotFoundError if the data set is not there
    splits: tuple[str, ...]  # the first two are the defaults for training and for testing
    instructions: str  # with {root} for the data set's folder


def _read_ucf101(root: Path, split: str) -> list[Video]:
    listing = _find(root, f"ucfTrainTestlist/{split[:-1]}list0{split[-1]}.txt")
    folder = _videos_folder(root, "UCF-101")
    videos = []
    for number, line in read_lines(listing):
        match = re.fullmatch(r"([^/\s]+)[/\\](\S+_(g\d+)_c\d+\.\w+)(\s+\d+)?", line)
        if not match:
            raise SoarError(f"{listing}, line {number}: expected CLASS/v_CLASS_gNN_cNN.avi, found {line!r}.")
        label, name, group = match.group(1, 2, 3)
        videos.append(Video(f"{label}/{name}", File(f"{folder}/{label}/{name}"), label, f"{label}/{group}"))
    return videos


def _read_hmdb51(root: Path, split: str) -> list[Video]:
    suffix = f"_test_split{split[-1]}.txt"
    wanted = {"train": "1", "test": "2"}[split[:-1]]
    folder = _videos_folder(root, "hmdb51_org")
    videos = []
    for listing in sorted(_find(root, "testTrainMulti_7030_splits").glob(f"[!.]*{suffix}")):
        label = listing.name.removesuffix(suffix)
        for number, line in read_lines(listing):
            match = re.fullmatch(r"(.+?)\s+([012])", line)
            if not match:
                raise SoarError(f"{listing}, line {number}: expected a file name and 0, 1 or 2, found {line!r}.")
            if match[2] == wanted:
                recording = match[1].rpartition(f"_{label}_")[0] or None
                videos.append(Video(f"{label}/{match[1]}", File(f"{folder}/{label}/{match[1]}"), label, recording))
    return videos


def _read_mit(root: Path, split: str) -> list[Video]:
    listing = _find(root, f"{split}Set.csv")
    videos = []
    for number, line in read_lines(listing):
        row = next(csv.reader([line]))
        if len(row) < 2:
            raise SoarError(f"{listing}, line {number}: expected a path, a comma and a class, found {line!r}.")
        videos.append(Video(row[0], File(f"{listing.parent}/{split}/{row[0]}"), row[1]))
    return videos


def _read_kinetics(root: Path, split: str) -> list[Video]:
    listing = _find(root, f"{split}.csv", f"kinetics-400_{split}.csv", f"kinetics_{split}.csv")
    folders = [root / name for name in (split, f"videos_{split}") if (root / name).is_dir()] or [root]
    return _youtube_clips(listing, folders[0], *root.glob("replacement"))


def _read_mimetics(root: Path, _split: str) -> list[Video]:
    return _youtube_clips(_find(root, "mimetics_v1.0.csv"), root)


def _youtube_clips(listing: Path, *folders: Path) -> list[Video]:
    """Finds clips by name, since mirrors arrange and spell class folders differently. Later folders take precedence."""
    text = read_text(listing)
    needed = ("label", "youtube_id", "time_start", "time_end")
    header = find_header(text, ["youtube_id"])
    if header is None or not set(needed) <= set(header[2]):
        raise SoarError(f"{listing} must have the columns {', '.join(needed)}.")
    columns = [header[2].index(name) for name in needed]
    rows = {line: [cells[column] for column in columns] for line, cells in table_rows(listing, text, header)}
    uses = collections.Counter(row[1] for row in rows.values())
    files = {}
    for folder in folders:
        for name in walk(folder, PassedOver()):  # the list says what belongs, and a clip that is not found is reported
            files[name.rpartition("/")[2].partition(".")[0]] = f"{folder}/{name}"
    videos = []
    for line, (label, youtube_id, start, end) in rows.items():
        if not (start.isdecimal() and end.isdecimal()):
            raise SoarError(f"{listing}, line {line}: the times must be whole seconds, not {start!r} and {end!r}.")
        clip = f"{youtube_id}_{int(start):06d}_{int(end):06d}"
        uri = files.get(clip) or (uses[youtube_id] == 1 and files.get(youtube_id)) or f"{folders[0]}/{clip}.mp4"
        videos.append(Video(clip, File(uri), label, youtube_id))
    return videos


def _read_diving48(root: Path, split: str) -> list[Video]:
    listing = _find(root, f"Diving48_V2_{split}.json")
    vocabulary = _find(root, "Diving48_vocab.json")
    folder = _videos_folder(root, "rgb")
    try:
        names = dict(enumerate("+".join(parts) for parts in _read_json(vocabulary)))
        clips = [(entry["vid_name"], names[entry["label"]]) for entry in _read_json(listing)]
    except (KeyError, TypeError) as error:
        raise SoarError(f"{listing} does not fit {vocabulary}, at {error}. Download both again.") from error
    return [Video(name, File(f"{folder}/{name}.mp4"), label, name.rpartition("_")[0] or None) for name, label in clips]


def _read_oops(root: Path, split: str) -> list[Video]:
    listing = _find(root, f"annotations/{split}.txt")
    part = split.removesuffix("_filtered")
    folder = _find(root, f"oops_video/{part}")
    names = [line.removesuffix(".mp4") for _, line in read_lines(listing)]
    if part != split:
        marks = _read_json(_find(root, "annotations/transition_times_fixed.json"))
        names = [name for name in names if name in marks and _shows_a_failure(marks[name])]
    return [Video(name, File(f"{folder}/{name}.mp4")) for name in names]


def _shows_a_failure(marks: dict[str, Any]) -> bool:
    """The rule by which the authors of Oops keep a video."""
    moment = statistics.median(marks["t"])
    share = statistics.median(marks["rel_t"])
    return moment >= 0 and 0.01 <= share <= 0.99 and 3.2 <= marks["len"] <= 30


def _read_atypical(root: Path, split: str) -> list[Video]:
    subsets = {"train": ("sci-fi", "animation", "unintentional", "abnormal"), "test": ("surreal", "theatre")}[split]
    parent = _videos_folder(root, "videos")
    videos = []
    for subset in subsets:
        folder = next((path for path in sorted(parent.glob("*/")) if class_key(path.name) == class_key(subset)), None)
        if folder is None:
            raise FileNotFoundError(parent / subset)
        found = read_folder(folder, passed_over := PassedOver())
        videos += [Video(f"{subset}/{video.id}", video.media, subset) for video in found]
        for sentence in passed_over.describe():
            warn(f"{folder}: {sentence}")
    return videos


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise SoarError(f"{path} is not valid JSON ({error}). Download it again.") from error


def _find(root: Path, *names: str) -> Path:
    """The first of `names` in the root or one folder down, where unpacking an archive tends to put it."""
    for name in names:
        for path in (root / name, *sorted(root.glob(f"[!._]*/{name}"))):
            if path.exists():
                return path
    raise FileNotFoundError(root / names[0])


def _videos_folder(root: Path, archive: str) -> Path:
    return next((folder for folder in (root / archive, root / "videos") if folder.is_dir()), root)


_THREE_SPLITS = tuple(f"{part}{number}" for number in (1, 2, 3) for part in ("train", "test"))
LAYOUTS = {
    "ucf101": Layout(
        _read_ucf101,
        _THREE_SPLITS,
        "Download UCF101 from\n"
        "  https://www.crcv.ucf.edu/datasets/human-actions/ucf101/UCF101.rar\n"
        "  https://www.crcv.ucf.edu/wp-content/uploads/2019/03/UCF101TrainTestSplits-RecognitionTask.zip\n"
        "and unpack both so that you have\n"
        "  {root}/UCF-101/CLASS/*.avi\n"
        "  {root}/ucfTrainTestlist/*.txt",
    ),
    "hmdb51": Layout(
        _read_hmdb51,
        _THREE_SPLITS,
        "Download HMDB51's videos and splits by way of https://serre.lab.brown.edu/hmdb51.html\n"
        "and unpack both, and the archives inside the first, so that you have\n"
        "  {root}/CLASS/*.avi\n"
        "  {root}/testTrainMulti_7030_splits/*.txt",
    ),
    "mit": Layout(
        _read_mit,
        ("training", "validation"),
        "Request Moments in Time v2 at http://moments.csail.mit.edu and unpack it so that you have\n"
        "  {root}/validation/CLASS/*.mp4\n"
        "  {root}/validationSet.csv",
    ),
    "kinetics400": Layout(
        _read_kinetics,
        ("train", "val", "test"),
        "Download Kinetics-400 as https://github.com/cvdfoundation/kinetics-dataset describes, so that you have\n"
        "  {root}/train/*.mp4 and {root}/val/*.mp4\n"
        "  {root}/annotations/train.csv and val.csv",
    ),
    "mimetics": Layout(
        _read_mimetics,
        ("test", "test"),
        "Download https://europe.naverlabs.com/wp-content/uploads/2019/12/Mimetics_release_v1.0.zip, and fetch the\n"
        "clips that it lists, so that you have\n"
        "  {root}/mimetics_v1.0.csv\n"
        "  {root}/videos/ID_START_END.mp4",
    ),
    "diving48": Layout(
        _read_diving48,
        ("train", "test"),
        "Download Diving48 from http://www.svcl.ucsd.edu/projects/resound/ so that you have\n"
        "  {root}/rgb/*.mp4\n"
        "  {root}/Diving48_V2_train.json, Diving48_V2_test.json and Diving48_vocab.json",
    ),
    "oops": Layout(
        _read_oops,
        ("train", "val", "train_filtered", "val_filtered"),
        "Download Oops from https://oops.cs.columbia.edu/data/ so that you have\n"
        "  {root}/oops_dataset/oops_video/train/*.mp4\n"
        "  {root}/oops_dataset/annotations/train.txt",
    ),
    "atypical": Layout(
        _read_atypical,
        ("train", "test"),
        "Download https://huggingface.co/datasets/mixgroup-atypical/atypical so that you have\n"
        "  {root}/videos/SUBSET/*.mp4\n"
        "for sci-fi, animation, unintentional and abnormal, and for testing surreal and theatre",
    ),
}
