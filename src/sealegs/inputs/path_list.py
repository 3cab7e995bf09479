"""Image files that are named one by one: on the command line, in a text file or on standard input."""

import codecs
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from sealegs.errors import SealegsError
from sealegs.inputs.file_kinds import HIDDEN, clutter_kind, is_hidden
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import Item, printable_path, read_head

MAX_LINE_BYTES = 2**15
_PATHS_TRIED = 100


class PathList(ImageSource):
    """In the order given. The folders and clutter that `find` also lists are skipped."""

    loose = True

    def __init__(self, names: Iterable[str], listed_in: Path | None = None) -> None:
        names = list(names)
        self.containers = [listed_in] if listed_in else []
        self._base = _base_for(names, listed_in)
        skipped = self.skipped = Counter[str]()
        self._names = []
        names = [name if os.path.lexists(self._base / name) else _tidy(name) for name in names]
        # The folder that they share may be hidden: the user chose it.
        shared = os.path.commonprefix([f"{name}/" for name in names]).rfind("/") + 1  # noqa: RUF071
        for name in names:
            hidden = any(map(is_hidden, name[shared:].split("/")))
            if kind := HIDDEN if hidden else _clutter_kind(self._base / name):
                skipped[kind] += 1
            else:
                self._names.append(name)
        self.size = len(self._names)

    def items(self) -> Iterator[Item]:
        return (Item(printable_path(name), self._base / name) for name in self._names)


def _base_for(names: list[str], listed_in: Path | None) -> Path:
    """The current folder, as in a shell, unless the paths lead somewhere only from the list's own."""
    relative = [name for name in map(_tidy, names[:_PATHS_TRIED]) if not Path(name).is_absolute()]
    if listed_in and not any(map(os.path.isfile, relative)):
        return listed_in.parent
    return Path()


def _tidy(typed: str) -> str:
    return os.path.expanduser(typed.strip().strip('"'))  # noqa: PTH111, since Path's raises for an unknown user


def _clutter_kind(file: Path) -> str | None:
    # Unlike Path's, these do not raise for a name that is too long or out of reach.
    if os.path.isdir(file):  # noqa: PTH112
        return "folders"
    return clutter_kind(file.name, partial(read_head, file)) if os.path.lexists(file) else None


def read_paths(file: IO[bytes], what: str) -> Iterator[str]:
    """One path a line, or between NUL bytes as `find -print0` gives them."""
    rest = file.read(MAX_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
    if rest.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # Windows PowerShell's `>` writes UTF-16.
        file = io.BytesIO((rest + file.read()).decode("utf-16", "replace").encode())
        rest = file.read(MAX_LINE_BYTES)
    separator = re.compile(b"\0" if b"\0" in rest else b"[\r\n]")
    while rest:
        more = file.read(MAX_LINE_BYTES)
        lines = separator.split(rest)
        if max(map(len, lines)) > MAX_LINE_BYTES:
            raise SealegsError(f"{what} must hold one path a line, and has a line of over 32 KiB")
        rest = lines.pop() + more if more else b""
        yield from (os.fsdecode(line) for line in lines if line.strip())
