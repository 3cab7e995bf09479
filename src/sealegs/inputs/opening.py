"""From the names that a user types to one source."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from sealegs.batch import EMBEDDING, Feature
from sealegs.errors import SealegsError, brief
from sealegs.inputs.archives import TAR_ENDINGS, Tar, Zip
from sealegs.inputs.cache import Cache
from sealegs.inputs.embedding_file import EmbeddingFile
from sealegs.inputs.file_kinds import PHOTO_EXTENSIONS, describe_skipped, extension
from sealegs.inputs.folder import Folder, NoImagesError, walk
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import Item, printable_path
from sealegs.inputs.parquet import ParquetImages, image_columns, schema_of
from sealegs.inputs.path_list import PathList, read_paths
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model

_LIST_EXTENSIONS = (".txt", ".lst", ".list")


def open_source(
    *names: str | os.PathLike[str], cache: Cache | None = None, image_column: str | None = None
) -> Source:
    """Folders, image files, lists of paths ("-" is standard input), zips, tars and Parquet files, as one."""
    typed = [os.fspath(name) for name in names]
    if all(map(_is_photo, typed)):
        opened: list[tuple[str, Source]] = [("", PathList(typed))]
    else:
        opened = [(name, _open_one(name, image_column)) for name in typed]
    source = opened[0][1] if len(opened) == 1 else _join(opened)
    if source.size == 0:
        others = f" (skipped: {describe_skipped(source.skipped)})" if source.skipped else ""
        raise SealegsError(f"no images in {_describe(typed[0] if typed else 'an empty list')}{others}")
    if isinstance(source, ImageSource):
        source.cache = cache
    return source


def _describe(name: str) -> str:
    return "the list on standard input" if name == "-" else name


def _is_photo(name: str) -> bool:
    return extension(name) in PHOTO_EXTENSIONS and Path(name).is_file()


def _open_one(name: str, image_column: str | None) -> Source:
    path = Path(name)
    if name == "-":
        return PathList(read_paths(sys.stdin.buffer, _describe(name)))
    if path.is_dir():
        return _open_folder(name, image_column)
    if not path.exists():
        raise SealegsError(f"no such folder or file: {name}")
    if extension(name) in _LIST_EXTENSIONS or path.is_fifo():
        try:
            with path.open("rb") as file:
                return PathList(read_paths(file, f"the list {path}"), path if path.is_file() else None)
        except OSError as error:
            raise SealegsError(f"cannot read the list {path}: {brief(error)}") from error
    if _is_photo(name):
        return PathList([name])
    if extension(name) == ".parquet" and not image_column:
        schema = schema_of(path)
        if EMBEDDING in schema.names and ("path" in schema.names or not image_columns(schema)):
            return EmbeddingFile(path)
    if shard := _open_shard(path, image_column):
        return shard
    raise SealegsError(
        f"the source {path} must be a folder, an image, or a .txt, .zip, .tar or .parquet file"
    )


def _open_shard(path: Path, image_column: str | None) -> ImageSource | None:
    if path.name.lower().endswith(TAR_ENDINGS):
        return Tar(path)
    if extension(path.name) == ".zip":
        return Zip(path)
    return ParquetImages(path, image_column) if extension(path.name) == ".parquet" else None


def _open_folder(name: str, image_column: str | None) -> ImageSource:
    """A folder that has no loose images stands for the archives in it."""
    try:
        return Folder(name)
    except NoImagesError:
        shards = []
        for inside in sorted(inside for inside, is_file in walk(Path(name), Counter()) if is_file):
            path = Path(name, inside)
            holds_no_images = extension(inside) == ".parquet" and not image_columns(schema_of(path))
            if not holds_no_images and (shard := _open_shard(path, image_column)):
                shards.append((inside, shard))
        if not shards:
            raise
        return _JoinedImages(shards)


def _join(parts: Sequence[tuple[str, Source]]) -> Source:
    images = [(name, source) for name, source in parts if isinstance(source, ImageSource)]
    if images and len(images) < len(parts):
        raise SealegsError("give either images or embedding files, not both")
    return _JoinedImages(images) if images else _JoinedEmbeddings([source for _, source in parts])


def _total_size(sources: Sequence[Source]) -> int | None:
    sizes = [source.size for source in sources if source.size is not None]
    return sum(sizes) if len(sizes) == len(sources) else None


class _JoinedImages(ImageSource):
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
            prefix = "" if isinstance(source, PathList) else f"{printable_path(name)}/"
            yield from (Item(f"{prefix}{item.path}", item.content) for item in source.items())
        self._count_skipped()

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
