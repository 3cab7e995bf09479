"""From items to rows of features: each image is found in the cache, or else decoded and encoded."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sealegs.batch import Batch, Feature
from sealegs.errors import brief
from sealegs.inputs.cache import Cache, Shelf
from sealegs.inputs.conveyor import Conveyor, Outcome, Prepared
from sealegs.inputs.decode import is_whole_and_shallow
from sealegs.inputs.item import Item, digest, version_of
from sealegs.inputs.rows import Rows
from sealegs.model.clip import Model

_MOST_ROWS = 256


@dataclass
class _Entry:
    path: str | None
    error: str | None = None
    digest: bytes | None = None
    stamp: bytes | None = None
    has_new_stamp: bool = False
    is_migrated: bool = False
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    prepared: Future[Prepared] | None = None
    """Given if it has features that are still to be encoded."""
    copy_of: "_Entry | None" = None
    """An earlier entry with the same bytes, which was still being encoded."""


def encode_images(
    items: Iterable[Item], model: Model, features: Mapping[str, Feature], cache: Cache | None = None
) -> Iterator[Rows]:
    """It reads a few batches ahead. Where the runs are cut does not depend on which thread is quicker."""
    with (
        cache.shelf(model, features) if cache else nullcontext() as shelf,
        closing(_Line(Conveyor(model, features), features, shelf)) as line,
    ):
        for item in items:
            line.add(item)
            yield from line.finished()
        line.send()
        yield from line.finished(all_of_them=True)


class _Line:
    """Entries in their order: the batches that are being encoded, and then the one that is gathering."""

    def __init__(self, conveyor: Conveyor, features: Mapping[str, Feature], shelf: Shelf | None) -> None:
        self._conveyor, self._features, self._shelf = conveyor, features, shelf
        self._sent: deque[tuple[list[_Entry], Future[list[Outcome]] | None]] = deque()
        self._gathering: list[_Entry] = []
        self._fresh: list[Future[Prepared]] = []
        self._by_digest: dict[bytes, _Entry] = {}

    def add(self, item: Item) -> None:
        self._gathering.append(entry := self._begin(item))
        if entry.prepared:
            self._fresh.append(entry.prepared)
        if len(self._fresh) == self._conveyor.batch_size or len(self._gathering) == _MOST_ROWS:
            self.send()

    def send(self) -> None:
        if self._gathering:
            self._sent.append((self._gathering, self._conveyor.encode(self._fresh) if self._fresh else None))
            self._gathering, self._fresh = [], []

    def finished(self, *, all_of_them: bool = False) -> Iterator[Rows]:
        may_stay = 0 if all_of_them else self._conveyor.batches_ahead
        while self._sent and (len(self._sent) > may_stay or not (job := self._sent[0][1]) or job.done()):
            entries, job = self._sent.popleft()
            yield self._finish(entries, job.result() if job else [])

    def close(self) -> None:
        for _, job in self._sent:
            if job:
                job.cancel()

    def _begin(self, item: Item) -> _Entry:
        shelf, wanted = self._shelf, len(self._features)
        # Before the file is read, so that a change meanwhile makes the stamp stale and not wrong.
        stamp = item.stamp()
        known = shelf.digest_of(stamp) if shelf and stamp else None
        if shelf and known and len(arrays := shelf.get(known)) == wanted:
            return _Entry(item.path, digest=known, stamp=stamp, arrays=arrays)
        try:
            content = item.load()
        except Exception as error:  # each kind of archive raises its own types
            return _Entry(item.path, brief(error))
        entry = _Entry(item.path, stamp=stamp, has_new_stamp=True)
        if isinstance(content, bytes) and (shelf or not stamp):
            entry.digest = digest(content)
        if shelf and entry.digest and isinstance(content, bytes):
            entry.copy_of, entry.arrays = self._by_digest.get(entry.digest), shelf.get(entry.digest)
            # Format 1 was written by a decoder that got deep and damaged files wrong.
            if (
                len(entry.arrays) < wanted
                and (old := shelf.get_unchecked(entry.digest))
                and is_whole_and_shallow(content)
            ):
                entry.arrays, entry.is_migrated = old | entry.arrays, True
            if entry.copy_of or len(entry.arrays) == wanted:
                return entry
            self._by_digest[entry.digest] = entry
        entry.prepared = self._conveyor.prepare(content, [n for n in self._features if n not in entry.arrays])
        return entry

    def _finish(self, entries: list[_Entry], encoded: list[Outcome]) -> Rows:
        for entry, result in zip((entry for entry in entries if entry.prepared), encoded, strict=True):
            self._by_digest.pop(entry.digest or b"", None)
            if isinstance(result, str):
                entry.error = result
            else:
                entry.arrays |= result
        for entry in entries:
            if entry.copy_of:
                entry.error, entry.arrays = entry.copy_of.error, entry.copy_of.arrays
        found = [entry for entry in entries if not entry.error]
        if self._shelf:
            self._shelf.put(
                [(e.stamp, e.digest) for e in found if e.has_new_stamp and e.stamp and e.digest],
                [(e.digest, e.arrays) for e in found if e.digest and (e.prepared or e.is_migrated)],
                reused=sum(not entry.prepared for entry in found),
            )
        tensors = {
            name: torch.from_numpy(np.stack([entry.arrays[name] for entry in found]))
            for name in (self._features if found else ())
        }
        versions = [version_of(entry.stamp, entry.digest) for entry in entries]
        return Rows([e.path for e in entries], [e.error for e in entries], Batch(tensors), versions)
