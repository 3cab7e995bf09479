"""The page's files, and a route for each call of a `Review`."""

import secrets
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError, validate_call
from pydantic_core import from_json, to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sealegs.atomic import real_path, safe_name
from sealegs.errors import SealegsError, UnreadableImageError, brief, quoted
from sealegs.inputs.classes import ClassSpec
from sealegs.inputs.source import printable_path
from sealegs.reviewing import Review
from sealegs.server.gate import Gate, limited_body
from sealegs.server.limits import Limits, Refusal

_KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob:"
_HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-store",
}
_MOST_MEGABYTES = 4


class _Calls:
    """The page posts each of these its keywords as JSON. Bytes are a file to download."""

    def __init__(self, review: Review, command: Callable[[], str] | None) -> None:
        self._review, self._command = review, command

    def rows(self, view: str, label: str | None = None) -> list[int]:
        return self._review.rows(view, label)

    def cards(self, rows: list[int]) -> object:
        return self._review.cards(rows)

    def most_like(self, row: int) -> object:
        return self._review.cards(self._review.most_like(row))

    def answer(self, rows: list[int], label: str | None) -> str:
        return self._review.answer(dict.fromkeys(rows, label))

    def undo(self, change: str) -> list[int]:
        return self._review.undo(change)

    def skip(self, row: int) -> None:
        self._review.skip(row)

    def change_class(
        self, label: str | None, name: str | None, wordings: list[str], background: bool
    ) -> None:
        self._review.change_class(label, None if name is None else ClassSpec(name, wordings, background))

    def audit(self) -> object:
        """The next images come with no label, so that none can sway the user."""
        found, threshold = self._review.score(), self._review.threshold()
        upcoming = [
            {"row": card.row, "path": card.path} for card in self._review.cards(self._review.to_check(2))
        ]
        return {
            "upcoming": upcoming,
            "threshold": threshold and asdict(threshold) | {"confidence": None},
            "score": found
            and {
                **{name: getattr(found, name) for name in ("images", "adapted", "zero_shot")},
                "conclusion": f"{found.conclusion()} {found.taught_line()}",
                "classes": [[name, *each.cells()] for name, each in found.classes.items()],
            },
        }

    def check(self, row: int, label: str | None) -> object:
        return {"change": self._review.check(row, label), "card": self._review.cards([row])[0]}

    def teach_checks(self) -> list[str]:
        return self._review.teach_checks()

    def outputs(self) -> object:
        found = self._review.score()
        return {
            "command": self._command and self._command(),
            "folder": printable_path(self._folder()),
            "mistakes": sum(map(len, found.mistakes.values())) if found else 0,
        }

    def download(self, name: Literal["labels.csv", "report.html"]) -> bytes:
        finished = self._review.finish()
        with tempfile.TemporaryDirectory() as folder:
            (finished.write_table if name == "labels.csv" else finished.write_report)(
                file := Path(folder, name)
            )
            return file.read_bytes()

    def write_class_folders(self, name: str, link: bool) -> str:
        path = self._place_for(name)
        self._review.finish().write_class_folders(path, link=link)
        return printable_path(path)

    def save(self, name: str) -> str:
        path = self._place_for(f"{name.removesuffix('.safetensors')}.safetensors")
        if path.exists():
            raise SealegsError(f"{path.name} is already there; choose another name")
        self._review.finish().save(path)
        return printable_path(path)

    def _place_for(self, name: str) -> Path:
        """A request never chooses a folder."""
        if name != safe_name(name):
            raise SealegsError(f"{quoted(name)} is not a plain name; use letters, digits and spaces")
        return self._folder() / name

    def _folder(self) -> Path:
        """Outputs go beside the answers, or above the source if the answers are in it."""
        folder = real_path(self._review.answers_file).parent
        around = [
            each for each in map(real_path, self._review.source.containers) if folder.is_relative_to(each)
        ]
        return min(around).parent if around else folder


def create_app(review: Review, token: str | None, command: Callable[[], str] | None = None) -> Starlette:
    # Rows are numbered anew at each start, so a tab from an earlier one must not answer by its numbers.
    start, own = secrets.token_hex(8), _Calls(review, command)
    calls = {name: validate_call(getattr(own, name)) for name in vars(_Calls) if not name.startswith("_")}

    def check_start(request: Request) -> None:
        if request.path_params["start"] != start:
            raise Refusal(409, "the review was started again; reload the page")

    def ready(_: Request) -> Response:
        status = review.status()
        return JSONResponse({"ready": bool(status.round)}, 200 if status.round else 503)

    def status(_: Request) -> Response:
        source = review.source
        facts = {
            "start": start,
            "title": printable_path(source.name),
            "answers_file": printable_path(review.answers_file),
        }
        abilities = {"has_images": source.has_images, "has_files": source.has_files}
        return _json(asdict(review.status()) | facts | abilities | {"classes": review.classes})

    def picture(request: Request) -> Response:
        check_start(request)
        try:
            content = review.picture(request.path_params["row"], large="large" in request.query_params)
        except SealegsError as error:
            raise Refusal(422 if isinstance(error, UnreadableImageError) else 404, str(error)) from error
        return Response(content, headers=_HEADERS, media_type="image/jpeg")

    async def call(request: Request) -> Response:
        check_start(request)
        if (function := calls.get(request.path_params["name"])) is None:
            raise Refusal(404, "there is no such call")
        body = b"".join([chunk async for chunk in limited_body(request, _MOST_MEGABYTES)])
        try:
            if not isinstance(keywords := from_json(body), dict):
                raise SealegsError("the body must be a JSON object")
            result = await run_in_threadpool(lambda: function(**keywords))
        except ValueError as error:
            raise Refusal(422, brief(error) if isinstance(error, ValidationError) else str(error)) from error
        return (
            Response(result, 200, _HEADERS, "application/octet-stream")
            if isinstance(result, bytes)
            else _json(result)
        )

    pages = {
        f"/{file.name}".removesuffix("index.html"): _fixed(file.read_bytes(), _KINDS[Path(file.name).suffix])
        for file in (files(__package__) / "page").iterdir()
        if Path(file.name).suffix in _KINDS
    }
    routes = [
        *(Route(path, endpoint) for path, endpoint in pages.items()),
        Route("/ready", ready),
        Route("/status", status),
        Route("/{start}/pictures/{row:int}", picture),
        Route("/{start}/{name}", call, methods=["POST"]),
    ]
    return Starlette(routes=routes, middleware=[Middleware(Gate, token, ["/ready", *pages], Limits.queue)])


def _fixed(content: bytes, kind: str) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(_: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=kind)

    return endpoint


def _json(value: Any) -> Response:
    return Response(to_json(value), headers=_HEADERS, media_type="application/json")
