"""`soar pack`: writes any source as a TFDS data set of ArrayRecord shards."""

import contextlib
import itertools
import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

from soar_jax.data.video_sets import VideoSet, verify
from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.runtime.locking import exclusive
from soar_jax.runtime.parallel import map_videos
from soar_jax.runtime.storage import fingerprint, replacing, short_digest, write_json
from soar_jax.runtime.terminal import say
from soar_jax.sources.datasets import MANIFEST, PACK_FORMAT, dataset_folder, manifest_row
from soar_jax.sources.listing import read_source
from soar_jax.sources.noise import Noise
from soar_jax.sources.shards import Record, Unpacked
from soar_jax.video.media import Video
from soar_jax.video.transcoding import pack_video

LONGEST_VIDEO = 30_000  # frames; a clip is read by loading its whole record
_VERSION, _SPLIT = "1.0.0", "train"  # a pack is one source, so it has one split whatever it is used for
_VIDEOS_PER_SHARD = (16, 1024)
_KEY_VERSION = 1  # it outlives the format, so that an older pack of the same videos still counts as done


def pack(source: str, destination: str, short_side: int, workers: int, tolerance: float) -> Path:
    """Returns the data set's folder, which appears only once it is whole. Calling again carries on."""
    if "://" in destination:
        raise SoarError(f"Cannot write to {destination}. Pack into a local folder, then copy that to the bucket.")
    root = Path(dataset_folder(destination))
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", root.name):
        raise SoarError(f"TFDS cannot call a data set {root.name!r}. Use lower-case words joined by _, as in my_clips.")
    listed = read_source(source, "outliers")
    if isinstance(listed[0].media, Noise):
        raise SoarError(f"{source} is drawn as it is needed, on any host. Use it without packing.")
    videos = verify("source", listed, workers, tolerance)
    key = fingerprint(_KEY_VERSION, videos.fingerprint, short_side)

    with exclusive(root, f"Another process is packing into {root}. Wait for it, or stop it."):
        if not _is_packed(root / _VERSION, key):
            work = root / f"incomplete.{key}"
            for stale in set(root.glob("incomplete." + "[0-9a-f]" * len(key))) - {work}:
                shutil.rmtree(stale)
            _Packer(videos, work, root.name, short_side).write(key, workers)
            work.rename(root / _VERSION)
    return root


def _is_packed(folder: Path, key: str) -> bool:
    if not folder.exists():
        return False
    with contextlib.suppress(OSError, ValueError), (folder / MANIFEST).open() as lines:
        if json.loads(lines.readline()).get("key") == key:
            return True
    raise SoarError(f"{folder} holds other videos, or another size. Pack under a new name, or delete it first.")


class _Packer:
    def __init__(self, videos: VideoSet, folder: Path, name: str, short_side: int) -> None:
        self._videos = videos
        self._folder = folder
        self._name = name
        self._short_side = short_side
        count = len(videos.videos)
        size = min(max(count // 64, _VIDEOS_PER_SHARD[0]), _VIDEOS_PER_SHARD[1])
        self._shards = [range(start, min(start + size, count)) for start in range(0, count, size)]
        labels = sorted({video.label for video in videos.videos if video.label})
        self._labels: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
        features = {
            "video": tfds.features.Tensor(
                shape=(), dtype=np.str_, doc="An MP4 file: a track of the even frames, and one of the odd."
            ),
            "id": tfds.features.Text(),
            "group": tfds.features.Text(),
        }
        if labels:
            features["label"] = tfds.features.ClassLabel(names=[_printable(label) for label in labels])
        self._features = tfds.features.FeaturesDict(features)

    def write(self, key: str, workers: int) -> None:
        pending = [shard for shard in range(len(self._shards)) if not self._rows_file(shard).exists()]
        if done := len(self._shards) - len(pending):
            say(f"Resuming with {done} of {len(self._shards)} shards written")
        numbers = [number for shard in pending for number in self._shards[shard]]
        with contextlib.closing(map_videos(self._encode, numbers, workers, "Packing")) as encoded:
            for shard in pending:
                self._write_shard(shard, itertools.islice(encoded, len(self._shards[shard])))
            next(encoded, None)  # completes the progress bar

        rows = [json.loads(self._rows_file(shard).read_text()) for shard in range(len(self._shards))]
        for number, row in enumerate(itertools.chain.from_iterable(rows)):
            if "fault" in row:  # counts those of an earlier attempt too
                self._videos.faults.add(number, row["fault"])
        about = {"format": PACK_FORMAT, "key": key, "videos": len(self._videos.videos), "short_side": self._short_side}
        with (self._folder / MANIFEST).open("w") as manifest:
            manifest.writelines(json.dumps(row) + "\n" for row in itertools.chain([about], *rows))
        self._write_metadata([sum("record" in row for row in shard) for shard in rows])
        for leftover in self._folder.glob(".*"):
            leftover.unlink()

    def _encode(self, number: int) -> tuple[int, bytes]:
        """The video's number and its MP4, which is empty if it cannot be read."""
        if self._videos.digests[number]:
            try:
                footage = self._videos.videos[number].media.open()
                if footage.frames <= LONGEST_VIDEO:
                    return number, pack_video(footage, self._short_side)
                reason = f"it is over the {LONGEST_VIDEO} frames that can be packed; cut it with start and end in a CSV"
            except UnreadableVideoError as error:
                reason = error.reason
            self._videos.faults.add(number, reason)
        return number, b""

    def _write_shard(self, shard: int, encoded: Iterable[tuple[int, bytes]]) -> None:
        rows = []
        position = 0
        with (
            replacing(self._shard_file(shard)) as scratch,
            contextlib.closing(ArrayRecordWriter(str(scratch), "group_size:1,uncompressed")) as writer,
        ):
            for number, content in encoded:
                video = self._videos.videos[number]
                media: Record | Unpacked
                if content:
                    writer.write(self._features.serialize_example(self._example(video, content)))
                    origin = self._videos.origin(number)
                    media = Record(video.id, str(self._shard_file(shard)), position, short_digest(content), origin)
                    position += 1
                else:
                    media = Unpacked(video.id, self._videos.faults.reasons[number])
                rows.append(manifest_row(video, media, shard))
        write_json(self._rows_file(shard), rows)

    def _example(self, video: Video, content: bytes) -> dict[str, Any]:
        label = {"label": self._labels.get(video.label, -1)} if self._labels else {}
        return {"video": content, "id": _printable(video.id), "group": _printable(video.group or "")} | label

    def _write_metadata(self, lengths: list[int]) -> None:
        size = sum(self._shard_file(shard).stat().st_size for shard in range(len(lengths)))
        template = tfds.core.ShardedFileTemplate(
            data_dir=self._folder, dataset_name=self._name, split=_SPLIT, filetype_suffix="array_record"
        )
        tfds.folder_dataset.write_metadata(
            data_dir=self._folder,
            features=self._features,
            split_infos=[tfds.core.SplitInfo(_SPLIT, lengths, size, filename_template=template)],
            version=_VERSION,
            check_data=False,  # that would need TensorFlow
            description="Videos packed by soar_jax.",
        )

    def _shard_file(self, shard: int) -> Path:
        return self._folder / f"{self._name}-{_SPLIT}.array_record-{shard:05d}-of-{len(self._shards):05d}"

    def _rows_file(self, shard: int) -> Path:
        return self._folder / f".rows-{shard}.json"


def _printable(name: str) -> str:
    """TFDS wants UTF-8, which file names need not be. The manifest keeps the exact names."""
    return name.encode(errors="backslashreplace").decode()
