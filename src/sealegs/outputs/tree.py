"""A folder for each class, holding links to its images or copies of them."""

import os
import re
import shutil
import unicodedata
import warnings
from collections.abc import Sequence
from itertools import chain, repeat
from pathlib import Path, PurePosixPath

from sealegs.atomic import fill_atomically
from sealegs.errors import SealegsError, brief
from sealegs.inputs.decode import HEAD_BYTES, extension_for
from sealegs.inputs.file_kinds import PHOTO_EXTENSIONS
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import Item
from sealegs.outputs.tally import FAILED, Tally
from sealegs.progress import Progress

BACKGROUND_FOLDER, UNSURE_FOLDER = "_background", "_unsure"

_MOST_NAME_BYTES = 200
# Windows's rules too, since the disk may be a memory card or a share.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^[. -]|[. ]$')
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)


def safe_name(text: str) -> str:
    """One part of a path, which is neither hidden nor a command's flag."""
    name = _UNSAFE.sub("_", text.encode()[:_MOST_NAME_BYTES].decode(errors="ignore"))
    return f"_{name}" if not name or _DEVICE_NAME.fullmatch(name) else name


def folder_names(labels: Sequence[str]) -> list[str]:
    """One for each of a tally's codes, distinct even on a disk that ignores letter case."""
    taken, names = {BACKGROUND_FOLDER, UNSURE_FOLDER}, []
    for number, label in enumerate(labels, start=1):
        name = safe_name(label)
        while (key := unicodedata.normalize("NFD", name).casefold()) in taken:
            name += f" ({number})"
        taken.add(key)
        names.append(name)
    return [*names, BACKGROUND_FOLDER, UNSURE_FOLDER]


def write_tree(source: ImageSource, tally: Tally, path: Path, progress: Progress, *, link: bool) -> None:
    names, codes = folder_names(tally.labels), tally.final()
    missed, first = 0, ""
    with fill_atomically(path) as draft:
        for code, images in tally.by_size():
            if images:
                (draft / names[code]).mkdir()
        items = chain(source.items(), repeat(Item("an archive's last images", SealegsError("they are gone"))))
        for row, (code, version, item) in enumerate(zip(codes, tally.versions, items, strict=False), start=1):
            if code != FAILED and (cause := _place(item, version, draft / names[code], row, link=link)):
                missed, first = missed + 1, first or f"{item.path}: {cause}"
            progress("Linking" if link else "Copying", row, len(codes))
    if missed:
        warnings.warn(f"left {missed:,} of the labelled images out of {path}, such as {first}", stacklevel=1)


def _place(item: Item, version: int, folder: Path, row: int, *, link: bool) -> str | None:
    """Returns the cause if the image is gone or has changed. A failure to write is raised."""
    name = PurePosixPath(item.path or "")
    try:
        content, times = None if link else item.load(), item.file and Path(item.file).stat()
        item.check_unchanged(version, content)
    except Exception as error:  # each kind of archive raises its own types
        return brief(error)
    if link:
        assert item.file is not None
        original = Path(item.file)
        _free_path(folder, name, row).symlink_to(original.parent.resolve() / original.name)
        return None
    assert isinstance(content, bytes)
    if name.suffix.lower() not in PHOTO_EXTENSIONS:
        name = PurePosixPath(name.name + (extension_for(content[:HEAD_BYTES]) or ""))
    (copy := _free_path(folder, name, row)).write_bytes(content)
    if item.file and times:
        os.utime(copy, ns=(times.st_atime_ns, times.st_mtime_ns))
        shutil.copymode(item.file, copy)
    return None


def _free_path(folder: Path, name: PurePosixPath, row: int) -> Path:
    # The row's number settles a clash in one try, even among a million files of one name.
    stem, suffix = safe_name(name.stem), _UNSAFE.sub("_", name.suffix[1:10])
    while os.path.lexists(path := folder / f"{stem}.{suffix}".removesuffix(".")):
        stem += f" ({row})"
    return path
