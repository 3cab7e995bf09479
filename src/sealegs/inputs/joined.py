"""Several sources as one."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from sealegs.batch import Feature
from sealegs.errors import SealegsError
from sealegs.inputs.random_access import RandomAccess, end_to_end
from sealegs.inputs.source import Item, Source, printable_path
from sealegs.model.clip import Model
from sealegs.rows import Chunk


class Joined(Source):
    """Each source has a prefix, which goes before the paths of its images."""

    def __init__(self, parts: Sequence[tuple[str, Source]]) -> None:
        self._parts = parts
        sources = [source for _, source in parts]
        sizes = [source.size for source in sources if source.size is not None]
        self.size = sum(sizes) if len(sizes) == len(sources) else None
        self.containers = [path for source in sources for path in source.containers]
        self.has_files = all(source.has_files for source in sources)
        self.has_images = all(source.has_images for source in sources)
        self.has_times = any(source.has_times for source in sources)
        self.recorded_model = next(filter(None, (source.recorded_model for source in sources)), None)
        if not self.has_images and (others := [source for source in sources if source.has_images]):
            causes = (source.cause for source in others if isinstance(source, Unopened))
            raise SealegsError(next(causes, "give either images or embedding files, not both"))

    @property
    def skipped(self) -> Mapping[str, int]:  # type: ignore[override]
        return sum((Counter(source.skipped) for _, source in self._parts), Counter[str]())

    def items(self) -> Iterator[Item]:
        for prefix, source in self._parts:
            yield from self._under(prefix, source.items())

    def items_at(self, rows: Sequence[int]) -> Iterator[Item]:
        # Only files are sure to be as many as declared. A damaged Parquet file gives fewer rows.
        if not self.has_files:
            yield from super().items_at(rows)
            return
        start = 0
        for prefix, source in self._parts:
            end = start + (source.size or 0)
            if own := [row - start for row in rows[bisect_left(rows, start) : bisect_left(rows, end)]]:
                yield from self._under(prefix, source.items_at(own))
            start = end

    def _under(self, prefix: str, items: Iterator[Item]) -> Iterator[Item]:
        if not (prefix and self.has_images):
            return items
        start = printable_path(prefix)
        return (replace(item, id=f"{start}/{item.id}".removesuffix("/")) for item in items)

    def stored_chunks(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Chunk]:
        return chain.from_iterable(source.stored_chunks(model, features) for _, source in self._parts)

    def random_access(self) -> RandomAccess:
        return end_to_end(source.random_access() for _, source in self._parts)

    def parts(self) -> Sequence[Source]:
        if self.has_files:
            return [self]
        return [Joined([(prefix, part)]) for prefix, source in self._parts for part in source.parts()]


class Unopened(Source):
    """An archive that cannot be opened. Among several, it costs one row."""

    size = 1

    def __init__(self, path: Path, cause: str) -> None:
        self.containers, self.cause = [path], cause

    def items(self) -> Iterator[Item]:
        yield Item.failed("", self.cause)
