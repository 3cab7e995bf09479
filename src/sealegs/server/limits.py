"""What the service refuses."""

from dataclasses import dataclass

STOPPING = "the service is stopping; send the request again once it is back"


@dataclass(frozen=True)
class Limits:
    body_megabytes: float = 32
    megapixels: float = 50
    """Of one image."""
    images: int = 100
    """In one request."""
    streams: int = 64
    queue: int = 64
    """Requests that are being uploaded, waiting or being worked on."""
    upload_seconds: float = 60
    """Or stalled uploads would hold the queue's places for ever."""


class Refusal(Exception):
    """A request that was turned down whole: no stream has learned from it."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status
