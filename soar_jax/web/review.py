"""The review page's routes."""

import asyncio
import concurrent.futures
import functools
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse

from soar_jax.experiment.review.session import Review
from soar_jax.runtime.errors import SoarError, UnreadableVideoError
from soar_jax.runtime.parallel import thread_count
from soar_jax.web.guard import Guard
from soar_jax.web.previews import preview

_PAGE = Path(__file__).parent / "page"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}  # Windows may have others on record
_KEPT_PREVIEWS = 1000
_LARGEST_REQUEST = 2**24  # bytes
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def add_review(app: FastAPI, review: Review) -> None:
    """Adds the page, and all that it asks for, to the service. Only this machine's own pages are answered."""
    routes = APIRouter(dependencies=[Depends(Guard(token=""))], include_in_schema=False)
    files = {path.name: path for path in _PAGE.iterdir()}
    drawing = concurrent.futures.ThreadPoolExecutor(thread_count(0))
    kept_preview = functools.lru_cache(_KEPT_PREVIEWS)(preview)

    @routes.get("/")
    @routes.get("/page/{name}")
    def page(name: str = "index.html") -> FileResponse:
        if name not in files:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return FileResponse(files[name], media_type=_TYPES[files[name].suffix])

    @routes.get("/review/status")
    def status() -> Response:
        return _json(review.status())

    @routes.get("/review/layout")
    def layout() -> Response:
        return _json(review.layout)

    @routes.get("/review/decisions")
    def ledger() -> Response:
        return _json(review.ledger())

    @routes.post("/review/decisions")
    def decide(labels: Annotated[dict[str, str | None], Body(embed=True)]) -> Response:
        review.decide(labels)
        return ledger()

    @routes.post("/review/similar")
    def similar(keys: Annotated[list[str], Body(embed=True)]) -> Response:
        return _json(review.similar(keys))

    @routes.post("/review/update")
    def update(rejection: Annotated[float, Body(embed=True, gt=0, le=0.5)]) -> Response:
        review.update(rejection)
        return status()

    @routes.post("/review/undo")
    def undo() -> Response:
        review.undo()
        return status()

    @routes.post("/review/reload")
    def reload() -> Response:
        review.reload()
        return status()

    @routes.get("/review/preview/{key}")
    async def picture(key: str, moving: bool = True) -> Response:
        if (video := review.video(key)) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, "That clip is not part of this review.")
        content = await asyncio.get_running_loop().run_in_executor(drawing, kept_preview, video.media, moving)
        return Response(content, media_type="image/webp", headers={"Cache-Control": "private, max-age=600"})

    app.include_router(routes)
    app.middleware("http")(_with_headers)
    for kind in (SoarError, OSError):
        app.add_exception_handler(kind, _refusal)


def _json(content: object) -> Response:
    """FastAPI's own encoder takes a second for ten thousand clips."""
    return Response(msgspec.json.encode(content), media_type="application/json")


async def _with_headers(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    """FastAPI reads a body before it asks the guard, so the size is checked here."""
    size = request.headers.get("content-length", "0" if request.method == "GET" else "")
    if request.url.path.startswith("/review/") and not (size.isdecimal() and int(size) <= _LARGEST_REQUEST):
        return JSONResponse({"detail": "The request is too large."}, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    response = await answer(request)
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _refusal(_: Request, error: Exception) -> Response:
    status = HTTPStatus.UNPROCESSABLE_ENTITY if isinstance(error, UnreadableVideoError) else HTTPStatus.CONFLICT
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, status)
