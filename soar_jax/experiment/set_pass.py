"""One pass of a network over a set of videos, shared out among the hosts and saved piece by piece."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from soar_jax.data.video_sets import VideoSet
from soar_jax.data.views import View
from soar_jax.inference.batching import infer
from soar_jax.inference.compiled import CompiledNetwork
from soar_jax.runtime import hosts
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import AnyPath, Arrays, is_saved, load_arrays, remove_tree, save_arrays
from soar_jax.video.footage import Footage, open_footage
from soar_jax.video.media import UnreadableVideoError

_PIECES, _LARGEST_PIECE = 64, 256  # they do not depend on the hosts, so any number can carry on


def run_pass(
    network: CompiledNetwork,
    videos: VideoSet,
    choose: Callable[[Footage], list[View]],
    scratch: AnyPath,
    key: str,
    workers: int,
    title: str,
    finish: Callable[[np.ndarray, Arrays], None],
) -> None:
    """Then the leader calls `finish` with the readable videos' numbers and their outputs [videos, views, ...].

    Pieces that an earlier attempt left in `scratch` under the same `key` are not computed again.
    """
    readable = np.flatnonzero(videos.digests).tolist()
    size = min(math.ceil(len(readable) / _PIECES), _LARGEST_PIECE)
    pieces = {scratch / f"{start}.npz": readable[start : start + size] for start in range(0, len(readable), size)}
    paths = list(pieces)
    missing = hosts.on_leader(lambda: [number for number, path in enumerate(paths) if not is_saved(path, key)])
    ours = [paths[number] for number in missing[hosts.index() :: hosts.count()]]
    numbers = [number for path in ours for number in pieces[path]]

    def views(number: int) -> tuple[Footage, list[View]]:
        return (footage := open_footage(videos.videos[number])), choose(footage)

    results = infer(network, numbers, views, workers)
    with tqdm(desc=title, total=len(numbers), unit="video", disable=None if hosts.is_leader() else True) as progress:
        for path in ours:
            read = {}
            for number, result in zip(pieces[path], itertools.islice(results, len(pieces[path])), strict=True):
                progress.update()
                if isinstance(result, UnreadableVideoError):
                    videos.faults.add(number, result.reason)
                else:
                    read[number] = result
            faults = [(number, videos.faults.reasons[number]) for number in pieces[path] if number not in read]
            outputs = {name: np.stack([each[name] for each in read.values()]) for name in next(iter(read.values()), ())}
            save_arrays(path, outputs | {"rows": np.array(list(read), int), "faults": np.array(faults, str)}, key)
    hosts.gather(None)

    def join() -> None:
        finish(*_joined(paths, key, videos, len(readable)))
        remove_tree(scratch)

    hosts.on_leader(join)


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
