"""From the names that a user types to one source."""

import glob
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from sealegs.batch import EMBEDDING, Feature
from sealegs.cache import CacheChoice
from sealegs.errors import DamagedArchiveError, SealegsError, brief
from sealegs.inputs.archives import Tar, Zip
from sealegs.inputs.decoding import HEAD_BYTES, extension_for
from sealegs.inputs.embeddings import EmbeddingFile
from sealegs.inputs.loose_files import (
    PHOTO_EXTENSIONS,
    Files,
    check_not_empty,
    extension,
    is_archive,
    kinds_of,
    list_folder,
    listed_files,
    read_head,
    read_paths,
)
from sealegs.inputs.parquet import ParquetImages, image_columns, schema_of
from sealegs.inputs.random_access import RandomAccess, end_to_end
from sealegs.inputs.source import Item, Source, printable_path, regular_size
from sealegs.model.clip import Model
from sealegs.rows import Chunk

_LIST_EXTENSIONS = (".txt", ".lst", ".list")


def open_source(
    *names: str | os.PathLike[str], cache: CacheChoice = None, image_column: str | None = None
) -> Source:
    """Open whatever the command takes as a source.

    Args:
        *names: Folders, image files, lists of paths ("-" is standard input), zips, tars and Parquet files.
            With several folders or archives, each row's path starts with the name of its own.
        cache: True, False or a folder. By default, the classifier's cache is used.
        image_column: The column to read, if a Parquet file has several with images.

    Raises:
        SealegsError: A name is not there or is of no known kind, or there are no images.

    Example:
        >>> result = classifier.fit_predict(open_source("photos", "more.zip"))
    """
    typed = [found for name in names for found in _expanded(os.fspath(name))]
    if len(typed) == 1:
        source = _open_one(typed[0], image_column)
    else:
        # Among photos, as from `photos/*`, a text file is a sidecar and no list.
        among_photos = any(map(_is_photo, typed))
        source = _Joined([_open_one_of_many(name, image_column, among_photos) for name in typed])
    check_not_empty(source, _describe(typed[0]) if len(typed) == 1 else "the sources")
    source.cache = cache
    source.name = "Standard input" if typed[0] == "-" else typed[0]
    source.name += f" and {len(typed) - 1:,} more" if typed[1:] else ""
    return source


class _Joined(Source):
    """Several sources as one. Each has a prefix, which goes before the paths of its images."""

    def __init__(self, parts: Sequence[tuple[str, Source]]) -> None:
        self._parts = parts
        sources = [source for _, source in parts]
        sizes = [source.size for source in sources if source.size is not None]
        self.size = sum(sizes) if len(sizes) == len(sources) else None
        self.containers = [path for source in sources for path in source.containers]
        self.has_files = all(source.has_files for source in sources)
        self.has_images = all(source.has_images for source in sources)
        self.recorded_model = next(filter(None, (source.recorded_model for source in sources)), None)
        if not self.has_images and (others := [source for source in sources if source.has_images]):
            causes = (source.cause for source in others if isinstance(source, _Unopened))
            raise SealegsError(next(causes, "give either images or embedding files, not both"))

    @property
    def skipped(self) -> Mapping[str, int]:  # type: ignore[override]
        return sum((Counter(source.skipped) for _, source in self._parts), Counter[str]())

    def items(self) -> Iterator[Item]:
        for prefix, source in self._parts:
            start = f"{printable_path(prefix)}/" if prefix and self.has_images else ""
            yield from (replace(item, id=f"{start}{item.id}".removesuffix("/")) for item in source.items())

    def stored_chunks(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Chunk]:
        return chain.from_iterable(source.stored_chunks(model, features) for _, source in self._parts)

    def random_access(self) -> RandomAccess:
        return end_to_end(source.random_access() for _, source in self._parts)

    def parts(self) -> Sequence[Source]:
        if self.has_files:
            return [self]
        return [_Joined([(prefix, part)]) for prefix, source in self._parts for part in source.parts()]


class _Unopened(Source):
    """An archive that cannot be opened. Among several, it costs one row."""

    size = 1

    def __init__(self, path: Path, cause: str) -> None:
        self.containers, self.cause = [path], cause

    def items(self) -> Iterator[Item]:
        yield Item.failed("", self.cause)


def _expanded(name: str) -> list[str]:
    """Windows's shells pass `shards/*.tar` on as it was typed."""
    if os.path.lexists(name) or not {*name} & {*"*?"}:
        return [name]
    return sorted(glob.glob(name.replace("[", "[[]"))) or [name]  # noqa: PTH207


def _describe(name: str) -> str:
    return (
        "the list on standard input" if name == "-" else f"the folder {name}" if Path(name).is_dir() else name
    )


def _is_photo(name: str) -> bool:
    """A dead link or a pipe with a photo's name is one too, and its row gives the cause."""
    path = Path(name)
    if extension(name) in PHOTO_EXTENSIONS:
        return os.path.lexists(path) and not path.is_dir()
    return _starts_as_an_image(path)


def _open_one_of_many(name: str, image_column: str | None, among_photos: bool) -> tuple[str, Source]:
    """Give the source, after the prefix of its paths."""
    path = Path(name)
    if path.is_dir():
        return name, _open_folder(name, image_column)
    # A shell's `<(find ...)` is a pipe under /dev.
    if not os.path.lexists(path) or (path.is_fifo() and name.startswith(("/dev/", "/proc/"))):
        return "", _open_one(name, image_column)
    if is_archive(name) and not _is_photo(name):
        return name, _open_shard(path, image_column)
    return "", listed_files([name]) if among_photos or not path.exists() else _open_one(name, image_column)


def _open_one(name: str, image_column: str | None) -> Source:
    path = Path(name)
    if name == "-":
        return listed_files(read_paths(sys.stdin.buffer, _describe(name)))
    if path.is_dir():
        return _open_folder(name, image_column)
    if _is_photo(name):
        return listed_files([name])
    if not path.exists():
        raise SealegsError(f"no such folder or file: {name}")
    if is_archive(name):
        return _open_archive(path, image_column)
    if extension(name) not in _LIST_EXTENSIONS and not path.is_fifo():
        raise SealegsError(
            f"the source {path} must be a folder, an image, or a .txt, .zip, .tar or .parquet file"
        )
    try:
        with path.open("rb") as file:
            return listed_files(read_paths(file, f"the list {path}"), path if path.is_file() else None)
    except OSError as error:
        raise SealegsError(f"cannot read the list {path}: {brief(error)}") from error


def _open_archive(path: Path, image_column: str | None) -> Source:
    try:
        regular_size(path)
    except (OSError, SealegsError) as error:
        raise DamagedArchiveError(f"cannot read {path}: {brief(error)}") from error
    if extension(path.name) != ".parquet":
        return Zip(path) if extension(path.name) == ".zip" else Tar(path)
    schema = schema_of(path)
    if (
        EMBEDDING in schema.names
        and not image_column
        and ("path" in schema.names or not image_columns(schema))
    ):
        return EmbeddingFile(path)
    return ParquetImages(path, image_column)


def _open_shard(path: Path, image_column: str | None) -> Source:
    try:
        return _open_archive(path, image_column)
    except DamagedArchiveError as error:
        return _Unopened(path, str(error))


def _open_folder(name: str, image_column: str | None) -> Source:
    """A folder that has no loose images stands for the archives in it."""
    root, (files, archives, skipped) = Path(name), list_folder(name)
    named_as_photos = (file for file in files if extension(file) in ("", *PHOTO_EXTENSIONS))
    if not archives or any(_starts_as_an_image(root / file) for file in named_as_photos):
        return Files(root, files, skipped + kinds_of(archives), root)
    opened = {
        each: _open_shard(root / each, image_column) for each in archives if _may_hold_images(root / each)
    }
    shards = [(inside, source) for inside, source in opened.items() if source.has_images]
    skipped += kinds_of(each for each in archives if each not in opened)
    return _Joined([*shards, ("", Files(root, files, skipped, root))])


def _starts_as_an_image(file: Path) -> bool:
    try:
        return extension_for(read_head(file, HEAD_BYTES)) is not None
    except (OSError, ValueError):
        return False


def _may_hold_images(archive: Path) -> bool:
    """A data set's metadata, and our own outputs, are Parquet files too."""
    try:
        is_table = archive.is_file() and extension(archive.name) == ".parquet"
        return not is_table or bool(image_columns(schema_of(archive)))
    except DamagedArchiveError:
        return True
