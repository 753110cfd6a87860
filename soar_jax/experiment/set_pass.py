"""One pass of encoders over a set of videos, shared out among the hosts and saved piece by piece."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from soar_jax.data.video_sets import VideoSet
from soar_jax.data.viewing import Viewer
from soar_jax.inference.batching import stacked
from soar_jax.inference.feature_cache import KeyedEncoder, encode_videos
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.runtime.storage import AnyPath, Arrays, fingerprint, is_saved, load_arrays, remove_tree, save_arrays
from soar_jax.runtime.terminal import progress

_PIECES, _LARGEST_PIECE = 64, 256  # they do not depend on the hosts, so any number can carry on


@dataclasses.dataclass(frozen=True)
class SetPass:
    """Encodes whole sets. Each host has a feature cache of its own, and the pieces bring their work together."""

    encoders: Sequence[KeyedEncoder]
    viewer: Viewer
    workers: int

    @property
    def key(self) -> str:
        """Digests all that the features depend on, besides the videos."""
        return fingerprint([encoder.key(self.viewer) for encoder in self.encoders])

    def run(self, videos: VideoSet, scratch: AnyPath, title: str, finish: Callable[[np.ndarray, Arrays], None]) -> None:
        """Encodes a set. The leader then calls `finish` with the readable videos' numbers and features [N, views, ...].

        Pieces that an earlier attempt left in the folder `scratch` are not computed again.
        """
        key = fingerprint(self.key, videos.fingerprint)
        readable = np.flatnonzero(videos.digests).tolist()
        size = min(math.ceil(len(readable) / _PIECES), _LARGEST_PIECE)
        pieces = {scratch / f"{start}.npz": readable[start : start + size] for start in range(0, len(readable), size)}
        paths = list(pieces)
        missing = hosts.on_leader(lambda: [number for number, path in enumerate(paths) if not is_saved(path, key)])
        ours = [paths[number] for number in missing[hosts.index() :: hosts.count()]]
        self._save_pieces(videos, {path: pieces[path] for path in ours}, key, title)
        hosts.gather(None)

        def join() -> None:
            finish(*_joined(paths, key, videos, len(readable)))
            remove_tree(scratch)

        hosts.on_leader(join)

    def _save_pieces(self, videos: VideoSet, pieces: dict[AnyPath, list[int]], key: str, title: str) -> None:
        rows = [row for piece in pieces.values() for row in piece]
        with (
            contextlib.closing(encode_videos(self.encoders, self.viewer, videos, rows, self.workers)) as results,
            progress(shown=hosts.is_leader(), desc=title, total=len(rows), unit="video") as bar,
        ):
            for path, piece in pieces.items():
                read = {}
                for row, result in zip(piece, itertools.islice(results, len(piece)), strict=True):
                    bar.update()
                    if isinstance(result, UnreadableVideoError):
                        videos.faults.add(row, result.reason)
                    else:
                        read[row] = result
                faults = [(row, videos.faults.reasons[row]) for row in piece if row not in read]
                features = stacked(list(read.values())) if read else {}
                save_arrays(path, features | {"rows": np.array(list(read), int), "faults": np.array(faults, str)}, key)


def _joined(paths: list[AnyPath], key: str, videos: VideoSet, most: int) -> tuple[np.ndarray, Arrays]:
    rows: list[int] = []
    outputs: Arrays = {}
    for path in paths:
        if (piece := load_arrays(path, key)) is None:
            raise SoarError(f"{path} is missing or damaged. Run the same command again.")
        for number, reason in piece.pop("faults").tolist():
            videos.faults.add(int(number), reason, announce=False)
        rows += piece.pop("rows").tolist()
        for name, values in piece.items():
            if name not in outputs:
                outputs[name] = np.empty((most, *values.shape[1:]), values.dtype)
            outputs[name][len(rows) - len(values) : len(rows)] = values
    return np.array(rows), {name: values[: len(rows)] for name, values in outputs.items()}
