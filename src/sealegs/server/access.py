"""Who may talk to the service."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Collection, Mapping

from sealegs.errors import SealegsError, brief, quoted
from sealegs.server.limits import Refusal


def listening_address(host: str, token: str | None) -> tuple[socket.AddressFamily, str]:
    if token and not re.fullmatch(r"[!-~]+", token):
        raise SealegsError("a token must be printable ASCII with no spaces, so that it fits in a header")
    try:
        family, *_, (address, *_) = min(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError) as error:
        raise SealegsError(f"cannot listen on {quoted(host)}: {brief(error)}") from error
    if not token and not _is_loopback(str(address)):
        raise SealegsError(
            f"{quoted(host)} is not loopback, so it needs a token: set SEALEGS_TOKEN or give --token"
        )
    return family, str(address)


def check_access(
    method: str, path: str, headers: Mapping[str, str], token: str | None, open_paths: Collection[str]
) -> None:
    """Anyone may get the `open_paths`, which hold nothing of the user's."""
    host = headers.get("host", "localhost").lower()
    # A site can point its own name at 127.0.0.1, and is then its own origin.
    if not token and not _is_loopback(re.sub(r":\d*$", "", host).strip("[]")):
        raise Refusal(403, "with no token, the service answers only to localhost and loopback addresses")
    if method == "GET" and path in open_paths:
        return
    # Browsers add these two headers themselves, and a page cannot forge them.
    other_origin = "origin" in headers and headers["origin"].lower().partition("://")[2] != host
    if other_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise Refusal(403, "requests from a page on another site are refused")
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if token and not (scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())):
        raise Refusal(401, "give the service's token, as the header Authorization: Bearer TOKEN")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
