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


def enter(folder: Path) -> None:
    """The command's own, so that relative paths and a method's module are found as they were by it."""
    with suppress(OSError):
        os.chdir(folder)


def unseen_error(file: str | os.PathLike[str]) -> SealegsError:
    """Or a node with no mount would turn its shards into failed rows, and the run would end as if well."""
    return SealegsError(f"a Ray worker cannot see {file}; every node needs the images at the same path")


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


def shards_of(folder: Path, piece: Shard | ImageSource) -> Iterator[Shard]:
    """An archive is read once, from its start, and its images are shared out as they come."""
    if isinstance(piece, Shard):
        yield piece
        return
    enter(folder)
    for container in piece.containers:
        if not container.exists():
            raise unseen_error(container)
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
