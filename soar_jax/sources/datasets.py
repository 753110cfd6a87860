"""The `tfds:` source: data sets that `soar pack` wrote, and stock TFDS video data sets."""

import json
import math
import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from etils import epath

from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.runtime.parallel import map_videos
from soar_jax.runtime.storage import (
    Arrays,
    as_path,
    cache_dir,
    check_format,
    fingerprint,
    load_arrays,
    save_arrays,
    short_digest,
)
from soar_jax.sources.shards import Record, Unpacked, load_readers, read_example, record_positions
from soar_jax.video.media import Origin, Video

PACK_FORMAT = 2
MANIFEST = "videos.jsonl"  # beside the shards: a line about the pack, then one for each video


def dataset_folder(name: str) -> epath.Path:
    """Finds a data set's folder: `name` itself if it starts like a path or exists, or else in TFDS's data folder."""
    if "://" in name:
        return as_path(name) if name.startswith("gs://") else epath.Path(name)
    path = epath.Path(name).expanduser()
    if not (name.startswith(("/", "./", "../", "~")) or _newest_versions(path)):
        path = epath.Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser() / name
    return epath.Path(os.path.abspath(path))  # noqa: PTH100 (epath has no absolute)


def read_dataset(name: str, split: str | None, training: bool, workers: int = 0) -> list[Video]:
    """Lists the videos of one split of a prepared data set."""
    folders = _newest_versions(dataset_folder(name))
    if not folders:
        raise SoarError(
            f"There is no prepared data set in {dataset_folder(name)}. Make one with `soar pack`. For a stock one, "
            "install the tensorflow extra and call tfds.builder(NAME).download_and_prepare()."
        )
    if len(folders) > 1:
        raise SoarError(
            f"{name} has several configs. Name one: {', '.join(f'{name}/{f.parent.name}' for f in folders)}."
        )
    folder = folders[0]
    load_readers()
    try:
        info = json.loads((folder / "dataset_info.json").read_text())
        lengths = {entry["name"]: entry["shardLengths"] for entry in info["splits"]}
        defaults = [s for s in (("train",) if training else ("test", "validation")) if s in lengths]
        split = split or next(iter(defaults or (lengths if len(lengths) == 1 else ())), None)
        if split is None or split not in lengths:
            raise SoarError(f"Choose a split of {name}, as in tfds/SPLIT:{name}. It has {', '.join(lengths)}.")
        shards = sorted(map(str, folder.glob(f"{info['name']}-{split}.*-of-*")))
        if len(shards) != len(lengths[split]):
            raise SoarError(
                f"{folder} has {len(shards)} of the {len(lengths[split])} shards of {split}. Copy it again."
            )
        return (
            _read_pack(folder, shards) if (folder / MANIFEST).exists() else _read_stock(folder, split, shards, workers)
        )
    except (ValueError, KeyError, RuntimeError, UnreadableVideoError) as error:
        raise SoarError(f"The data set in {folder} is damaged ({error}). Copy or make it again.") from error


def manifest_row(video: Video, media: Record | Unpacked, shard: int) -> dict[str, Any]:
    """Describes a video, and what packing made of it, for the manifest."""
    row: dict[str, Any] = {"id": video.id, "label": video.label, "group": video.group, "scene": video.scene}
    if isinstance(media, Unpacked):
        return row | {"fault": media.reason}
    digest, start, end = media.source
    origin = [digest, start, end if end < math.inf else None]
    return row | {"record": [shard, media.position, media.content_digest], "origin": origin}


def _from_row(row: dict[str, Any], shards: list[str]) -> Video:
    media: Record | Unpacked
    if "fault" in row:
        media = Unpacked(row["id"], row["fault"])
    else:
        shard, position, digest = row["record"]
        source, start, end = row["origin"]
        media = Record(row["id"], shards[shard], position, digest, Origin(source, start, end or math.inf))
    return Video(row["id"], media, row["label"], row["group"], row["scene"])


def _read_pack(folder: epath.Path, shards: list[str]) -> list[Video]:
    with (folder / MANIFEST).open("r") as lines:
        about = json.loads(lines.readline())
        check_format(folder / MANIFEST, about["format"], PACK_FORMAT)
        videos = [_from_row(json.loads(line), shards) for line in lines]
    if len(videos) != about["videos"]:
        raise ValueError(f"{MANIFEST} lists {len(videos)} of {about['videos']} videos")
    return videos


def _read_stock(folder: epath.Path, split: str, shards: list[str], workers: int) -> list[Video]:
    """Stock data sets have no list of their videos, so their records are read once."""

    def describe(place: tuple[int, int]) -> tuple[int, ...]:
        example = read_example(shards[place[0]], place[1])
        if "video" not in example:
            raise SoarError(f"{folder} is not a video data set: its examples have no feature called video.")
        label = next(iter(example["label"].int64_list.value), -1) if "label" in example else -1
        return *place, label + 1, short_digest(b"".join(example["video"].bytes_list.value))

    def compute() -> Arrays:
        places = [(number, position) for number, shard in enumerate(shards) for position in record_positions(shard)]
        return {"rows": np.array(list(map_videos(describe, places, workers, f"Listing {split}")), np.uint64)}

    key = fingerprint([(shard, (status := epath.Path(shard).stat()).length, status.mtime) for shard in shards])
    if (saved := load_arrays(memo := cache_dir("datasets") / f"{key}.npz")) is None:
        save_arrays(memo, saved := compute())
    rows = saved["rows"].tolist()
    names_file = folder / "label.labels.txt"
    names = dict(enumerate(names_file.read_text().splitlines(), 1)) if names_file.exists() else {}
    videos = []
    for number, (shard, position, label, digest) in enumerate(rows):
        record = Record(f"{split}/{number}", shards[shard], position, digest, Origin(digest))
        videos.append(Video(record.id, record, names.get(label, str(label - 1) if label else None)))
    return videos


def _newest_versions(path: epath.Path) -> list[epath.Path]:
    """The newest version folder of the data set, or of each of its configs."""
    if (path / "dataset_info.json").exists():
        return [path]
    found = _newest(path.glob("*/dataset_info.json")) if path.is_dir() else []
    return found or (_newest(path.glob("*/*/dataset_info.json")) if path.is_dir() else [])


def _newest(infos: Iterable[epath.Path]) -> list[epath.Path]:
    versions = [info.parent for info in infos if re.fullmatch(r"\d+\.\d+\.\d+", info.parent.name)]
    versions.sort(key=lambda folder: (str(folder.parent), [int(part) for part in folder.name.split(".")]))
    return list({folder.parent: folder for folder in versions}.values())
