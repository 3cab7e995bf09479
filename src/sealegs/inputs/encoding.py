"""From items to rows of features: each image is found in the cache, or else decoded and encoded."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.errors import SealegsError, brief
from sealegs.inputs.cache import Cache, Shelf
from sealegs.inputs.decode import decode
from sealegs.inputs.item import Item, digest
from sealegs.inputs.rows import Rows
from sealegs.model.clip import Model

_MOST_ROWS = 256


@dataclass
class _Entry:
    path: str | None
    error: str | None = None
    digest: bytes | None = None
    new_stamp: bytes | None = None
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    prepared: dict[str, Tensor] = field(default_factory=dict)
    """For the features that are still to be encoded."""


def encode_images(
    items: Iterable[Item], model: Model, features: Mapping[str, Feature], cache: Cache | None = None
) -> Iterator[Rows]:
    """Neither bad files nor an earlier, killed run change which images meet in the encoder.

    So they cannot change even the rounding of an embedding.
    """
    with cache.shelf(model, features) if cache else nullcontext() as shelf:
        waiting: list[_Entry] = []
        fresh: list[_Entry] = []
        readable = 0
        for item in items:
            entry = _begin(item, features, shelf, fresh)
            if entry.prepared and waiting and not fresh:
                yield _finish(waiting, features, shelf)
                waiting, readable = [], 0
            waiting.append(entry)
            readable += not entry.error
            if entry.prepared:
                fresh.append(entry)
            elif cache and not entry.error:
                cache.reused += 1
            if (
                len(fresh) == model.image.crops_at_a_time
                or (readable if fresh else len(waiting)) == _MOST_ROWS
            ):
                yield _finish(waiting, features, shelf)
                waiting, fresh, readable = [], [], 0
        if waiting:
            yield _finish(waiting, features, shelf)


def _begin(item: Item, features: Mapping[str, Feature], shelf: Shelf | None, fresh: list[_Entry]) -> _Entry:
    # Before the file is read, so that a change meanwhile makes the stamp stale and not wrong.
    stamp = item.stamp() if shelf else None
    known = shelf.digest_of(stamp) if shelf and stamp else None
    if shelf and known and len(arrays := shelf.get(known)) == len(features):
        return _Entry(item.path, arrays=arrays)
    try:
        content = item.load()
    except Exception as error:  # each kind of archive raises its own types
        return _Entry(item.path, brief(error))
    entry = _Entry(item.path)
    if shelf and isinstance(content, bytes):
        entry.digest, entry.new_stamp = digest(content), stamp
        copy_of = next((other for other in fresh if other.digest == entry.digest), None)
        entry.arrays = copy_of.arrays if copy_of else shelf.get(entry.digest)
        if copy_of or len(entry.arrays) == len(features):
            return entry
    try:
        image = decode(content)
    except Exception as error:  # Pillow's decoders raise many types for a damaged file
        return _Entry(item.path, brief(error))
    # Prepared at once: a camera may write the next frame into the same array.
    entry.prepared = {name: f.prepare(image) for name, f in features.items() if name not in entry.arrays}
    return entry


def _finish(entries: list[_Entry], features: Mapping[str, Feature], shelf: Shelf | None) -> Rows:
    for name, feature in features.items():
        if lacking := [entry for entry in entries if name in entry.prepared]:
            encoded = feature.encode(torch.stack([entry.prepared[name] for entry in lacking])).detach().cpu()
            if not encoded.isfinite().all():
                raise SealegsError("the model gave embeddings that are not finite: its weights are damaged")
            for entry, array in zip(lacking, encoded.numpy(), strict=True):
                entry.arrays[name] = array
    if shelf:
        shelf.put(
            [(entry.new_stamp, entry.digest) for entry in entries if entry.new_stamp and entry.digest],
            [(entry.digest, entry.arrays) for entry in entries if entry.digest and entry.prepared],
        )
    found = [entry.arrays for entry in entries if not entry.error]
    tensors = {name: torch.from_numpy(np.stack([a[name] for a in found])) for name in features if found}
    return Rows([entry.path for entry in entries], [entry.error for entry in entries], Batch(tensors))
