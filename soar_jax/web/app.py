"""The service's routes."""

import dataclasses
import importlib.metadata
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.security import HTTPBearer

from soar_jax.inference.answers import Prediction, Segment
from soar_jax.web.answering import Answerer
from soar_jax.web.guard import Guard
from soar_jax.web.uploads import Limits, Uploads

_BINARY = {"type": "string", "format": "binary"}
_TAKES_A_VIDEO: dict[str, Any] = {
    "openapi_extra": {
        "requestBody": {
            "required": True,
            "content": {
                "application/octet-stream": {"schema": _BINARY},
                "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BINARY}}},
            },
        }
    },
    "responses": {
        413: {"description": "The video is past a limit of size, length or resolution"},
        422: {"description": "The video cannot be read"},
        503: {"description": "Too many requests are waiting"},
    },
}


@dataclasses.dataclass(frozen=True)
class VideoAnswer(Prediction):
    """The answer for one video."""

    path: str = ""  # the uploaded file's name


@dataclasses.dataclass(frozen=True)
class VideoSegment(Segment):
    """A stretch of a video with one answer."""

    path: str = ""


@dataclasses.dataclass(frozen=True)
class ModelFacts:
    """The model that answers just now, and what the service accepts."""

    classes: list[str]
    threshold: float
    limits: Limits


def make_app(answerer: Answerer, limits: Limits, token: str) -> FastAPI:
    """Builds the application. Without a `token`, it answers only this machine."""
    app = FastAPI(
        title="soar_jax",
        summary="Names the action in a video, or says that it is unknown.",
        version=importlib.metadata.version("soar-jax"),
        lifespan=lambda _: answerer.running(),
        # Those pages would fetch their scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
    )
    described = [Depends(HTTPBearer(auto_error=False))] if token else []  # only puts the token into OpenAPI
    routes = APIRouter(prefix="/v1", dependencies=[Depends(Guard(token)), *described])
    uploads = Uploads(limits)

    @routes.post("/predict", **_TAKES_A_VIDEO)
    async def predict(request: Request) -> VideoAnswer:
        """Names the action in a clip."""
        async with uploads.received(request) as upload:
            return VideoAnswer(**vars(await answerer.predict(upload.path)), path=upload.name)

    @routes.post("/timeline", **_TAKES_A_VIDEO)
    async def timeline(request: Request) -> list[VideoSegment]:
        """Divides a recording into named actions, unknown ones and idle time."""
        async with uploads.received(request) as upload:
            return [VideoSegment(**vars(each), path=upload.name) for each in await answerer.timeline(upload.path)]

    @routes.get("/model")
    async def model() -> ModelFacts:
        """Gives the classes, the threshold and the limits."""
        return ModelFacts(answerer.model.classes, answerer.model.threshold, limits)

    @app.get("/healthz")
    async def health() -> dict[str, bool]:
        """Answers once the model is warm. It needs no token."""
        return {"ready": True}

    app.include_router(routes)
    return app
