"""From the names that a user types to one source."""

import glob
import os
import sys
from pathlib import Path

from sealegs.batch import EMBEDDING
from sealegs.errors import DamagedArchiveError, SealegsError, brief
from sealegs.inputs.archives import Tar, Zip
from sealegs.inputs.cache import Cache
from sealegs.inputs.decode import HEAD_BYTES, extension_for
from sealegs.inputs.embedding_file import EmbeddingFile
from sealegs.inputs.file_kinds import PHOTO_EXTENSIONS, extension, is_archive
from sealegs.inputs.folder import Listing
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import read_head, regular_size
from sealegs.inputs.joined import Damaged, JoinedImages, join
from sealegs.inputs.parquet import ParquetImages, image_columns, schema_of
from sealegs.inputs.path_list import PathList, read_paths
from sealegs.inputs.source import Source

_LIST_EXTENSIONS = (".txt", ".lst", ".list")


def open_source(
    *names: str | os.PathLike[str], cache: Cache | None = None, image_column: str | None = None
) -> Source:
    """Folders, image files, lists of paths ("-" is standard input), zips, tars and Parquet files, as one."""
    typed = [found for name in names for found in _expanded(os.fspath(name))]
    if len(typed) == 1:
        source = _open_one(typed[0], image_column)
    else:
        # As from `photos/*`, where a text file is a sidecar and no list.
        among_photos = any(map(_is_photo, typed))
        source = join([(name, _open_one_of_many(name, image_column, among_photos)) for name in typed])
    source.check_not_empty(_describe(typed[0]) if len(typed) == 1 else "the sources")
    if isinstance(source, ImageSource):
        source.cache = cache
    return source


def _describe(name: str) -> str:
    return (
        "the list on standard input" if name == "-" else f"the folder {name}" if Path(name).is_dir() else name
    )


def _expanded(name: str) -> list[str]:
    """Windows's shells pass `shards/*.tar` on as it was typed."""
    if os.path.lexists(name) or not {*name} & {*"*?"}:
        return [name]
    return sorted(glob.glob(name.replace("[", "[[]"))) or [name]  # noqa: PTH207


def _is_photo(name: str) -> bool:
    """A dead link or a pipe with a photo's name is one too, and its row gives the cause."""
    path = Path(name)
    if extension(name) in PHOTO_EXTENSIONS:
        return os.path.lexists(path) and not path.is_dir()
    return _starts_as_an_image(path)


def _open_one_of_many(name: str, image_column: str | None, among_photos: bool) -> Source:
    path = Path(name)
    # A shell's `<(find ...)` is a pipe under /dev.
    if (
        not os.path.lexists(path)
        or path.is_dir()
        or (path.is_fifo() and name.startswith(("/dev/", "/proc/")))
    ):
        return _open_one(name, image_column)
    if is_archive(name) and not _is_photo(name):
        return _open_shard(path, image_column)
    return PathList([name]) if among_photos or not path.exists() else _open_one(name, image_column)


def _open_one(name: str, image_column: str | None) -> Source:
    path = Path(name)
    if name == "-":
        return PathList(read_paths(sys.stdin.buffer, _describe(name)))
    if path.is_dir():
        return _open_folder(name, image_column)
    if _is_photo(name):
        return PathList([name])
    if not path.exists():
        raise SealegsError(f"no such folder or file: {name}")
    if extension(name) in _LIST_EXTENSIONS or (path.is_fifo() and not is_archive(name)):
        try:
            with path.open("rb") as file:
                return PathList(read_paths(file, f"the list {path}"), path if path.is_file() else None)
        except OSError as error:
            raise SealegsError(f"cannot read the list {path}: {brief(error)}") from error
    if not is_archive(name):
        raise SealegsError(
            f"the source {path} must be a folder, an image, or a .txt, .zip, .tar or .parquet file"
        )
    return _open_archive(path, image_column)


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
    """One of several, so that its damage must cost only a row."""
    try:
        return _open_archive(path, image_column)
    except DamagedArchiveError as error:
        return Damaged(path, error)


def _open_folder(name: str, image_column: str | None) -> ImageSource:
    """A folder that has no loose images stands for the archives in it."""
    folder = Listing(name)
    if not folder.archives or any(_starts_as_an_image(folder.path / file) for file in folder.files):
        return folder
    shards = []
    for inside in sorted(folder.archives):
        if _may_hold_images(path := folder.path / inside):
            shards.append((inside, _open_shard(path, image_column)))
            folder.skipped[extension(inside)] -= 1
    return JoinedImages([*((n, s) for n, s in shards if isinstance(s, ImageSource)), ("", folder)])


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
