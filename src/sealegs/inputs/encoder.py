"""Turns items into rows of features. Each image is found in the cache, or else decoded and encoded.

The caller's thread reads the files. Other threads decode and encode them, a few batches ahead.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from PIL.Image import new as new_image
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.cache import choose_cache
from sealegs.errors import SealegsError, UnreadableImageError
from sealegs.inputs.decoding import Content, decode, decoded, is_whole_and_shallow
from sealegs.inputs.feature_store import Arrays, FeatureStore
from sealegs.inputs.source import Frame, Item, Source, digest, version_of
from sealegs.model import workers
from sealegs.model.clip import Model
from sealegs.rows import Chunk, Row

_MOST_ROWS = 256
# One batch travels to the card while another is encoded.
_CUDA_THREADS = 2


def encode(source: Source, model: Model, features: Mapping[str, Feature]) -> Iterator[Chunk]:
    """Yield a row for every item, in order, with these features on the CPU or with an error."""
    if not source.has_images:
        yield from source.stored_chunks(model, features)
        return
    cache = choose_cache(source.cache, model.cache)
    store = FeatureStore(cache, model, features) if cache else None
    with closing(_Encoder(model, features, store, is_one=source.size == 1)) as encoder:
        for item in source.items():
            if not isinstance(item, Item):
                raise SealegsError(f"a source must yield Item(id, read), not {type(item).__name__}")
            encoder.add(item)
            yield from encoder.finished(encoder.batches_ahead)
        encoder.send()
        yield from encoder.finished(0)


def warm_up(features: Mapping[str, Feature]) -> None:
    """Load and convert the encoders of these embeddings now, and not at the first image."""
    for feature in features.values():
        if feature.width:
            feature.encode(feature.prepare(new_image("RGB", (32, 32)))[None])


@dataclass
class _Entry:
    """An item on its way to being a row."""

    path: str | None
    stamp: bytes | None = None
    frame: Frame | None = None
    digest: bytes | None = None
    error: str | None = None
    arrays: Arrays = field(default_factory=dict)
    prepared: Future[dict[str, Tensor]] | None = None
    """This holds the inputs of the features that are still to be encoded."""
    copy_of: "_Entry | None" = None
    """This is an earlier entry with the same bytes, which was still being encoded."""
    has_new_stamp: bool = False
    has_new_arrays: bool = False

    def row(self) -> Row:
        from_cache, times = not (self.prepared or self.error), self.frame[:2] if self.frame else ()
        return Row(self.path, self.error, version_of(self.stamp, self.digest), from_cache, *times)


class _Encoder:
    """Holds entries in their order: the batches that are being encoded, and then the one that is gathering.

    Features that are not thread-safe are computed at once, on the caller's thread. So are those of a source
    of one image, which the model can then give every core.
    """

    def __init__(
        self, model: Model, features: Mapping[str, Feature], store: FeatureStore | None, *, is_one: bool
    ) -> None:
        self._features, self._store, self._device = features, store, model.image_device
        self._cores, on_cpu = workers.cores(), self._device.type == "cpu"
        self._decoders: Executor = _AtOnce()
        self._encoders: Executor = _AtOnce()
        self._batch_size = max(model.crops_at_a_time, self._cores if on_cpu else 1)
        self.batches_ahead = 0
        if not (is_one and on_cpu) and all(feature.thread_safe for feature in features.values()):
            threads = {"cpu": self._cores, "cuda": _CUDA_THREADS}.get(self._device.type, 1)
            self._decoders, self._encoders = (
                workers.pool("decode", self._cores),
                workers.pool("encode", threads),
            )
            self._batch_size = 1 if on_cpu else model.crops_at_a_time
            self.batches_ahead = 2 * threads
        self._decoding: deque[Future[Any]] = deque()
        self._sent: deque[tuple[list[_Entry], Future[None] | None]] = deque()
        self._gathering: list[_Entry] = []
        self._to_encode: list[_Entry] = []
        self._by_digest: dict[bytes, _Entry] = {}

    def add(self, item: Item) -> None:
        # The stamp comes before the read, so that a change meanwhile makes it stale and not wrong.
        self._gathering.append(entry := _Entry(item.path, item.current_stamp(), item.frame))
        try:
            self._begin(entry, item)
        except UnreadableImageError as error:
            entry.error = str(error)
        if len(self._to_encode) == self._batch_size or len(self._gathering) == _MOST_ROWS:
            self.send()

    def send(self) -> None:
        if self._gathering:
            job = self._encoders.submit(self._encode, self._to_encode) if self._to_encode else None
            self._sent.append((self._gathering, job))
            self._gathering, self._to_encode = [], []

    def finished(self, may_stay: int) -> Iterator[Chunk]:
        """Yield the batches that are done, and wait for more until no more than `may_stay` are left."""
        while self._sent and (len(self._sent) > may_stay or not (job := self._sent[0][1]) or job.done()):
            entries, job = self._sent.popleft()
            if job:
                job.result()
            yield self._finish(entries)

    def close(self) -> None:
        for _, job in self._sent:
            if job:
                job.cancel()
        if self._store:
            self._store.close()

    def _begin(self, entry: _Entry, item: Item) -> None:
        store, wanted = self._store if item.is_cached else None, len(self._features)
        entry.digest = item.frame and item.frame.digest
        known = store.digest_of(entry.stamp) if store and entry.stamp else entry.digest
        if store and known and len(arrays := store.get(known)) == wanted:
            entry.digest, entry.arrays = known, arrays
            return
        content = item.load()
        if isinstance(content, bytes):
            entry.digest = digest(content)
            if store and self._is_stored(entry, content, store):
                return
        elif store and entry.digest:
            entry.has_new_stamp = entry.has_new_arrays = True
        # Files wait as bytes until they are decoded, so only a few may wait.
        if len(self._decoding) >= 2 * self._cores:
            wait([self._decoding.popleft()])
        if not isinstance(content, bytes) and not item.frame:
            # The image is copied now, because a camera may write its next frame into the same array.
            image = decode(content)
            content = image.copy() if image is content else image
        missing = {name: feature for name, feature in self._features.items() if name not in entry.arrays}
        entry.prepared = self._decoders.submit(_prepare, content, missing)
        self._decoding.append(entry.prepared)
        self._to_encode.append(entry)

    def _is_stored(self, entry: _Entry, content: bytes, store: FeatureStore) -> bool:
        """Look the bytes up, in the cache and among the entries that are being encoded."""
        assert entry.digest
        entry.has_new_stamp, wanted = True, len(self._features)
        entry.copy_of, entry.arrays = self._by_digest.get(entry.digest), store.get(entry.digest)
        old = store.get_unchecked(entry.digest) if len(entry.arrays) < wanted else {}
        # The decoder behind version 1 of the cache got deep and damaged files wrong.
        if old and is_whole_and_shallow(content):
            entry.arrays, entry.has_new_arrays = old | entry.arrays, True
        if entry.copy_of or len(entry.arrays) == wanted:
            return True
        self._by_digest[entry.digest], entry.has_new_arrays = entry, True
        return False

    def _encode(self, entries: Sequence[_Entry]) -> None:
        prepared = []
        for entry in entries:
            assert entry.prepared
            try:
                prepared.append((entry, entry.prepared.result()))
            except UnreadableImageError as error:
                entry.error = str(error)
        for name, feature in self._features.items():
            if lacking := [(entry, inputs[name]) for entry, inputs in prepared if name in inputs]:
                with workers.own_stream(self._device):
                    encoded = feature.encode(torch.stack([tensor for _, tensor in lacking])).detach().cpu()
                if not encoded.isfinite().all():
                    raise SealegsError(
                        "the model gave embeddings that are not finite: its weights are damaged, "
                        "or need precision fp32"
                    )
                for (entry, _), array in zip(lacking, encoded.numpy(), strict=True):
                    entry.arrays[name] = array

    def _finish(self, entries: list[_Entry]) -> Chunk:
        for entry in entries:
            if entry.copy_of:
                entry.error, entry.arrays = entry.copy_of.error, entry.copy_of.arrays
            elif entry.prepared:
                self._by_digest.pop(entry.digest or b"", None)
            if self._store and entry.digest and entry.has_new_stamp and not entry.error:
                self._store.put(entry.digest, entry.stamp, entry.arrays if entry.has_new_arrays else None)
        read = [entry.arrays for entry in entries if not entry.error]
        tensors = {
            name: torch.from_numpy(np.stack([each[name] for each in read])) for name in self._features if read
        }
        return Chunk([entry.row() for entry in entries], Batch(tensors))


def _prepare(content: Content, features: Mapping[str, Feature]) -> dict[str, Tensor]:
    if isinstance(content, Image):
        return {name: feature.prepare(content) for name, feature in features.items()}
    prepared: dict[str, Tensor] = {}
    # Each feature has its own scale, so that it is the same whichever others go with it.
    for side in {feature.least_side for feature in features.values()}:
        with decoded(content, side) as image:
            prepared |= {name: f.prepare(image) for name, f in features.items() if f.least_side == side}
    return prepared


class _AtOnce(Executor):
    def submit(self, job: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        done: Future[Any] = Future()
        try:
            done.set_result(job(*arguments, **keywords))
        except Exception as error:
            done.set_exception(error)
        return done
