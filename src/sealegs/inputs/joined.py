"""Several sources as one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from sealegs.batch import Feature
from sealegs.errors import SealegsError
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import Item, printable_path
from sealegs.inputs.path_list import PathList
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model


class Damaged(ImageSource):
    """An archive that cannot be opened, as one row."""

    size = 1

    def __init__(self, path: Path, error: SealegsError) -> None:
        self.containers = [path]
        self.error = error

    def items(self) -> Iterator[Item]:
        yield Item("", self.error)


def join(parts: Sequence[tuple[str, Source]]) -> Source:
    images = [(name, source) for name, source in parts if isinstance(source, ImageSource)]
    if images and len(images) < len(parts):
        for _, source in images:
            if isinstance(source, Damaged):
                raise source.error
        raise SealegsError("give either images or embedding files, not both")
    return JoinedImages(images) if images or not parts else _JoinedEmbeddings([source for _, source in parts])


def _total_size(sources: Sequence[Source]) -> int | None:
    sizes = [source.size for source in sources if source.size is not None]
    return sum(sizes) if len(sizes) == len(sources) else None


class JoinedImages(ImageSource):
    """Each path starts with the name of its folder or archive."""

    def __init__(self, parts: Sequence[tuple[str, ImageSource]]) -> None:
        self._parts = parts
        sources = [source for _, source in parts]
        self.size = _total_size(sources)
        self.containers = [file for source in sources for file in source.containers]
        self.loose = all(source.loose for source in sources)
        self._count_skipped()

    def items(self) -> Iterator[Item]:
        for name, source in self._parts:
            prefix = "" if isinstance(source, PathList) or not name else f"{printable_path(name)}/"
            yield from (
                Item(f"{prefix}{item.path}".removesuffix("/"), item.content) for item in source.items()
            )
        self._count_skipped()

    def apart(self) -> Iterator[ImageSource]:
        """One source for each folder or archive, which together give the same items."""
        for name, source in self._parts:
            parts = source.apart() if isinstance(source, JoinedImages) else [source]
            yield from (JoinedImages([(name, part)]) for part in parts)

    def _count_skipped(self) -> None:
        self.skipped = sum((Counter(source.skipped) for _, source in self._parts), Counter[str]())


class _JoinedEmbeddings(Source):
    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.size = _total_size(sources)
        self.containers = [file for source in sources for file in source.containers]

    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        return chain.from_iterable(source.read(model, features) for source in self._sources)

    def paths(self) -> Iterator[str | None]:
        return chain.from_iterable(source.paths() for source in self._sources)
