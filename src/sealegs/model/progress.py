"""Progress of the slow work that comes before any image: downloading weights and encoding class names."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sealegs.rows import Progress

_MEGABYTE = 10**6

# The list is the whole process's, because an encoder's thread may be the first to need the weights.
_listeners: list[Progress] = []


@contextmanager
def loading_progress(progress: Progress) -> Iterator[None]:
    """Hear of downloads and of the encoding of class names, from any thread, during a `with` block.

    Args:
        progress: It is called with a stage's name, the megabytes or prompts done, and their total.

    Raises:
        Nothing of its own.

    Example:
        >>> with loading_progress(print):
        ...     classifier = Classifier(["forest", "river"], model="SigLIP2")
    """
    _listeners.append(progress)
    try:
        yield
    finally:
        _listeners.remove(progress)


def report(stage: str, done: int, total: int | None) -> None:
    for listener in _listeners:
        listener(stage, done, total)


def download_with_progress(name: str, repository: str, file: str) -> None:
    """Fetch a model's large file ahead of the library that loads it, which would draw a bar of its own."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError
    from tqdm import tqdm

    class Reporting(tqdm):  # type: ignore[misc]
        def __init__(self, *, total: int | None = None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)

        def update(self, n: int = 1) -> None:
            self.n += n
            report(
                f"Downloading {name}, MB", int(self.n // _MEGABYTE), self.total and self.total // _MEGABYTE
            )

    if _listeners and try_to_load_from_cache(repository, file) is None:
        # An older repository has its weights under another name, which the loader tries next.
        with suppress(EntryNotFoundError):
            hf_hub_download(repository, file, tqdm_class=Reporting)
