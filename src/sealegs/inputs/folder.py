"""The images under a folder."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sealegs.errors import SealegsError, brief
from sealegs.inputs.file_kinds import HIDDEN, clutter_kind, is_archive, is_hidden
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import Item, printable_path, read_head


class Listing(ImageSource):
    """A folder's loose images, of which there may be none, and the names of the archives beside them."""

    loose = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if path == "":  # as from an unset shell variable; Path would make it the current folder
            raise SealegsError("the folder's name is empty")
        if not self.path.is_dir():
            raise SealegsError(
                f"{self.path} is not a folder" if self.path.exists() else f"no such folder: {path}"
            )
        self.skipped: Counter[str] = Counter()
        self.files: list[str] = []
        self.archives: list[str] = []
        for name, is_file in _walk(self.path, self.skipped):
            if is_file and (kind := clutter_kind(name, partial(read_head, f"{self.path}/{name}"))):
                self.skipped[kind] += 1
                self.archives += [name] if is_archive(name) else []
            else:
                self.files.append(name)
        self.files.sort()
        self.size = len(self.files)

    def items(self) -> Iterator[Item]:
        return (Item(printable_path(file), f"{self.path}/{file}") for file in self.files)


class Folder(Listing):
    """Every image file at any depth, sorted by relative path. Links are followed, to each folder once."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.check_not_empty(f"the folder {self.path}")


def _walk(root: Path, skipped: Counter[str]) -> Iterator[tuple[str, bool]]:
    """The relative path of each file, with True, and of each folder that cannot be listed, with False."""
    visited = set()
    # Links wait at the back, so that a folder goes by its own name where it has one.
    waiting = deque([""])
    while waiting:
        prefix = waiting.popleft()
        real = Path(os.path.realpath(root / prefix))
        above = prefix and Path(os.path.realpath((root / prefix).parent)).is_relative_to(real)
        if above or real in visited:
            skipped["linked to a folder again"] += 1
            continue
        visited.add(real)
        plain, linked = list[str](), list[str]()
        try:
            with os.scandir(root / prefix) as entries:
                for entry in entries:
                    if is_hidden(entry.name):
                        skipped[HIDDEN] += 1
                    elif _is_folder(entry):
                        (linked if entry.is_symlink() else plain).append(f"{prefix}{entry.name}/")
                    else:
                        yield prefix + entry.name, True
        except OSError as error:
            if not prefix:
                raise SealegsError(f"cannot list the folder {root}: {brief(error)}") from error
            yield prefix.removesuffix("/"), False
        waiting.extendleft(sorted(plain, reverse=True))
        waiting.extend(sorted(linked))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False
