"""Features of image files, computed once and shared by every run that asks for the same."""

import hashlib
import io
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL.Image import Image

from sealegs.batch import Batch, Feature
from sealegs.bench.sets import LabelledSet
from sealegs.bench.streams import Indices, Stream
from sealegs.errors import SealegsError, brief
from sealegs.inputs.embedding_file import EmbeddingFile
from sealegs.inputs.encoding import encode_images
from sealegs.inputs.item import Item
from sealegs.inputs.rows import Rows, regroup
from sealegs.inputs.source import Source
from sealegs.model.clip import Model
from sealegs.model.devices import device_name
from sealegs.progress import Progress, reporting

STORE_NAME = "features-v1.sqlite"
_IMAGES_AT_A_TIME = 16
_EMBEDDINGS_AT_A_TIME = 256


def file_identity(file: Path) -> bytes:
    """It changes when the file does. A file that is gone has one too, and fails when it is read."""
    stamp = (file.stat().st_size, file.stat().st_mtime_ns) if file.exists() else None
    return os.fsencode(os.path.realpath(file)) + repr(stamp).encode()


class StreamSource(Source):
    """A stream's rows with no paths and no labels. `encode` must come before `read`."""

    def __init__(self, stream: Stream, folder: Path, seed: int, start: int = 0) -> None:
        self._stream = stream
        self._store = folder / STORE_NAME
        self._seed = seed
        self._start = start
        self.size = len(stream) - start
        self._errors: dict[Path, str] = {}

    def encode(
        self, model: Model, features: Mapping[str, Feature], progress: Progress | None
    ) -> float | None:
        """Store what is missing. Returns the seconds that the stored features take for the whole stream.

        That is the median time of an image, times their number, so a pause or a busy spell does not count.
        """
        if isinstance(self._stream.set.content, EmbeddingFile):
            return None
        seconds = 0.0
        with self._connect() as store:
            for name, feature in features.items():
                if feature.recipe is not None:
                    for part, rows in self._stream.parts:
                        times = self._fill(store, model, name, feature, part, _files(part, rows), progress)
                        seconds += median(times or [0]) * len(times)
        return seconds

    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        done = self._start
        for part, rows in self._stream.parts:
            rows, done = rows[done:], max(0, done - len(rows))
            if isinstance(part.content, EmbeddingFile):
                yield from _take(Rows.join(list(part.content.read(model, features))), rows)
                continue
            with self._connect() as store:
                for start in range(0, len(rows), _IMAGES_AT_A_TIME):
                    files = _files(part, rows[start : start + _IMAGES_AT_A_TIME])
                    yield self._rows(store, model, features, part, files)

    def _fill(
        self,
        store: sqlite3.Connection,
        model: Model,
        name: str,
        feature: Feature,
        part: LabelledSet,
        files: Sequence[Path],
        progress: Progress | None,
    ) -> list[float]:
        keys = {file: self._key(model, feature, part, file) for file in files}
        query = "SELECT seconds FROM features WHERE key = ?"
        missing = [file for file, key in keys.items() if not store.execute(query, (key,)).fetchone()]
        waiting, clock = iter(missing), time.perf_counter()
        # Enough images to a run that its time does not depend on which thread finished first.
        size = max(model.image.crops_at_a_time, 2 * torch.get_num_threads())
        runs = regroup(self._compute(model, {name: feature}, part, missing), size, size)
        for rows in reporting(runs, progress if missing else None, f"Encoding ({name})", len(missing)):
            seconds = (time.perf_counter() - clock) / len(rows)
            values = iter(rows.batch.tensors.get(name, ()))
            with store:
                for error, file in zip(rows.errors, waiting, strict=False):
                    if error:
                        self._errors[file] = error
                    else:
                        np.save(content := io.BytesIO(), next(values).numpy())
                        row = (keys[file], seconds, content.getvalue())
                        store.execute("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", row)
            clock = time.perf_counter()
        return [store.execute(query, (keys[f],)).fetchone()[0] for f in files if f not in self._errors]

    def _rows(
        self,
        store: sqlite3.Connection,
        model: Model,
        features: Mapping[str, Feature],
        part: LabelledSet,
        files: Sequence[Path],
    ) -> Rows:
        errors = [self._errors.get(file) for file in files]
        if not (readable := list(compress(files, (error is None for error in errors)))):
            return Rows([None] * len(files), errors, Batch({}))
        tensors = {}
        for name, feature in features.items():
            if feature.recipe is None:
                runs = list(self._compute(model, {name: feature}, part, readable))
                found = [row for rows in runs for row in rows.batch.tensors.get(name, ())]
            else:
                query = "SELECT content FROM features WHERE key = ?"
                keys = (self._key(model, feature, part, file) for file in readable)
                stored = (row for key in keys for row in store.execute(query, (key,)))
                found = [torch.from_numpy(np.load(io.BytesIO(content))) for (content,) in stored]
            if len(found) != len(readable):
                raise SealegsError(f"the images of {part.name} changed during the run; run it again")
            tensors[name] = torch.stack(found)
        return Rows([None] * len(files), errors, Batch(tensors))

    def _compute(
        self, model: Model, features: Mapping[str, Feature], part: LabelledSet, files: Sequence[Path]
    ) -> Iterator[Rows]:
        if (corruption := part.corruption) and not part.already_corrupted:

            def corrupting(feature: Feature) -> Feature:
                def prepare(image: Image) -> torch.Tensor:
                    return feature.prepare(corruption.apply(image, self._seed))

                # The corruptions draw from NumPy's global generator.
                return replace(feature, prepare=prepare, thread_safe=False)

            features = {name: corrupting(feature) for name, feature in features.items()}
        return encode_images((Item(None, file) for file in files), model, features)

    def _key(self, model: Model, feature: Feature, part: LabelledSet, file: Path) -> bytes:
        corruption = (str(part.corruption), self._seed) if part.corruption else None
        settings = (
            model.fingerprint,
            model.image.settings,
            device_name(model.image.device),
            feature.recipe,
            corruption,
        )
        return hashlib.sha256(repr(settings).encode() + file_identity(file)).digest()

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._store, timeout=60)) as store:
                store.execute(
                    "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, seconds REAL, content BLOB)"
                )
                yield store
        except sqlite3.Error as error:
            raise SealegsError(f"cannot use the stored features in {self._store}: {brief(error)}") from error


def _files(part: LabelledSet, rows: Indices) -> list[Path]:
    assert not isinstance(part.content, EmbeddingFile)
    return [part.content[row] for row in rows]


def _take(whole: Rows, wanted: Indices) -> Iterator[Rows]:
    readable = np.array([error is None for error in whole.errors])
    place_in_batch = readable.cumsum() - 1
    for start in range(0, len(wanted), _EMBEDDINGS_AT_A_TIME):
        rows = wanted[start : start + _EMBEDDINGS_AT_A_TIME]
        batch = whole.batch[torch.from_numpy(place_in_batch[rows[readable[rows]]])]
        yield Rows([None] * len(rows), [whole.errors[row] for row in rows], batch)
