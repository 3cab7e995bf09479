"""Rows on their way from the encoder to a method. They travel in chunks, so that none waits for all."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import NamedTuple, TypeAlias, TypeVar

import torch

from sealegs.batch import Batch
from sealegs.errors import SealegsError, count

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""A function that is called with the stage's name, the images done, and their total if it is known."""

_Piece = TypeVar("_Piece", bound=Sized)

_FAILURES_KEPT = 200
_KINDS_SHOWN = 4
VIDEO_EXTENSIONS = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"),
    *(".wmv", ".asf", ".flv", ".ogv", ".mxf", ".h264", ".264", ".h265", ".265", ".hevc"),
}


class Row(NamedTuple):
    """What is known of one input once it has been read, apart from its features."""

    path: str | None
    error: str | None = None
    version: int = 0
    """`Item.check_unchanged` compares the input with this later."""
    from_cache: bool = False
    time: float | None = None
    """A frame of a clip stands for the seconds from this to `end`."""
    end: float | None = None


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. `batch` holds the features of those that have no error."""

    rows: list[Row]
    batch: Batch

    @staticmethod
    def join(chunks: Sequence["Chunk"]) -> "Chunk":
        return Chunk([row for chunk in chunks for row in chunk.rows], Batch.join([c.batch for c in chunks]))

    def __len__(self) -> int:
        return len(self.rows)

    def readable(self) -> list[int]:
        """The places among `rows` of those that `batch` holds."""
        return [place for place, row in enumerate(self.rows) if row.error is None]

    def take(self, places: Sequence[int]) -> "Chunk":
        in_batch = {place: image for image, place in enumerate(self.readable())}
        images = torch.tensor([in_batch[place] for place in places if place in in_batch], dtype=torch.int64)
        return Chunk([self.rows[place] for place in places], self.batch[images])

    def split(self, images: int) -> tuple["Chunk", "Chunk"]:
        """Cut just after the given number of readable rows."""
        cut = self.readable()[images - 1] + 1
        return Chunk(self.rows[:cut], self.batch[:images]), Chunk(self.rows[cut:], self.batch[images:])


@dataclass
class FileCounts:
    """How many inputs were read, came from the cache and failed."""

    read: int = 0
    from_cache: int = 0
    failed: int = 0
    first_failures: list[Row] = field(default_factory=list)

    def add(self, rows: Sequence[Row]) -> None:
        failures = [row for row in rows if row.error]
        self.first_failures += failures[: _FAILURES_KEPT - len(self.first_failures)]
        self.failed += len(failures)
        self.read += len(rows) - len(failures)
        self.from_cache += sum(row.from_cache for row in rows)

    @property
    def total(self) -> int:
        return self.read + self.failed

    def failures_line(self) -> str:
        noun = "image" if any(row.time is not None for row in self.first_failures) else "file"
        return f"{count(self.failed, noun)} failed{self._example() or '.'}"

    def _example(self) -> str:
        return "".join(f", such as {row.path}: {row.error}" for row in self.first_failures[:1])

    def check_some_read(self, skipped: Mapping[str, int]) -> None:
        """A run in which nothing could be read must end in an error, so that it replaces no output."""
        if self.failed and not self.read:
            raise SealegsError(f"no image could be read; {self.failed:,} failed{self._example()}")
        if not self.read:
            raise SealegsError(f"the source has no images. {skipped_line(skipped)}".strip())


def skipped_line(skipped: Mapping[str, int]) -> str:
    return (
        f"Skipped {count(sum(skipped.values()), 'other file')}: {describe_skipped(skipped)}."
        if skipped
        else ""
    )


def describe_skipped(skipped: Mapping[str, int]) -> str:
    """Put the kinds of file that a source passed over in words, as in "5 .xmp, 2 hidden"."""
    kinds = sorted(skipped, key=lambda kind: (-skipped[kind], kind))
    parts = [f"{skipped[kind]:,} {kind}" for kind in kinds[:_KINDS_SHOWN]]
    if others := sum(skipped[kind] for kind in kinds[_KINDS_SHOWN:]):
        parts.append(f"{others:,} of other kinds")
    hint = "; clips are read from a folder if you give --fps 1, and never from an archive"
    return ", ".join(parts) + (hint if VIDEO_EXTENSIONS.intersection(kinds) else "")


def rechunk(chunks: Iterable[Chunk], size: int, first: Iterable[int] = ()) -> Iterator[Chunk]:
    """Cut anew, into chunks of the `first` numbers of readable rows, and then of `size`.

    A product's rounding depends on its size, so what a method gets must not depend on a source's own cuts.
    """
    sizes = chain(first, repeat(size))
    waiting: list[Chunk] = []
    missing = next(sizes)
    for chunk in chunks:
        while len(chunk.batch) >= missing:
            head, chunk = chunk.split(missing)
            yield Chunk.join([*waiting, head])
            waiting, missing = [], next(sizes)
        if len(chunk):
            waiting.append(chunk)
            missing -= len(chunk.batch)
    if waiting:
        yield Chunk.join(waiting)


def reporting(
    pieces: Iterable[_Piece], progress: Progress | None, stage: str, total: int | None
) -> Iterator[_Piece]:
    """Pass chunks or batches through, and report each once the caller has finished with it."""
    done = 0
    if progress:
        progress(stage, done, total)
    for piece in pieces:
        yield piece
        done += len(piece)
        if progress:
            progress(stage, done, total)
