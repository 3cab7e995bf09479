"""The service for live feeds, and the review page. No code outside this package knows HTTP."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from socket import AddressFamily
from typing import TYPE_CHECKING

from sealegs.errors import SealegsError
from sealegs.extras import require_extra
from sealegs.server.access import listening_address
from sealegs.server.limits import Limits

if TYPE_CHECKING:
    from sealegs.classifier import Classifier

_A_DAY = 86_400


def serve(
    classifier: "Classifier",
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    state_dir: str | os.PathLike[str] = "sealegs-state",
    save_every: float = 30,
    min_confidence: float = 0,
    limits: Limits | None = None,
    log: Callable[[str], None] = print,
) -> None:
    """Label live feeds over HTTP until SIGTERM or Ctrl-C, as `sealegs serve` does. It needs the main thread.

    Args:
        classifier: Each new stream starts as its `copy()`, with what it has learned and been taught. If it
            was given no model, it takes that of the saved streams.
        host, port: Where to listen. Any host but loopback needs a token.
        token: What clients must send as a bearer token.
        state_dir: The folder in which each stream is saved, every `save_every` seconds.
        min_confidence: A label whose confidence is lower is withheld.
        limits: The largest requests that are taken.
        log: It is called with each line for the operator.

    Raises:
        SealegsError: The `serve` extra is not installed, the port or the folder is in use, or a saved
            stream has other settings than the classifier.

    Example:
        >>> serve(Classifier(["empty", "person"]), port=8000)
    """
    family, address = check_service(host, token, save_every)

    from sealegs.result import check_confidence
    from sealegs.server.app import create_app
    from sealegs.server.listening import listening
    from sealegs.server.service import Service
    from sealegs.server.state_folder import StateFolder

    check_confidence(min_confidence)
    with closing(StateFolder(Path(state_dir))) as folder:
        service = Service(
            classifier, folder, limits or Limits(), save_every, lambda line: log(f"warning: {line}")
        )
        app = create_app(service, token or None, min_confidence)
        with listening(app, family, address, port, service.refuse_the_rest) as (url, listen), service:
            setting = f"{classifier.method_name} with {classifier.model.description}"
            log(f"Listening on {url} ({setting}); the API is at {url}/docs")
            log(f"Streams picked up from {state_dir}: {len(service.stats())}")
            listen()
    log(f"Streams saved in {state_dir}: {len(service.stats())}")


def check_service(host: str, token: str | None, save_every: float) -> tuple[AddressFamily, str]:
    """Refuse what can be refused before a model is loaded, and find the address to listen on."""
    require_extra("serve", "sealegs serve")
    if not 0 < save_every <= _A_DAY:
        raise SealegsError(f"--save-every is a number of seconds, above 0 and up to {_A_DAY:,}")
    return listening_address(host, token)
