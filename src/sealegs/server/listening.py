"""Running the app until a signal stops it."""

import asyncio
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from sealegs.errors import SealegsError, brief

# These stay under the 30 s that Kubernetes allows, with time left to save.
_SECONDS_TO_FINISH_REQUESTS = 15
_SECONDS_TO_END_UPLOADS = 22


@contextmanager
def listening(
    app: ASGIApp,
    family: socket.AddressFamily,
    address: str,
    port: int,
    refuse_the_rest: Callable[[], None] = lambda: None,
) -> Iterator[tuple[str, Callable[[], None]]]:
    """The URL, and a call that serves until SIGTERM or Ctrl-C. Within the block, neither ends the process."""
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        raise SealegsError(f"cannot listen on port {port} of {address}: {brief(error)}") from error
    # Without this, each small reply waits 40 ms for the client's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    settings = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=_SECONDS_TO_END_UPLOADS,
    )

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            asyncio.get_running_loop().call_later(_SECONDS_TO_FINISH_REQUESTS, refuse_the_rest)
            await super().shutdown(sockets)

    server = Server(settings)

    def stop(*_: object) -> None:
        server.should_exit = True

    theirs = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        with listener:
            host = f"[{address}]" if ":" in address else address
            yield f"http://{host}:{listener.getsockname()[1]}", lambda: server.run([listener])
    finally:
        for number, handler in theirs.items():
            signal.signal(number, handler)
