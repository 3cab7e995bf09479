"""Some rows of a source, so that only those are encoded."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping

from sealegs.batch import Feature
from sealegs.inputs.source import Item, Source
from sealegs.model.clip import Model
from sealegs.rows import Chunk


class Selection(Source):
    """The rows come in the source's order, since an archive cannot be read in another."""

    def __init__(self, source: Source, rows: Collection[int]) -> None:
        self._source, self.rows = source, sorted(rows)
        self.order_given = [bisect_left(self.rows, row) for row in rows]
        """These are places in `self.rows`, in the order in which the rows were given."""
        self.size, self.name, self.cache = len(self.rows), source.name, source.cache
        self.containers, self.recorded_model = source.containers, source.recorded_model
        self.has_files, self.has_images = source.has_files, source.has_images
        self.has_times = source.has_times

    @property
    def skipped(self) -> Mapping[str, int]:  # type: ignore[override]
        return self._source.skipped

    def items(self) -> Iterator[Item]:
        return self._source.items_at(self.rows)

    def stored_chunks(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Chunk]:
        start = 0
        for chunk in self._source.stored_chunks(model, features):
            wanted = self.rows[bisect_left(self.rows, start) : bisect_left(self.rows, start + len(chunk))]
            if rows := [row - start for row in wanted]:
                yield chunk.take(rows)
            start += len(chunk)
