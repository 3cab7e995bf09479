"""The review page."""

import webbrowser
from collections.abc import Callable
from threading import Thread
from typing import TYPE_CHECKING
from urllib.parse import quote

from sealegs.server.access import listening_address

if TYPE_CHECKING:
    from sealegs.reviewing import Review


def serve_review(
    review: "Review",
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    token: str | None = None,
    browser: bool = True,
    command: Callable[[], str] | None = None,
    log: Callable[[str], None] = print,
) -> None:
    """Show a review as a page until Ctrl-C or SIGTERM, as `sealegs review` does. It needs the main thread.

    Args:
        review: What the page shows and changes.
        host, port: Where to listen. Port 0 is any free one. Any host but loopback needs a token.
        token: What the page must send. The address that is logged holds it.
        browser: Whether to open the page.
        command: It gives a command for the page to show, which makes the same table.
        log: It is called with the page's address.

    Raises:
        SealegsError: The port is in use, or the host needs a token.

    Example:
        >>> with Review(classifier, Folder("photos"), "answers.csv") as review:
        ...     serve_review(review)
    """
    family, address = listening_address(host, token)

    from sealegs.server.listening import listening
    from sealegs.server.review.routes import create_app

    with listening(create_app(review, token or None, command), family, address, port) as (url, listen):
        # A browser sends no server what follows the hash, so the token stays out of logs.
        url += f"/#token={quote(token, safe='')}" if token else "/"
        log(f"The page is at {url}")
        if browser:
            Thread(target=webbrowser.open, args=[url], daemon=True).start()
        listen()
