"""A review's images once they are encoded: their features in memory, and their pictures on demand."""

import threading
from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np
import torch

from sealegs.classifier import Classifier
from sealegs.errors import SealegsError, UnreadableImageError, brief, quoted
from sealegs.inputs.embeddings import Encoded
from sealegs.inputs.source import Source
from sealegs.model import workers
from sealegs.outputs.thumbnails import thumbnail
from sealegs.rows import Chunk, FileCounts, Progress

SMALL, LARGE = 192, 1280
_THUMBNAILS_KEPT = 4000


class EncodedImages:
    def __init__(self, classifier: Classifier, source: Source, progress: Progress) -> None:
        self._model, self._features = classifier.model, classifier.features
        self.encoded = classifier.encode(source, progress=progress)
        [self.chunk] = self.encoded.stored_chunks(self._model, self._features)
        self.rows, self._readable = self.chunk.rows, np.array(self.chunk.readable(), np.intp)
        (files := FileCounts()).add(self.rows)
        files.check_some_read(source.skipped)
        paths = {row.path for row in self.rows}
        if None in paths or (len(paths) < len(self.rows) and not source.has_files):
            raise SealegsError("each image needs a path of its own, by which its answer is saved")
        progress("Preparing the pictures", 0, None)
        self._access = source.random_access() if source.has_images else None
        self._decoding = threading.Semaphore(workers.cores())
        self._small = lru_cache(_THUMBNAILS_KEPT)(lambda row: self._picture(row, SMALL))

    def check_row(self, row: int) -> int:
        if not isinstance(row, int | np.integer) or not 0 <= row < len(self.rows):
            raise SealegsError(f"there is no row {row!r}; rows are numbers from 0 to {len(self.rows) - 1}")
        return int(row)

    def path_of(self, row: int) -> str:
        """Give the path under which an answer for this row is saved."""
        found = self.rows[self.check_row(row)]
        if found.error:
            raise SealegsError(f"{quoted(found.path or '')} cannot be read, so it takes no answer")
        return found.path or ""

    def some(self, rows: Collection[int]) -> Encoded:
        """The rows must be readable. They come in the order given."""
        images = torch.from_numpy(self._readable.searchsorted(np.array([*rows], np.intp)))
        chunk = Chunk([self.rows[row] for row in rows], self.chunk.batch[images])
        return Encoded(chunk, self._model, self._features)

    def teach(self, classifier: Classifier, answers: Mapping[int, str | None]) -> None:
        if readable := {row: label for row, label in answers.items() if not self.rows[row].error}:
            classifier.teach(self.some(readable), readable.values())

    def most_like(self, row: int, count: int) -> list[int]:
        if self.rows[self.check_row(row)].error:
            return []
        embeddings = self.chunk.batch.embeddings
        cosines = embeddings @ embeddings[int(self._readable.searchsorted(row))]
        nearest = self._readable[cosines.topk(min(count + 1, len(cosines))).indices.numpy()].tolist()
        return [other for other in nearest if other != row][:count]

    def picture(self, row: int, *, large: bool) -> bytes:
        return self._picture(self.check_row(row), LARGE) if large else self._small(self.check_row(row))

    def _picture(self, row: int, side: int) -> bytes:
        if self._access is None or self.rows[row].error:
            raise UnreadableImageError(self.rows[row].error or "only its embedding is stored")
        with self._decoding:
            try:
                content = self._access.read(row)
            except Exception as error:  # Each kind of source raises its own types.
                raise UnreadableImageError(brief(error)) from error
            return thumbnail(content, side, "JPEG", quality=88)
