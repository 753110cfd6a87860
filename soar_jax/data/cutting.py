"""`soar clips`: cuts long footage into short clips at its shot changes, without the still and the blank ones."""

import collections
import itertools
import math
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from scenedetect import AdaptiveDetector, FrameTimecode

from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.runtime.parallel import map_videos
from soar_jax.runtime.publishing import claimed
from soar_jax.runtime.storage import replacing
from soar_jax.runtime.terminal import say, warn
from soar_jax.sources.listing import read_source
from soar_jax.sources.noise import Noise
from soar_jax.video.colour import colour_matrix, to_rgb
from soar_jax.video.footage import Footage
from soar_jax.video.media import Video
from soar_jax.video.transcoding import transcode

_THUMBNAIL = (72, 128)  # shrinking this far averages a camera's noise away
_LOOK_BACK = 0.25  # seconds over which change is measured, so that slow motion counts too
_LEAST_CHANGE, _LEAST_MOVING = 12, 0.002  # a pixel's step in brightness, and the share of pixels that make one
_LEAST_CONTRAST = 2.0  # the standard deviation of brightness


class _Survey(NamedTuple):
    cuts: list[int]  # the first frames of the shots after the first
    blank: np.ndarray  # bool [frames]
    moving: np.ndarray  # bool [frames]


def cut_clips(source: str, out: Path, seconds: float, shortest: float, short_side: int, workers: int) -> int:
    """Writes out/VIDEO/FIRST-LAST.mp4, keeping the source's folders. Returns the number of unreadable videos."""
    videos = read_source(source, "outliers")
    if isinstance(videos[0].media, Noise):
        raise SoarError(f"{source} has no shots to cut.")
    if Path(source).is_dir() and out.resolve().is_relative_to(Path(source).resolve()):
        raise SoarError(f"{out} is inside the footage, whose clips would then be cut again. Choose another folder.")

    def cut(video: Video) -> collections.Counter[str]:
        counts: collections.Counter[str] = collections.Counter()
        folder = out.joinpath(*(part for part in PurePosixPath(video.id).parts if part not in ("/", "..")))
        try:
            footage = video.media.open_whole().at_steady_rate()
            for first, stop, verdict in _pieces(footage, _survey(footage), seconds, shortest):
                counts[verdict] += 1
                if verdict == "kept" and not (path := folder / f"{first:07d}-{stop - 1:07d}.mp4").exists():
                    with replacing(path) as scratch:
                        scratch.write_bytes(transcode(footage.part(first, stop), short_side))
        except UnreadableVideoError as error:
            warn(f"Error: {error}")
            counts["unreadable"] += 1
        return counts

    with claimed(out, f"Another process is cutting clips into {out}. Wait for it, or stop it."):
        total = sum(map_videos(cut, videos, workers, "Cutting"), collections.Counter[str]())
    say(
        f"{total['kept']} clip(s) from {len(videos) - total['unreadable']} video(s) are in {out}. Dropped "
        f"{total['still']} still, {total['blank']} blank and {total['short']} shorter than {shortest:g} s."
    )
    return total["unreadable"]


def _survey(footage: Footage) -> _Survey:
    detector = AdaptiveDetector(min_scene_len=2)
    cuts = []
    blank, moving = np.zeros((2, footage.frames), bool)
    recent: collections.deque[np.ndarray] = collections.deque(maxlen=math.ceil(_LOOK_BACK * footage.rate))
    for number, (y, u, v, colours) in footage.pictures(range(footage.frames), _THUMBNAIL):
        bgr = to_rgb(y[::2, ::2], u, v, colour_matrix(colours)[:, ::-1]).astype(np.uint8)
        cuts += [cut.frame_num for cut in detector.process_frame(FrameTimecode(number, footage.rate), bgr)]
        brightness = y.astype(np.int16)
        blank[number] = brightness.std() < _LEAST_CONTRAST
        moving[number] = bool(recent) and np.mean(np.abs(brightness - recent[0]) > _LEAST_CHANGE) > _LEAST_MOVING
        recent.append(brightness)
    return _Survey(cuts, blank, moving)


def _pieces(footage: Footage, survey: _Survey, seconds: float, shortest: float) -> list[tuple[int, int, str]]:
    """Each shot in equal pieces of at most `seconds`, with what becomes of them. A fade to black also ends a shot."""
    fades = (np.flatnonzero(np.diff(survey.blank)) + 1).tolist()
    settled = math.ceil(_LOOK_BACK * footage.rate)
    pieces = []
    for start, end in itertools.pairwise(sorted({0, *survey.cuts, *fades, footage.frames})):
        count = min(math.ceil((end - start) / (seconds * footage.rate) - 1e-6), end - start)
        for first, stop in itertools.pairwise(np.linspace(start, end, count + 1).round().astype(int).tolist()):
            moving = survey.moving[first + settled : stop]  # before that, the cut itself looks like motion
            faults = {
                "blank": survey.blank[first],
                "short": stop - first < shortest * footage.rate - 1e-6,
                "still": 4 * moving.sum() <= len(moving),
            }
            pieces.append((first, stop, next((fault for fault, holds in faults.items() if holds), "kept")))
    return pieces
