"""Pillow's process-wide settings, changed only while some thread of ours is decoding."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from PIL import Image, ImageFile

from sealegs.errors import SealegsError

MAX_PIXELS = 250_000_000

# Pillow warns of odd metadata and of large photos that it reads well.
_QUIET = ("ignore", None, Warning, re.compile(r"PIL\."), 0)


class _Shared:
    """The first thread in changes them, and the last one out puts them back. catch_warnings cannot."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                # Pillow refuses twice its setting. By default, that is less than a phone's 200 million.
                self._their_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2
                # Many programs turn this on, and a cut file would then pass as a picture.
                self._their_leniency, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
                self._filters = cast("list[object]", warnings.filters)
                self._filters.insert(0, _QUIET)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                Image.MAX_IMAGE_PIXELS = self._their_limit
                ImageFile.LOAD_TRUNCATED_IMAGES = self._their_leniency
                with suppress(ValueError):
                    self._filters.remove(_QUIET)


_SETTINGS = _Shared()


@contextmanager
def own_pillow_limits() -> Iterator[None]:
    try:
        with _SETTINGS:
            yield
    except Image.DecompressionBombError:
        raise SealegsError(f"the image is over the limit of {MAX_PIXELS // 10**6} million pixels") from None
