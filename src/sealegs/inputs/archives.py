"""The images in a zip or a tar, read in place."""

import io
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from sealegs.errors import DamagedArchiveError, brief
from sealegs.inputs.decoding import read_image_file
from sealegs.inputs.loose_files import PHOTO_EXTENSIONS, clutter_kind, extension
from sealegs.inputs.random_access import RandomAccess
from sealegs.inputs.source import Item, Source, file_stamp, printable_path

_DAMAGE = (OSError, EOFError, ValueError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_MOST_BLOCKS_AT_AN_END = 21
_ZIPS_KEPT_OPEN = 32
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800


class Archive(Source):
    """A file that holds many images. Where it has a name twice, the later gets its row's number."""

    def __init__(self, path: Path) -> None:
        self.path, self.containers = path, [path]

    def items(self) -> Iterator[Item]:
        seen = set()
        for row, item in enumerate(self._items(), start=1):
            name = item.id
            while hash(name) in seen:
                stem, suffix = posixpath.splitext(name)
                name = f"{stem} ({row}){suffix}"
            seen.add(hash(name))
            yield item if name == item.id else replace(item, id=name)

    @abstractmethod
    def _items(self) -> Iterator[Item]: ...

    def _damage(self, cause: str) -> Item:
        return Item.failed(printable_path(self.path.name), cause)


def _member(
    name: str, size: int, open_file: Callable[[], IO[bytes]], archive_stamp: bytes | None, offset: int
) -> Item:
    stamp = archive_stamp and archive_stamp + offset.to_bytes(8, signed=True)
    return Item(name, partial(read_image_file, name, size, open_file), stamp=lambda: stamp)


class _ZipMember(NamedTuple):
    name: str
    place: int
    """This is its place in the zip's own index."""
    offset: int
    size: int
    is_encrypted: bool


class Zip(Archive):
    """Its images are sorted by path, as those of the folder that it was made from would be.

    Python is slow to parse a zip's index, so a pass opens the zip only if it reads an image.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._list_members()

    def random_access(self) -> RandomAccess:
        return RandomAccess.of(
            [item.read for item in self._read_from(lambda: _kept_open(self.path, _state_of(self.path)))]
        )

    def _items(self) -> Iterator[Item]:
        with ExitStack() as opened:
            yield from self._read_from(cache(lambda: opened.enter_context(_open_zip(self.path))))

    def _read_from(self, archive: Callable[[], zipfile.ZipFile]) -> Iterator[Item]:
        def open_member(member: _ZipMember) -> IO[bytes]:
            infos = archive().infolist()
            if member.place >= len(infos) or _zip_name(infos[member.place]) != member.name:
                raise DamagedArchiveError("the zip has changed since it was opened")
            return archive().open(infos[member.place])

        stamp = file_stamp(self.path)
        if self._state != _state_of(self.path):
            self._list_members()
        for member in self._members:
            if member.is_encrypted:
                yield Item.failed(member.name, "the file is encrypted")
            else:
                yield _member(member.name, member.size, partial(open_member, member), stamp, member.offset)

    def _list_members(self) -> None:
        state, members, skipped = _state_of(self.path), [], Counter[str]()
        with _open_zip(self.path) as archive:
            for place, info in enumerate(archive.infolist()):
                if (name := _zip_name(info)).endswith("/"):
                    continue
                if not _can_unpack(info.compress_type) and extension(name) in PHOTO_EXTENSIONS:
                    method = zipfile.compressor_names.get(info.compress_type, "an unknown method")  # type: ignore[attr-defined]
                    raise DamagedArchiveError(
                        f"{self.path} is packed with {method}, which is not read; unpack it first"
                    )
                if kind := clutter_kind(name, partial(_zip_head, archive, info)):
                    skipped[kind] += 1
                else:
                    is_encrypted = bool(info.flag_bits & _ENCRYPTED_FLAG)
                    members.append(_ZipMember(name, place, info.header_offset, info.file_size, is_encrypted))
        self._state, self._members, self.size, self.skipped = state, sorted(members), len(members), skipped


def _state_of(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except OSError as error:
        raise DamagedArchiveError(f"cannot read {path}: {brief(error)}") from error
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (*_DAMAGE, NotImplementedError) as error:
        raise DamagedArchiveError(f"cannot read {path} as a zip file: {brief(error)}") from error


@lru_cache(_ZIPS_KEPT_OPEN)
def _kept_open(path: Path, _state: tuple[int, ...]) -> zipfile.ZipFile:
    return _open_zip(path)


@cache
def _can_unpack(method: int) -> bool:
    """Windows packs large archives with Deflate64, which Python lacks."""
    try:
        zipfile.ZipFile(io.BytesIO(), "w", method).close()
    except RuntimeError:
        return False
    return True


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without the flag that says so."""
    name = info.filename.replace("\\", "/")
    try:
        return name if name.isascii() or info.flag_bits & _UTF8_FLAG else name.encode("cp437").decode()
    except UnicodeError:
        return name


def _zip_head(archive: zipfile.ZipFile, info: zipfile.ZipInfo, count: int) -> bytes:
    with archive.open(info) as file:
        return file.read(count)


class _CheckedHeader(tarfile.TarInfo):
    """tarfile takes a damaged header, or a cut between two files, for the archive's end."""

    follows_a_hole = False

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        zeros, archive.zero_blocks = getattr(archive, "zero_blocks", 0), 0
        try:
            header = super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            archive.zero_blocks = zeros + 1
            raise
        except tarfile.HeaderError as error:
            if zeros and not isinstance(error, tarfile.InvalidHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error)) from error
        header.follows_a_hole = zeros > _MOST_BLOCKS_AT_AN_END
        return header


class Tar(Archive):
    """Its images keep the archive's own order. A WebDataset shard is a tar too."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._open().close()

    def random_access(self) -> RandomAccess:
        with self._open() as archive:
            is_plain = isinstance(archive.fileobj, io.BufferedReader)
        if not is_plain:
            return super().random_access()
        return RandomAccess.of([item.read for item in self._items(reopening=True)])

    def _items(self, *, reopening: bool = False) -> Iterator[Item]:
        stamp, skipped = file_stamp(self.path), Counter[str]()
        with self._open() as archive:
            try:
                while info := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                    if getattr(info, "follows_a_hole", False):
                        yield self._damage("the archive is damaged: part of it is zeros")
                    if info.isdir():
                        continue
                    name = printable_path(info.name)
                    member = _TarMember(archive, info)
                    if kind := clutter_kind(name, member.head):
                        skipped[kind] += 1
                    elif info.isfile():
                        again = partial(_from_tar, self.path, info.offset_data, info.size)
                        yield _member(
                            name, info.size, again if reopening else member.open, stamp, info.offset
                        )
                    else:
                        yield Item.failed(name, "a link or a device in the archive, not a file")
            except _DAMAGE as error:
                cause = f"the archive is cut short or damaged, and the rest was not read: {brief(error)}"
                yield self._damage(cause)
        self.skipped = skipped

    def _open(self) -> tarfile.TarFile:
        try:
            # Zeros end an archive, but `cat` joins several into one file.
            return tarfile.open(self.path, tarinfo=_CheckedHeader, ignore_zeros=True)
        except _DAMAGE as error:
            cause = brief(error) if isinstance(error, OSError) else "it is not one, or its start is damaged"
            raise DamagedArchiveError(f"cannot read {self.path} as a tar file: {cause}") from error


def _from_tar(path: Path, offset: int, size: int) -> IO[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        return io.BytesIO(file.read(size))


class _TarMember:
    """To step back in a compressed archive is to read it again from its start, so no byte is read twice."""

    def __init__(self, archive: Any, info: tarfile.TarInfo) -> None:
        self._archive, self._info = archive, info
        self._begun: io.BufferedReader | None = None

    def head(self, count: int) -> bytes:
        self._begun = self._archive.extractfile(self._info) if self._info.isfile() else None
        return self._begun.peek(count)[:count] if self._begun else b""

    def open(self) -> IO[bytes]:
        file, self._begun = self._begun or self._archive.extractfile(self._info), None
        return file if isinstance(self._archive.fileobj, io.BufferedReader) else io.BytesIO(file.read())
