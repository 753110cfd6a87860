"""Public data sets, as their authors distribute them."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from soar_jax.data.lists import read_lines
from soar_jax.data.video import Video
from soar_jax.errors import SoarError


class Layout(NamedTuple):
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
        videos.append(Video(f"{label}/{name}", f"{folder}/{label}/{name}", label, f"{label}/{group}"))
    return videos


def _read_hmdb51(root: Path, split: str) -> list[Video]:
    suffix, wanted = f"_test_split{split[-1]}.txt", {"train": "1", "test": "2"}[split[:-1]]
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
                videos.append(Video(f"{label}/{match[1]}", f"{folder}/{label}/{match[1]}", label, recording))
    return videos


def _read_mit(root: Path, split: str) -> list[Video]:
    listing = _find(root, f"{split}Set.csv")
    videos = []
    for number, line in read_lines(listing):
        row = next(csv.reader([line]))
        if len(row) < 2:
            raise SoarError(f"{listing}, line {number}: expected a path, a comma and a class, found {line!r}.")
        videos.append(Video(row[0], f"{listing.parent}/{split}/{row[0]}", row[1]))
    return videos


def _find(root: Path, name: str) -> Path:
    """`name` in the root or one folder down, where unpacking an archive tends to put it."""
    for path in (root / name, *sorted(root.glob(f"[!._]*/{name}"))):
        if path.exists():
            return path
    raise FileNotFoundError(root / name)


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
        "Download HMDB51 from\n"
        "  http://serre-lab.clps.brown.edu/wp-content/uploads/2013/10/hmdb51_org.rar\n"
        "  http://serre-lab.clps.brown.edu/wp-content/uploads/2013/10/test_train_splits.rar\n"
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
}
