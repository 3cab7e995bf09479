"""How long work reports its progress."""

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeAlias, TypeVar

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Called with the stage's name, the images done, and their total if it is known."""

Run = TypeVar("Run", bound=Sized)


def reporting(runs: Iterable[Run], progress: Progress | None, stage: str, total: int | None) -> Iterator[Run]:
    """Pass runs of images through, reporting each once the caller has finished with it."""
    done = 0
    if progress:
        progress(stage, done, total)
    for run in runs:
        yield run
        done += len(run)
        if progress:
            progress(stage, done, total)
