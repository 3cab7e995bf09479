"""A source of images, cut into pieces that can travel to other machines."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from sealegs.errors import SealegsError, brief
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import Item, Member
from sealegs.inputs.joined import JoinedImages

_LEAST_FILES, _MOST_FILES = 8, 1024
_SHARDS_A_WORKER = 16
_MEMBERS, _MEMBER_BYTES = 256, 16 * 2**20


@dataclass(frozen=True)
class Shard:
    """Consecutive items. Files go by name, and an archive's members as bytes."""

    items: list[Item]
    skipped: Mapping[str, int] = field(default_factory=dict)
    """What the archive turned out to hold besides, beyond what was known before it was read."""


@dataclass(frozen=True)
class Place:
    """Where the command was typed, and a file that each machine must see from there."""

    folder: Path
    witness: Path | None = None

    @staticmethod
    def of(source: ImageSource) -> "Place":
        candidates = (item.file for item in source.items()) if source.loose else source.containers
        return Place(Path.cwd(), next((Path(f) for f in candidates if f and os.path.isfile(f)), None))  # noqa: PTH113

    def enter(self) -> None:
        """So that relative paths, and a method's module, are found as they were by the command."""
        with suppress(OSError):
            os.chdir(self.folder)
        if self.witness and not self.witness.exists():
            raise SealegsError(
                f"a Ray worker cannot see {self.folder / self.witness}; "
                "every node needs the images at the same path"
            )


def pieces(source: ImageSource, workers: int) -> Iterator[Shard | ImageSource]:
    """Loose files in shards, and each archive whole."""
    size = min(max((source.size or 0) // (_SHARDS_A_WORKER * workers), _LEAST_FILES), _MOST_FILES)
    for part in source.apart() if isinstance(source, JoinedImages) and not source.loose else [source]:
        if part.loose:
            items = part.items()
            while chunk := list(islice(items, size)):
                yield Shard(chunk)
        else:
            yield part


def shards_of(place: Place, piece: Shard | ImageSource) -> Iterator[Shard]:
    """An archive is read once, from its start, and its images are shared out as they come."""
    if isinstance(piece, Shard):
        yield piece
        return
    place.enter()
    known, items, size = Counter(piece.skipped), [], 0
    for item in map(_detached, piece.items()):
        items.append(item)
        size += len(item.content) if isinstance(item.content, bytes) else 0
        if len(items) == _MEMBERS or size >= _MEMBER_BYTES:
            yield Shard(items)
            items, size = [], 0
    yield Shard(items, Counter(piece.skipped) - known)


def _detached(item: Item) -> Item:
    if not isinstance(item.content, Member):
        return item
    try:
        return Item(item.path, item.load())
    except Exception as error:  # each kind of archive raises its own types
        return Item(item.path, SealegsError(brief(error)))
