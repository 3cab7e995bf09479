"""From the names that a user types to one source."""

import glob
import os
import sys
from collections import Counter
from collections.abc import Collection
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from sealegs.batch import EMBEDDING
from sealegs.cache import CacheChoice
from sealegs.errors import DamagedArchiveError, SealegsError, brief
from sealegs.inputs.archives import Tar, Zip
from sealegs.inputs.decoding import HEAD_BYTES, extension_for
from sealegs.inputs.embeddings import EmbeddingFile
from sealegs.inputs.joined import Joined, Unopened
from sealegs.inputs.loose_files import (
    PHOTO_EXTENSIONS,
    Files,
    check_not_empty,
    extension,
    is_archive,
    is_clip,
    kinds_of,
    list_folder,
    listed_files,
    read_head,
    read_paths,
)
from sealegs.inputs.parquet import ParquetImages, image_columns, schema_of
from sealegs.inputs.source import Source, printable_path, regular_size
from sealegs.inputs.video import DEFAULT_FPS, Clip, check_fps
from sealegs.inputs.video.container import require_pyav

_LIST_EXTENSIONS = (".txt", ".lst", ".list")


def open_source(
    *names: str | os.PathLike[str],
    cache: CacheChoice = None,
    image_column: str | None = None,
    fps: float | None = None,
) -> Source:
    """Open whatever the command takes as a source.

    Args:
        *names: Folders, image files, video clips, lists of paths ("-" is standard input), zips, tars and
            Parquet files. With several folders or archives, each row's path starts with the name of its own.
        cache: True, False or a folder. By default, the classifier's cache is used.
        image_column: The column to read, if a Parquet file has several with images.
        fps: The frames to take from each second of a clip. Without it, a clip that is named gives one a
            second, and those in a folder are skipped.

    Raises:
        SealegsError: A name is not there or is of no known kind, or there are no images.

    Example:
        >>> result = classifier.fit_predict(open_source("photos", "more.zip"))
    """
    if fps is not None:
        check_fps(fps)
        require_pyav()
    reading = _Reading(image_column, fps and float(fps))
    typed = [found for name in names for found in _expanded(os.fspath(name))]
    if len(typed) == 1:
        source = _open_one(typed[0], reading)
    else:
        # Among photos, as from `photos/*`, a text file is a sidecar and no list.
        among_photos = any(map(_is_photo, typed))
        source = Joined([_open_one_of_many(name, reading, among_photos) for name in typed])
    check_not_empty(source, _describe(typed[0]) if len(typed) == 1 else "the sources")
    source.cache = cache
    source.name = "Standard input" if typed[0] == "-" else typed[0]
    source.name += f" and {len(typed) - 1:,} more" if typed[1:] else ""
    return source


class _Reading(NamedTuple):
    """How the user asked for Parquet files and clips to be read."""

    image_column: str | None
    fps: float | None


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


def _open_one_of_many(name: str, reading: _Reading, among_photos: bool) -> tuple[str, Source]:
    """Give the source, after the prefix of its paths."""
    path = Path(name)
    if path.is_dir():
        return name, _open_folder(name, reading)
    # A shell's `<(find ...)` is a pipe under /dev.
    if not os.path.lexists(path) or (path.is_fifo() and name.startswith(("/dev/", "/proc/"))):
        return "", _open_one(name, reading)
    if is_archive(name) and not _is_photo(name):
        return name, _open_shard(path, reading.image_column)
    if among_photos or not path.exists():
        return "", _with_clips(*listed_files([name]), reading)
    return "", _open_one(name, reading)


def _open_one(name: str, reading: _Reading) -> Source:
    path = Path(name)
    if name == "-":
        return _with_clips(*listed_files(read_paths(sys.stdin.buffer, _describe(name))), reading)
    if path.is_dir():
        return _open_folder(name, reading)
    if _is_photo(name):
        return _with_clips(*listed_files([name]), reading)
    if not path.exists():
        raise SealegsError(f"no such folder or file: {name}")
    if is_clip(name):
        require_pyav()
        return _with_clips(*listed_files([name]), reading)
    if is_archive(name):
        return _open_archive(path, reading.image_column)
    if extension(name) not in _LIST_EXTENSIONS and not path.is_fifo():
        raise SealegsError(
            f"the source {path} must be a folder, an image, a video clip, "
            "or a .txt, .zip, .tar or .parquet file"
        )
    try:
        with path.open("rb") as file:
            listed = listed_files(read_paths(file, f"the list {path}"), path if path.is_file() else None)
    except OSError as error:
        raise SealegsError(f"cannot read the list {path}: {brief(error)}") from error
    return _with_clips(*listed, reading)


def _with_clips(files: Files, clips: Collection[str], reading: _Reading) -> Source:
    """Put its frames in the place of each of the files that is a clip."""
    if not clips:
        return files
    parts: list[Source] = [Files(files.root, [], files.skipped, next(iter(files.containers), None))]
    for are_clips, names in groupby(files.files, clips.__contains__):
        if are_clips:
            parts += [
                Clip(files.root / name, printable_path(name), reading.fps or DEFAULT_FPS) for name in names
            ]
        else:
            parts.append(Files(files.root, list(names), {}, None))
    return Joined([("", part) for part in parts])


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
        return Unopened(path, str(error))


def _open_folder(name: str, reading: _Reading) -> Source:
    """A folder that has no loose images stands for the archives in it."""
    root, (files, archives, clips, skipped) = Path(name), list_folder(name)
    if reading.fps is None:
        clips, skipped = [], skipped + kinds_of(clips)

    def loose(others: Counter[str]) -> Source:
        return _with_clips(Files(root, sorted([*files, *clips]), skipped + others, root), {*clips}, reading)

    named_as_photos = (file for file in files if extension(file) in ("", *PHOTO_EXTENSIONS))
    if not archives or any(_starts_as_an_image(root / file) for file in named_as_photos):
        return loose(kinds_of(archives))
    opened = {
        each: _open_shard(root / each, reading.image_column)
        for each in archives
        if _may_hold_images(root / each)
    }
    shards = [(inside, source) for inside, source in opened.items() if source.has_images]
    return Joined([*shards, ("", loose(kinds_of(each for each in archives if each not in opened)))])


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
