"""Random access to the records of TFDS shards, ArrayRecord or TFRecord, without TensorFlow."""

import dataclasses
import functools
import importlib
import struct
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from etils import epath

from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.video import packed
from soar_jax.video.footage import Footage, image_footage
from soar_jax.video.media import Media, Origin
from soar_jax.video.pictures import Geometry

_TFRECORD_HEADER, _TFRECORD_FOOTER = struct.Struct("<Q4x"), 4  # a length and its checksum; the content's checksum


@dataclasses.dataclass(frozen=True, slots=True)
class Record(Media):
    """A video in a shard of a TFDS data set."""

    id: str
    shard: str
    position: int  # the record's number in an ArrayRecord file, or its byte offset in a TFRecord file
    content_digest: int
    source: Origin  # of the video that was packed

    @property
    def name(self) -> str:
        return self.id

    def open(self) -> Footage:
        example = read_example(self.shard, self.position)
        contents = example["video"].bytes_list.value
        if "id" not in example:  # TFDS's own Video feature: an image per frame
            return image_footage(self.id, len(contents), contents.__getitem__)
        header = packed.read_header(self.id, content := contents[0])
        decode = functools.partial(packed.decode, self.id, content, header)
        return Footage(header.clock(), Geometry((header.height, header.width)), decode)

    def digest(self) -> int:
        return self.content_digest

    def origin(self, digest: int) -> Origin:
        return self.source

    def examine(self, every_frame: bool) -> int:
        # Packing has opened it, and a pod must not have to read the whole bucket.
        return Media.examine(self, every_frame) if every_frame else self.content_digest


@dataclasses.dataclass(frozen=True, slots=True)
class Unpacked(Media):
    """A video that could not be packed. It stays on record, so that it is counted."""

    id: str
    reason: str

    @property
    def name(self) -> str:
        return self.id

    def open(self) -> NoReturn:
        raise UnreadableVideoError(self.id, self.reason)

    def digest(self) -> NoReturn:
        self.open()


def load_readers() -> None:
    """Imports what reading needs, ahead of the loader's threads, which would otherwise all do so at once."""
    if sys.platform == "win32":
        raise SoarError("Packed data needs the library ArrayRecord, which Windows lacks. Use video files, or WSL.")
    for module in ("tensorflow_datasets.proto", "array_record.python.array_record_data_source"):
        importlib.import_module(module)


def read_example(shard: str, position: int) -> Any:
    """Reads the features of one `tf.train.Example`, by name."""
    # Imported here because TFDS takes a second to load, and most runs read plain files.
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    try:
        return tf_example_pb2.Example.FromString(_read_record(shard, position)).features.feature
    except (OSError, RuntimeError, IndexError, ValueError, struct.error, DecodeError) as error:
        raise UnreadableVideoError(f"{shard}, record {position}", "its shard is damaged or missing") from error


def record_positions(shard: str) -> Iterator[int]:
    """Yields the position of each record of a shard."""
    if _is_array_record(shard):
        yield from range(len(_array_records(shard)))
        return
    path = epath.Path(shard)
    position = 0
    size = path.stat().length
    with path.open("rb") as file:
        while position + _TFRECORD_HEADER.size <= size:
            yield position
            file.seek(position)
            position += _TFRECORD_HEADER.size + _TFRECORD_HEADER.unpack(file.read(12))[0] + _TFRECORD_FOOTER


def _read_record(shard: str, position: int) -> bytes:
    if _is_array_record(shard):
        return _array_records(shard)[position]
    with epath.Path(shard).open("rb") as file:
        file.seek(position)
        return file.read(*_TFRECORD_HEADER.unpack(file.read(_TFRECORD_HEADER.size)))


def _is_array_record(shard: str) -> bool:
    return ".array_record" in shard.rpartition("/")[2]


def _array_records(shard: str) -> Any:
    return _open_array_records(shard, 0 if "://" in shard else epath.Path(shard).stat().mtime)


@functools.lru_cache(maxsize=512)  # Kinetics has about 235 shards, and each reader holds an open file
def _open_array_records(shard: str, _version: int) -> Any:
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    return ArrayRecordDataSource(shard)
