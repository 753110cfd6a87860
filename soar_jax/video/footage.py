"""One way to read any video: a file, a stretch of one, a folder of images, or a record of a data set."""

import dataclasses
import functools
import math
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from soar_jax.runtime.errors import SoarError
from soar_jax.sources import noise, pasting
from soar_jax.sources.shards import read_example
from soar_jax.video import packed
from soar_jax.video.clock import USUAL_RATE, Clock
from soar_jax.video.colour import colour_matrix, to_rgb
from soar_jax.video.containers import Encoded, reporting_damage
from soar_jax.video.decoding import decode_frames
from soar_jax.video.images import decode_image, frame_files
from soar_jax.video.index import scan
from soar_jax.video.media import UnreadableVideoError, Video
from soar_jax.video.pictures import Geometry, Picture, Size, geometry_of, to_picture


@dataclasses.dataclass(frozen=True)
class Footage:
    """An opened video: its clock, its shape, and the way to its frames."""

    clock: Clock
    geometry: Geometry
    decode: Callable[[list[int]], Iterator[av.VideoFrame]]  # takes distinct, ascending frame numbers
    truncated: bool = False

    @property
    def frames(self) -> int:
        return self.clock.frames

    @property
    def rate(self) -> float:
        return self.clock.rate

    def part(self, first: int, stop: int) -> "Footage":
        """Returns the frames from `first` up to `stop` as a video of their own."""

        def decode(numbers: list[int]) -> Iterator[av.VideoFrame]:
            return self.decode([first + number for number in numbers])

        return Footage(self.clock.part(first, stop), self.geometry, decode, self.truncated and stop == self.frames)

    def at_steady_rate(self) -> "Footage":
        """Returns the video without its pauses, and with frames repeated or dropped so that each lasts one tick."""

        def decode(ticks: list[int]) -> Iterator[av.VideoFrame]:
            numbers, repeats = np.unique(self.clock.frames_at(np.array(ticks)), return_counts=True)
            for frame, count in zip(self.decode(numbers.tolist()), repeats, strict=True):
                yield from [frame] * count

        if self.clock.times is None:
            return self
        return Footage(Clock(self.frames, self.rate), self.geometry, decode, self.truncated)

    def pictures(self, numbers: Iterable[int], size: Size | None = None) -> Iterator[tuple[int, Picture]]:
        """Each distinct frame of `numbers` with its number, in ascending order. `to_picture` explains `size`."""
        wanted, scaler = sorted(set(numbers)), VideoReformatter()
        for number, frame in zip(wanted, self.decode(wanted), strict=True):
            yield number, to_picture(frame, self.geometry, size, scaler)

    def rgb(self, numbers: Iterable[int], size: Size | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """The same as float RGB [H, W, 3]."""
        for number, (y, u, v, colours) in self.pictures(numbers, size):
            u, v = (plane.repeat(len(y) // len(u), 0).repeat(y.shape[1] // u.shape[1], 1) for plane in (u, v))
            yield number, to_rgb(y, u, v, colour_matrix(colours))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Noise(Footage):
    video: Video

    def pictures(self, numbers: Iterable[int], size: Size | None = None) -> Iterator[tuple[int, Picture]]:
        return ((n, noise.noise_picture(self.video, n, size or noise.SIZE)) for n in sorted(set(numbers)))


def read_frames(path: str | os.PathLike[str], indices: Sequence[int] | np.ndarray) -> np.ndarray:
    """Upright uint8 RGB frames [N, H, W, 3] at the stored size, from a video file or a folder of frame images.

    Frames are numbered from 0 as `ffmpeg -i FILE -fps_mode passthrough` emits them. Indices may repeat, in any order.
    """
    return rgb_frames(Video(os.fspath(path), os.fspath(path)), indices)


def rgb_frames(video: Video, indices: Sequence[int] | np.ndarray) -> np.ndarray:
    footage, indices = open_footage(video), np.asarray(indices)
    if indices.size and (indices.ndim != 1 or indices.dtype.kind not in "iu"):
        raise SoarError(f"{video.uri}: frame indices must be a flat list of whole numbers.")
    if outside := indices[(indices < 0) | (indices >= footage.frames)].tolist():
        raise SoarError(f"{video.uri} has frames 0 to {footage.frames - 1}, so there is no frame {outside[0]}.")
    frames = np.empty((len(indices), *footage.geometry.size, 3), np.uint8)
    for number, frame in footage.rgb(indices.tolist()):
        frames[indices == number] = frame.round()
    return frames


def open_footage(video: Video) -> Footage:
    if video.fault:
        raise UnreadableVideoError(video.id, video.fault)
    if video.backdrop:
        return _pasted(open_footage(video._replace(backdrop=None)), open_footage(video.backdrop))
    if video.noise:
        return _Noise(Clock(noise.FRAMES, noise.RATE), Geometry(noise.SIZE), lambda _: iter(()), video=video)
    if video.record:
        return _open_record(video, video.record.position)
    with reporting_damage(video.uri):
        status = Path(video.uri).stat()
        if stat.S_ISDIR(status.st_mode):
            return _open_folder(video)
    if status.st_size == 0:
        raise UnreadableVideoError(video.uri, "it is empty")
    file = Encoded(video.uri, file_version(status))
    index = _scan_file(file)
    whole = Footage(index.clock, index.geometry, functools.partial(decode_frames, file, index), index.truncated)
    first, stop = (index.clock.first_frame_from(seconds) for seconds in (video.start, video.end))
    if first == stop:
        last = index.clock.time_of(whole.frames - 1)
        reason = f"it has no frame from {video.start:g} s to {video.end:g} s (its last is at {last:g} s)"
        raise UnreadableVideoError(video.uri, reason)
    return whole if stop - first == whole.frames else whole.part(first, stop)


def open_whole(video: Video) -> Footage:
    """Refuses a file that is cut short."""
    if (footage := open_footage(video)).truncated:
        raise UnreadableVideoError(video.uri, "it is cut short")
    return footage


def array_footage(frames: np.ndarray, rate: float) -> Footage:
    """From uint8 RGB frames [N, H, W, 3]."""
    if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[-1] != 3 or not frames.size:
        raise SoarError(f"Frames must be uint8 RGB of the shape [N, H, W, 3], not {frames.dtype} of {frames.shape}.")
    if not 0 < rate < math.inf:
        raise SoarError(f"The frame rate must be above 0, not {rate}.")

    def decode(numbers: list[int]) -> Iterator[av.VideoFrame]:
        return (av.VideoFrame.from_ndarray(np.ascontiguousarray(frames[number]), "rgb24") for number in numbers)

    return Footage(Clock(len(frames), rate), Geometry(frames.shape[1:3]), decode)


def file_version(status: os.stat_result) -> tuple[int, ...]:
    """Changes with every write: the change time moves even when the modification time is put back."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def frame_paths(folder: str) -> list[Path]:
    return [Path(folder, name) for name in frame_files(folder, (entry.name for entry in os.scandir(folder)))]


_scan_file = functools.lru_cache(maxsize=16_384)(scan)


def _pasted(action: Footage, scene: Footage) -> Footage:
    size = action.geometry.shrunk(pasting.LARGEST_SIDE)

    @functools.cache
    def backgrounds() -> list[np.ndarray]:
        sampled = (each.rgb(pasting.median_frames(each.frames), size) for each in (action, scene))
        return [np.median([frame for _, frame in frames], axis=0) for frames in sampled]

    def decode(numbers: list[int]) -> Iterator[av.VideoFrame]:
        for _, frame in action.rgb(numbers, size):
            yield av.VideoFrame.from_ndarray(pasting.paste(frame, *backgrounds()), "rgb24")

    return Footage(action.clock, Geometry(size), decode, action.truncated)


def _open_record(video: Video, position: int) -> Footage:
    example = read_example(video.uri, position)
    contents = example["video"].bytes_list.value
    if "id" not in example:  # TFDS's own Video feature: an image per frame
        return _from_images(video.id, len(contents), contents.__getitem__)
    header = packed.read_header(video.id, content := contents[0])
    decode = functools.partial(packed.decode, video.id, content, header)
    return Footage(header.clock(), Geometry((header.height, header.width)), decode)


def _open_folder(video: Video) -> Footage:
    if video.start > 0 or video.end < math.inf:
        raise UnreadableVideoError(video.uri, "a folder of images has no clock, so it cannot have a start or an end")
    paths = frame_paths(video.uri)
    return _from_images(video.uri, len(paths), lambda number: paths[number].read_bytes())


def _from_images(name: str, count: int, read: Callable[[int], bytes]) -> Footage:
    def decode(numbers: list[int]) -> Iterator[av.VideoFrame]:
        with reporting_damage(name):
            for number in numbers:
                yield decode_image(name, read(number))

    if count == 0:
        raise UnreadableVideoError(name, "it has no frames")
    return Footage(Clock(count, USUAL_RATE), geometry_of(next(decode([0]))), decode)
