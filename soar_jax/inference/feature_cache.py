"""Each video's features, kept by its content, the encoder and the views, so that a changed set costs its new videos."""

import contextlib
import dataclasses
import math
import os
import re
import zlib
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from soar_jax.data.video_sets import VideoSet
from soar_jax.data.viewing import Viewer, decode_all
from soar_jax.inference.batching import encode_all, merged
from soar_jax.inference.compiled import CompiledEncoder
from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.runtime.storage import Arrays, cache_dir, fingerprint, replacing

DECODING_VERSION = 2  # raise it with any change to decoding or preprocessing, so that no saved feature outlives it
_LIMIT_VARIABLE, _USUAL_GIGABYTES = "SOAR_FEATURE_CACHE_GB", "10"
_FORMAT, _CHECKSUM_BYTES = 2, 4  # an entry is a checksum, and then a safetensors file
_SLACK = 0.1  # of the limit: so much is written between two counts of the folder


class KeyedEncoder(NamedTuple):
    """A compiled encoder, and the digest of its weights."""

    compiled: CompiledEncoder
    weights_digest: str

    def key(self, viewer: Viewer, version: int = 0, dtype: str = "") -> str:
        """Digests all that its features depend on, besides the video. `version` and `dtype` can replace its own."""
        encoder = self.compiled.encoder
        about = encoder.name, version or encoder.version, self.weights_digest, dtype or self.compiled.dtype.name
        return fingerprint(DECODING_VERSION, about, type(viewer).__name__, dataclasses.asdict(viewer))


class FeatureCache:
    """A file for each entry. Each appears whole, and may go at any time, so processes share them without a lock."""

    def __init__(self) -> None:
        self._folder = cache_dir("features")
        self._tally = self._folder / "written"  # bytes since the last trimming, a line for each pass
        self._limit = _limit_in_bytes()
        self._written = 0

    def has(self, key: str) -> bool:
        """Tells whether there is an entry, and counts that as a use."""
        try:
            os.utime(self._path(key))
        except FileNotFoundError:
            return False
        return True

    def get(self, key: str) -> Arrays | None:
        """Returns an entry, or None if it is absent or damaged."""
        try:
            content = self._path(key).read_bytes()
        except FileNotFoundError:
            return None
        checksum, tensors = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return safetensors.numpy.load(tensors) if checksum == _checksum(key, tensors) else None

    def put(self, key: str, features: Arrays) -> None:
        """Stores an entry."""
        if self._limit:
            # An .npz file takes several times as long to read, and an update reads thousands.
            tensors = safetensors.numpy.save({name: np.asarray(x, order="C") for name, x in features.items()})
            with replacing(self._path(key)) as scratch:
                scratch.write_bytes(_checksum(key, tensors) + tensors)
            self._written += sum(values.nbytes for values in features.values())
        if self._written > _SLACK * self._limit:
            self._trim()

    def close(self) -> None:
        """Adds what was written to the tally of all processes, and trims if that has grown enough.

        Counting a large folder takes seconds, which a few new videos should not cost.
        """
        if not self._written:
            return
        with self._tally.open("a+") as tally:
            tally.write(f"{self._written}\n")
            tally.seek(0)
            written = sum(map(int, re.findall(r"\d+", tally.read())))
        self._written = 0
        if written > _SLACK * self._limit:
            self._trim()

    def _trim(self) -> None:
        """Deletes the entries that were used longest ago, until the rest are within the limit."""
        self._tally.unlink(missing_ok=True)
        self._written = 0
        entries = []
        for path in self._folder.glob("*/[!.]*"):
            with contextlib.suppress(FileNotFoundError):  # another process may be trimming too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        kept = 0
        for _, size, path in sorted(entries, reverse=True):
            if (kept := kept + size) > self._limit:
                path.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.v{_FORMAT}"


def _checksum(key: str, tensors: bytes) -> bytes:
    return zlib.crc32(key.encode() + tensors).to_bytes(_CHECKSUM_BYTES)


def encode_videos(
    encoders: Sequence[KeyedEncoder], viewer: Viewer, videos: VideoSet, rows: Sequence[int], workers: int
) -> Generator[Arrays | UnreadableVideoError, None, None]:
    """Yields the features [views, ...] of the videos in `rows`, or why one has none. It encodes what is not cached."""
    cache = FeatureCache()
    encoder_keys = [encoder.key(viewer) for encoder in encoders]

    def keys(row: int) -> list[str]:
        content = int(videos.digests[row]), videos.videos[row].media.stretch
        return [fingerprint(key, content) for key in encoder_keys]

    def compute(rows: Sequence[int], wanted: Sequence[int]) -> Iterator[list[Arrays] | UnreadableVideoError]:
        with contextlib.closing(
            decode_all(rows, lambda row: videos.videos[row].media.open(), viewer, workers)
        ) as items:
            for row, result in zip(rows, encode_all([encoders[n].compiled for n in wanted], items), strict=True):
                if not isinstance(result, UnreadableVideoError):
                    for number, features in zip(wanted, result, strict=True):
                        cache.put(keys(row)[number], features)
                yield result

    # Videos that lack the same encoders share a stream, so that batches stay full however the gaps lie.
    lacking = {row: tuple(n for n, key in enumerate(keys(row)) if not cache.has(key)) for row in rows}
    streams = {
        wanted: compute([row for row in rows if lacking[row] == wanted], wanted)
        for wanted in set(lacking.values()) - {()}
    }

    def features_of(row: int) -> Arrays | UnreadableVideoError:
        fresh = next(streams[lacking[row]]) if lacking[row] else []
        if isinstance(fresh, UnreadableVideoError):
            return fresh
        cached = [cache.get(key) for number, key in enumerate(keys(row)) if number not in lacking[row]]
        if None in cached:  # it is damaged, or has just been trimmed
            again = next(compute([row], range(len(encoders))))
            return again if isinstance(again, UnreadableVideoError) else merged(again)
        return merged([*fresh, *filter(None, cached)])

    try:
        yield from map(features_of, rows)
    finally:
        cache.close()


def _limit_in_bytes() -> float:
    text = os.environ.get(_LIMIT_VARIABLE) or _USUAL_GIGABYTES
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return 1e9 * float(text)
    raise SoarError(f"${_LIMIT_VARIABLE} must be a number of gigabytes, 0 or more, not {text!r}.")
