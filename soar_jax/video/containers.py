"""Opens an encoded video with PyAV."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from soar_jax.runtime.errors import UnreadableVideoError

# PyAV 18 fails on titles that are not UTF-8, which HMDB51 has. PyAV 19 neither fails nor knows the option.
OPEN_OPTIONS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


# A video is one file. FFmpeg's other readers include playlists, which would open further files and addresses.
CONTAINERS = (
    "apng,asf,av1,avi,cavsvideo,cine,dhav,dirac,dnxhd,dv,flv,gif,gxf,h261,h263,h264,hevc,hxvs,ifv,ingenient,iv8,ivf,"
    "jpeg_pipe,live_flv,luodat,lvf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mpjpeg,mxf,mxg,nc,nsv,nut,nuv,obu,ogg,"
    "png_pipe,rm,sdr2,ser,swf,vc1,vvc,webp_anim,wtv,yuv4mpegpipe"
)
_ONE_FILE = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}


@dataclasses.dataclass(frozen=True)
class Encoded:
    """A video file."""

    name: str  # its path
    version: tuple[int, ...] = ()  # changes with the content, so that an index of the old content is not reused
    content: bytes | None = dataclasses.field(default=None, repr=False)  # of one that is on no disk


@contextlib.contextmanager
def open_video(video: Encoded) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Opens the main video stream. Any failure of FFmpeg's inside the block becomes `UnreadableVideoError`."""
    # FFmpeg would take the start of a relative name such as "take:2.mp4" for a protocol.
    file = str(Path(video.name).absolute()) if video.content is None else io.BytesIO(video.content)
    with reporting_damage(video.name), av.open(file, "r", container_options=_ONE_FILE, **OPEN_OPTIONS) as container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
            raise UnreadableVideoError(video.name, "it has no video stream")
        if stream.codec_context is None:
            raise UnreadableVideoError(video.name, "FFmpeg has no decoder for its codec")
        stream.codec_context.thread_count = 1  # callers decode many files at once
        yield container, stream


@contextlib.contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Turns the failures of FFmpeg and of the disk inside the block into `UnreadableVideoError`."""
    try:
        yield
    except FileNotFoundError as error:
        raise UnreadableVideoError(name, "it is missing") from error
    except av.FFmpegError as error:
        raise UnreadableVideoError(name, f"it is damaged or is not a video ({error.strerror})") from error
    except OSError as error:
        raise UnreadableVideoError(name, f"it cannot be opened ({error.strerror})") from error
