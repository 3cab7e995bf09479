"""The routes."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, FastAPI, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sealegs.classifier import Classifier
from sealegs.errors import SealegsError, count
from sealegs.inputs.spellings import Spellings
from sealegs.outputs.table import records
from sealegs.run import check_teachable
from sealegs.server.gate import Gate
from sealegs.server.limits import Refusal
from sealegs.server.metrics import Metrics
from sealegs.server.replies import LabelledRow, Problem, Ready, StreamStatus
from sealegs.server.service import Service
from sealegs.server.state_folder import NAME_PATTERN, NAME_RULE
from sealegs.server.stream import LiveStream, StreamStats
from sealegs.server.uploads import FIELD, LABELS_FIELD, checked_items, uploaded_files

T = TypeVar("T")

Name = Annotated[str, Path(pattern=f"^{NAME_PATTERN}$", description=NAME_RULE, examples=["gate"])]

_PROBLEMS = {
    401: "The token is missing or wrong.",
    403: "The request came from a page on another site.",
    404: "There is no such stream.",
    408: "The upload took too long.",
    413: "The body, the number of images or an image's pixels are over the limit.",
    422: "The stream's name, the body or an answer is not valid.",
    429: "The queue is full, or there are too many streams.",
    503: "The service is stopping, and has not learned from these frames.",
    507: "The change could not be saved, so it was not made.",
}


def create_app(service: Service, token: str | None, min_confidence: float = 0) -> FastAPI:
    app = FastAPI(
        title="sealegs",
        summary="Labels images from class names. Each stream adapts to its own frames.",
        version=version("sealegs"),
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        redirect_slashes=False,
    )
    metrics = Metrics(service)
    app.add_middleware(Gate, token, ("/ready", "/docs", "/openapi.json"), service.limits.queue, metrics)
    app.add_exception_handler(RequestValidationError, lambda *_: JSONResponse({"detail": NAME_RULE}, 422))

    @app.get("/ready", responses=_problems(403))
    async def ready() -> Ready:
        """The service listens only once its model and its streams are loaded."""
        model, method = service.template.model, service.template.method_name
        return Ready(
            ready=True,
            method=method,
            model=model.name,
            device=str(model.image_device),
            precision=model.precision,
        )

    # The gate checks the token. This puts it in the OpenAPI page.
    bearer = [Depends(HTTPBearer(auto_error=False))] if token else []
    guarded = APIRouter(dependencies=bearer, responses=_problems(401, 403))

    @guarded.get("/metrics", response_class=PlainTextResponse)
    async def read_metrics() -> Response:
        """Give the service's metrics in Prometheus's format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @guarded.get("/streams")
    async def list_streams() -> list[StreamStatus]:
        return [StreamStatus.of(name, stats) for name, stats in service.stats().items()]

    guarded.include_router(_stream_routes(service, metrics, min_confidence))
    app.include_router(guarded)
    return app


def _stream_routes(service: Service, metrics: Metrics, min_confidence: float) -> APIRouter:
    routes = APIRouter(prefix="/streams/{name}", responses=_problems(404, 422, 429))
    image = {"type": "string", "format": "binary"}
    files = {"type": "array", "items": image, "minItems": 1, "maxItems": service.limits.images}
    labels = {**files, "items": {"type": "string"}}
    # Requests pass it in turn, so that none overtakes an upload whose files are still being checked.
    arrival = asyncio.Lock()

    async def change(name: str, request: Callable[[LiveStream], Future[StreamStats]]) -> StreamStatus:
        async with arrival:
            job = service.ask(name, request)
        return StreamStatus.of(name, await _outcome(job))

    @routes.post("/images", openapi_extra=_form({FIELD: files}), responses=_problems(408, 413, 503))
    async def label_images(name: Name, request: Request) -> list[LabelledRow]:
        """Label frames and learn from them. The first request under a name makes its stream."""
        started = time.monotonic()
        service.check_room_for(name)
        async with uploaded_files(request, service.limits) as (files, labels), arrival:
            if labels:
                raise Refusal(
                    422, f"these {LABELS_FIELD} would teach nothing; post them to the stream's /answers"
                )
            job = service.label(name, await checked_items(files, service.limits))
        result = await _outcome(job)
        metrics.latency.observe(time.monotonic() - started)
        return [LabelledRow(**row) for row in records(result.withhold_below(min_confidence))]

    answers_form = _form({FIELD: files, LABELS_FIELD: labels})

    @routes.post("/answers", openapi_extra=answers_form, responses=_problems(408, 413, 503, 507))
    async def teach(name: Name, request: Request) -> StreamStatus:
        """Teach a label for each file, or `none` for none of the classes. It replies once they are saved."""
        service.check_room_for(name)
        async with uploaded_files(request, service.limits) as (files, given):
            labels = _checked_labels(service.template, given, len(files))
            images = await _outcome(service.encode_answered(await checked_items(files, service.limits)))
        async with arrival:
            job = service.teach(name, images, labels)
        return StreamStatus.of(name, await _outcome(job))

    @routes.get("")
    async def inspect_stream(name: Name) -> StreamStatus:
        return StreamStatus.of(name, service.ask(name, lambda stream: stream.stats))

    @routes.post("/freeze", responses=_problems(507))
    async def freeze(name: Name) -> StreamStatus:
        """Learn from the frames that wait for a full batch, and then from no more. It still labels."""
        return await change(name, lambda stream: stream.freeze(True))

    @routes.post("/unfreeze", responses=_problems(507))
    async def unfreeze(name: Name) -> StreamStatus:
        return await change(name, lambda stream: stream.freeze(False))

    @routes.post("/reset", responses=_problems(507))
    async def reset(name: Name) -> StreamStatus:
        """Forget all that was learned or taught, and start again as a new stream would."""
        return await change(name, lambda stream: stream.reset(service.template))

    @routes.delete("", status_code=204)
    async def delete_stream(name: Name) -> None:
        """Remove the stream and its saved state."""
        async with arrival:
            job = service.delete(name)
        await _outcome(job)

    return routes


def _form(fields: dict[str, Any]) -> dict[str, Any]:
    form = {"schema": {"type": "object", "required": [*fields], "properties": fields}}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": form}}}


def _checked_labels(classifier: Classifier, given: list[str], files: int) -> list[str | None]:
    try:
        check_teachable(classifier)
        if len(given) != files:
            raise SealegsError(
                f"there are {count(len(given), 'label')} for {count(files, 'file')}; give one for each, "
                f"as curl -F {LABELS_FIELD}=forest does"
            )
        return Spellings(classifier.classes).labels_for(given)
    except SealegsError as error:
        raise Refusal(422, str(error)) from error


async def _outcome(job: Future[T]) -> T:
    # A job that has its place must run, even if its request is cut off by a shutdown.
    return await asyncio.shield(asyncio.wrap_future(job))


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _PROBLEMS[status]} for status in statuses}
