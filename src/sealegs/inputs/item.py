"""One input that has not been read yet: a file, a file in an archive, or an image in memory."""

import hashlib
import os
import posixpath
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, TypeAlias

from sealegs.errors import SealegsError
from sealegs.inputs.decode import HEAD_BYTES, Loaded, check_header, extension_for
from sealegs.inputs.file_kinds import UNREADABLE, extension

ImageLike: TypeAlias = str | os.PathLike[str] | Loaded

MAX_FILE_BYTES = 2**30
_WORTH_A_LOOK_FIRST = 32 * 2**20
# The coarsest clock of a common file system, FAT's, ticks every two seconds.
_SETTLED_NANOSECONDS = 2 * 10**9


@dataclass(frozen=True)
class Member:
    """A file in an archive. It can be opened until the archive's last item has been passed."""

    size: int
    open: Callable[[], IO[bytes]]
    stamp: bytes | None


@dataclass(frozen=True)
class Item:
    path: str | None
    """As its row gives it."""
    content: ImageLike | Member | SealegsError

    @property
    def file(self) -> str | os.PathLike[str] | None:
        return self.content if isinstance(self.content, str | os.PathLike) else None

    def stamp(self) -> bytes | None:
        """What stands for its bytes without their being read, if anything can."""
        if isinstance(self.content, Member):
            return self.content.stamp
        return None if self.file is None else file_stamp(self.file)

    def size(self) -> int | None:
        if isinstance(self.content, Member):
            return self.content.size
        if self.file is not None:
            return regular_size(self.file)
        return len(self.content) if isinstance(self.content, bytes) else None

    def load(self) -> Loaded:
        if isinstance(self.content, SealegsError):
            raise self.content
        if (size := self.size() or 0) > MAX_FILE_BYTES:
            raise SealegsError(f"the file is over the limit of {MAX_FILE_BYTES // 2**30} GiB")
        if isinstance(self.content, bytes):
            self._check_kind(self.content[:HEAD_BYTES])
        if not isinstance(self.content, Member | str | os.PathLike):
            return self.content
        with (
            self.content.open() if isinstance(self.content, Member) else Path(self.content).open("rb") as file
        ):
            self._check_kind(file.read(HEAD_BYTES))
            file.seek(0)
            if size > _WORTH_A_LOOK_FIRST:
                check_header(file)
                file.seek(0)
            return file.read(size)

    def check_unchanged(self, version: int, content: Loaded | None = None) -> None:
        """Raise unless it is still what was encoded. Its bytes are read only if its stamp has changed."""
        stamp, of_bytes = divmod(version, 2**32)
        if not version or (stamp and stamp == version_of(self.stamp(), None) >> 32):
            return
        content = self.load() if content is None else content
        if not isinstance(content, bytes) or of_bytes != version_of(None, digest(content)):
            raise SealegsError("it has changed since it was labelled")

    def _check_kind(self, head: bytes) -> None:
        # Many RAW files are TIFFs, of which Pillow would read a tiny preview.
        if (suffix := extension(self.path or "")) in UNREADABLE and extension_for(head) in (None, ".tif"):
            raise SealegsError(f"{suffix} files are not read; export the photo as JPEG or TIFF")


def with_distinct_paths(items: Iterable[Item]) -> Iterator[Item]:
    """Where an archive has a name twice, the later gets its row's number: `0 (5312).jpg`."""
    seen = set()
    for row, item in enumerate(items, start=1):
        path = item.path or ""
        while hash(path) in seen:
            stem, suffix = posixpath.splitext(path)
            path = f"{stem} ({row}){suffix}"
        seen.add(hash(path))
        yield item if path == item.path else Item(path, item.content)


def regular_size(file: str | os.PathLike[str]) -> int:
    """Opening a named pipe would wait for ever, and a device may have no end."""
    found = Path(file).stat()
    if stat.S_ISDIR(found.st_mode):
        os.scandir(file).close()  # for the cause, if the folder cannot be listed
        raise SealegsError("a folder, not a file")
    if not stat.S_ISREG(found.st_mode):
        raise SealegsError("a pipe or a device, not a file")
    return found.st_size


def read_head(file: str | os.PathLike[str], count: int) -> bytes:
    if not Path(file).is_file():
        return b""
    with Path(file).open("rb") as opened:
        return opened.read(count)


def file_stamp(file: str | os.PathLike[str]) -> bytes | None:
    """It changes when the file does. There is none while a change could fall in the same tick as the last."""
    if sys.platform == "win32":
        return None  # Its ctime is when the file was made, so an edit that puts mtime back would not show.
    try:
        found = Path(file).stat()
    except (OSError, ValueError):
        return None
    if abs(time.time_ns() - found.st_ctime_ns) < _SETTLED_NANOSECONDS:
        return None
    # Many tools put mtime back after an edit. None can put back ctime.
    facts = (str(Path(file).absolute()), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return digest(ascii(facts).encode())


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def version_of(stamp: bytes | None, of_bytes: bytes | None) -> int:
    """64 bits that tell later whether an item is still what was encoded. With neither part, it is 0."""
    return int.from_bytes((stamp or bytes(4))[:4] + (of_bytes or bytes(4))[:4])


def printable_path(path: str | os.PathLike[str]) -> str:
    """With forward slashes, and with bytes that are not UTF-8 as escapes, so that any table can hold it."""
    return os.fsencode(PurePath(path).as_posix()).decode("utf-8", "backslashreplace")
