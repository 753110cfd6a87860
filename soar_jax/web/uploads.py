"""Takes a video out of a request, within stated limits."""

import asyncio
import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import AsyncIterator
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from soar_jax.runtime.errors import UnreadableVideoError
from soar_jax.video.containers import Encoded, open_video
from soar_jax.video.files import File

MOST_PIXELS = 4096 * 2304  # of a frame
_HIGHEST_RATE = 240  # frames a second of the longest video: tiny time stamps must not get round its limit
_PATIENCE = 30.0  # seconds without a byte of an upload


@dataclasses.dataclass(frozen=True)
class Limits:
    """What the service accepts."""

    megabytes: float
    seconds: float
    requests: int  # that wait or are at work


class Upload(NamedTuple):
    """A video that has arrived."""

    path: Path
    name: str  # what the client calls it; it is only ever sent back


class Uploads:
    """Admits a bounded number of requests, and keeps each one's video in a temporary file."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._admitted = 0

    @contextlib.asynccontextmanager
    async def received(self, request: Request) -> AsyncIterator[Upload]:
        """Gives the request's video to the block. A fault of that video inside the block becomes a refusal."""
        self._check_size(int(request.headers.get("content-length", 0)))
        if self._admitted >= self._limits.requests:
            message = f"{self._admitted} requests are waiting. Try again shortly."
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "1"})
        self._admitted += 1
        try:
            with tempfile.TemporaryDirectory(prefix="soar-") as folder:
                path = Path(folder, "upload")
                with path.open("wb") as file:
                    name = await _save(self._watched(request), file)
                await asyncio.to_thread(self._check_video, path)
                yield Upload(path, name)
        except UnreadableVideoError as error:
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, f"The video cannot be read: {error.reason}.") from None
        except ClientDisconnect:
            raise HTTPException(HTTPStatus.BAD_REQUEST, "The upload broke off.") from None
        finally:
            self._admitted -= 1

    def _watched(self, request: Request) -> Request:
        """The same request, refused as soon as it is too large or too slow. Its header need not tell the truth."""
        size = 0

        async def receive() -> Message:
            nonlocal size
            try:
                message = await asyncio.wait_for(request.receive(), _PATIENCE)
            except TimeoutError:
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, f"Nothing arrived for {_PATIENCE:g} s.") from None
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return Request(request.scope, receive)

    def _check_size(self, size: int) -> None:
        if size > 1e6 * self._limits.megabytes:
            raise _too_large(f"The upload is over the limit of {self._limits.megabytes:g} MB.")

    def _check_video(self, path: Path) -> None:
        """The header gives a quick refusal, and the packets a sure one."""
        if path.stat().st_size:
            with open_video(Encoded(str(path))) as (container, stream):
                pixels = stream.codec_context.width * stream.codec_context.height
                self._check_shape(pixels, (container.duration or 0) / av.time_base)
        footage = File(str(path)).open()
        height, width = footage.geometry.size
        self._check_shape(height * width, footage.frames / min(footage.rate, _HIGHEST_RATE))

    def _check_shape(self, pixels: int, seconds: float) -> None:
        if pixels > MOST_PIXELS:
            raise _too_large("The frames have more pixels than the limit of 4096 x 2304. Shrink the video.")
        if seconds > self._limits.seconds:
            raise _too_large(f"The video is over the limit of {self._limits.seconds:g} s. Send it in parts.")


async def _save(request: Request, file: BinaryIO) -> str:
    """Writes the body, or the one file of a form, and returns its name."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async for chunk in request.stream():
            file.write(chunk)
        return "upload"
    async with request.form(max_files=1) as form:
        part = next((value for _, value in form.multi_items() if isinstance(value, UploadFile)), None)
        if part is None:
            raise HTTPException(HTTPStatus.BAD_REQUEST, "The form has no file. With curl, write -F file=@clip.mp4.")
        await asyncio.to_thread(shutil.copyfileobj, part.file, file)
        return part.filename or "upload"


def _too_large(message: str) -> HTTPException:
    return HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
