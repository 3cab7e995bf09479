"""A folder for each class, holding links to its images or copies of them."""

import os
import shutil
import warnings
from pathlib import Path, PurePosixPath

from sealegs.atomic import UNSAFE_CHARACTERS, fill_atomically, folder_names, safe_name
from sealegs.errors import SealegsError, brief
from sealegs.inputs.decoding import HEAD_BYTES, extension_for
from sealegs.inputs.loose_files import PHOTO_EXTENSIONS
from sealegs.inputs.source import Inputs, Item
from sealegs.outputs.destinations import CANNOT_LINK, check_class_folders
from sealegs.result import Result
from sealegs.rows import Progress
from sealegs.tally import FAILED, Tally


def write_class_folders(
    result: Result | Tally,
    images: Inputs,
    path: str | os.PathLike[str],
    *,
    link: bool = False,
    progress: Progress | None = None,
) -> None:
    """Sort the images into a folder for each label, as `--copy-into` and `--link-into` do.

    The originals are never moved. One that has changed since it was labelled is left out, with a warning.
    A clip's frame is written as a JPEG.

    Args:
        result: What a classifier returned for `images`.
        images: The same paths, bytes or source again.
        path: A new or empty folder, outside the source. It appears whole or not at all.
        link: Make symbolic links in place of copies.
        progress: As for `Classifier`.

    Raises:
        SealegsError: The folder cannot be made, `images` are not the result's, or they are not files that can
            be copied or linked to.

    Example:
        >>> write_class_folders(result, Folder("photos"), "sorted", link=True)
    """
    tally = Tally.of(result)
    source = tally.source_of(images)
    check_class_folders(path := Path(path), source, link=link)
    names, codes = folder_names(tally.labels), tally.final()
    missed, first = 0, ""
    with fill_atomically(path) as draft:
        for row, item in tally.items_of(source):
            folder, version = draft / names[codes[row]], tally.versions[row]
            if codes[row] != FAILED and (cause := _place(item, version, folder, row + 1, link=link)):
                missed, first = missed + 1, first or f"{item.id}: {cause}"
            if progress:
                progress("Linking" if link else "Copying", row + 1, len(codes))
    if missed:
        warnings.warn(f"left {missed:,} of the labelled images out of {path}, such as {first}", stacklevel=2)


def _place(item: Item, version: int, folder: Path, row: int, *, link: bool) -> str | None:
    """Return the cause if the image is gone or has changed. A failure to write is raised."""
    link = link and not item.frame
    try:
        content, times = None if link else item.as_file(), item.file and item.file.stat()
        item.check_unchanged(version, content)
    except (SealegsError, OSError) as error:
        return brief(error)
    name = PurePosixPath(item.id)
    folder.mkdir(exist_ok=True)
    if link:
        if item.file is None:
            raise SealegsError(CANNOT_LINK)
        _free_path(folder, name, row).symlink_to(item.file.parent.resolve() / item.file.name)
        return None
    if not isinstance(content, bytes):
        raise SealegsError("class folders need files or their bytes, not images that are decoded already")
    if name.suffix.lower() not in PHOTO_EXTENSIONS:
        name = PurePosixPath(name.name + (extension_for(content[:HEAD_BYTES]) or ""))
    (copy := _free_path(folder, name, row)).write_bytes(content)
    if item.file and times:
        os.utime(copy, ns=(times.st_atime_ns, times.st_mtime_ns))
        shutil.copymode(item.file, copy)
    return None


def _free_path(folder: Path, name: PurePosixPath, row: int) -> Path:
    # The row's number settles a clash in one try, even among a million files of one name.
    stem, suffix = safe_name(name.stem), UNSAFE_CHARACTERS.sub("_", name.suffix[1:10])
    while os.path.lexists(path := folder / f"{stem}.{suffix}".removesuffix(".")):
        stem += f" ({row})"
    return path
