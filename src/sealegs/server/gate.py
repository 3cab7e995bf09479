"""What every request passes through: the access check, the limits, and the count of replies."""

import asyncio
from collections.abc import AsyncGenerator, Collection
from typing import TYPE_CHECKING

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sealegs.errors import SealegsError, brief
from sealegs.server.access import check_access
from sealegs.server.limits import STOPPING, Refusal

if TYPE_CHECKING:
    from sealegs.server.metrics import Metrics

_HEADERS_FOR = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def limited_body(request: Request, megabytes: float) -> AsyncGenerator[bytes, None]:
    most, too_large = megabytes * 2**20, Refusal(413, f"the request is over the limit of {megabytes:g} MiB")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large

    async def chunks() -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > most:
                raise too_large
            yield chunk

    return chunks()


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        open_paths: Collection[str],
        longest_queue: int,
        metrics: "Metrics | None" = None,
    ) -> None:
        self._app, self._token, self._open_paths = app, token, open_paths
        self._longest_queue, self._queue, self._metrics = longest_queue, 0, metrics
        if metrics:
            metrics.queue.set_function(lambda: self._queue)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                if self._metrics:
                    self._metrics.requests.labels(message["status"]).inc()
                # In another site's frame, a page's buttons could be clicked unawares.
                MutableHeaders(scope=message).update(
                    {"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"}
                )
            await send(message)

        # Reading stays possible when the queue is full, which is when it is most wanted.
        queues = scope["method"] != "GET"
        self._queue += queues
        try:
            check_access(scope["method"], scope["path"], Headers(scope=scope), self._token, self._open_paths)
            if queues and self._queue > self._longest_queue:
                raise Refusal(429, f"the queue of {self._longest_queue} requests is full; try again")
            return await self._app(scope, receive, reply)
        except Refusal as refusal:
            status, cause = refusal.status, str(refusal)
        except asyncio.CancelledError:  # An upload outlasted the shutdown.
            status, cause = 503, STOPPING
        except (SealegsError, OSError) as error:  # A method failed, or the disk is full.
            status, cause = 500, brief(error)
        finally:
            self._queue -= queues
        await JSONResponse({"detail": cause}, status, _HEADERS_FOR.get(status))(scope, receive, reply)
