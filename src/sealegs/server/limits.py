"""What the service refuses."""

from dataclasses import dataclass

from sealegs.errors import SealegsError

STOPPING = "the service is stopping; send the request again once it is back"


@dataclass(frozen=True)
class Limits:
    """The largest requests that `serve` takes.

    Args:
        body_megabytes: A request's size, in MiB.
        megapixels: One image's size.
        images: The images in one request.
        streams: The number of streams.
        queue: The requests that are being uploaded, waiting or being worked on.
        upload_seconds: The time for an upload. Stalled ones would otherwise hold the queue's places for ever.

    Raises:
        SealegsError: A limit is not above 0.

    Example:
        >>> serve(classifier, limits=Limits(images=10, streams=4))
    """

    body_megabytes: float = 32
    megapixels: float = 50
    images: int = 100
    streams: int = 64
    queue: int = 64
    upload_seconds: float = 60

    def __post_init__(self) -> None:
        if not all(most > 0 for most in vars(self).values()):
            raise SealegsError("each of the service's limits must be above 0")


class Refusal(Exception):
    """A request that was turned down whole: no stream has learned from it."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status
