"""The images in a zip or a tar, read in place."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, Self

from sealegs.errors import DamagedArchiveError, SealegsError, brief
from sealegs.inputs.file_kinds import PHOTO_EXTENSIONS, clutter_kind, extension
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import Item, Member, file_stamp, printable_path, with_distinct_paths

_DAMAGE = (OSError, EOFError, ValueError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_MOST_BLOCKS_AT_AN_END = 21
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800


def _member_stamp(archive: bytes | None, offset: int) -> bytes | None:
    return archive and archive + offset.to_bytes(8, signed=True)


class Zip(ImageSource):
    """Sorted by path, as the folder that it was made from would be."""

    def __init__(self, path: Path) -> None:
        self.containers = [path]
        self._path = path
        self.size = sum(1 for _ in self.items())

    def items(self) -> Iterator[Item]:
        return with_distinct_paths(self._items())

    def _items(self) -> Iterator[Item]:
        stamp, skipped = file_stamp(self._path), Counter[str]()
        try:
            archive = zipfile.ZipFile(self._path)
        except (*_DAMAGE, NotImplementedError) as error:
            raise DamagedArchiveError(f"cannot read {self._path} as a zip file: {brief(error)}") from error
        with archive:
            for info in sorted(archive.infolist(), key=_zip_name):
                if (name := _zip_name(info)).endswith("/"):
                    continue
                if extension(name) in PHOTO_EXTENSIONS and not _can_unpack(info.compress_type):
                    method = zipfile.compressor_names.get(info.compress_type, "an unknown method")  # type: ignore[attr-defined]
                    raise DamagedArchiveError(
                        f"{self._path} is packed with {method}, which is not read; unpack it first"
                    )
                if kind := clutter_kind(name, partial(_zip_head, archive, info)):
                    skipped[kind] += 1
                elif info.flag_bits & _ENCRYPTED_FLAG:
                    yield Item(name, SealegsError("the file is encrypted"))
                else:
                    opener = partial(archive.open, info)
                    yield Item(name, Member(info.file_size, opener, _member_stamp(stamp, info.header_offset)))
        self.skipped = skipped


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
        return name if info.flag_bits & _UTF8_FLAG else name.encode("cp437").decode()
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


class Tar(ImageSource):
    """In the archive's own order. A WebDataset shard is one too."""

    size = None

    def __init__(self, path: Path) -> None:
        self.containers = [path]
        self._path = path
        self._open().close()

    def items(self) -> Iterator[Item]:
        return with_distinct_paths(self._items())

    def _items(self) -> Iterator[Item]:
        stamp, skipped = file_stamp(self._path), Counter[str]()
        with self._open() as archive:
            try:
                while info := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                    if getattr(info, "follows_a_hole", False):
                        yield Item(
                            printable_path(self._path.name),
                            SealegsError("the archive is damaged: part of it is zeros"),
                        )
                    if info.isdir():
                        continue
                    name = printable_path(info.name)
                    member = _TarMember(archive, info)
                    if kind := clutter_kind(name, member.head):
                        skipped[kind] += 1
                    elif info.isfile():
                        yield Item(name, Member(info.size, member.open, _member_stamp(stamp, info.offset)))
                    else:
                        yield Item(name, SealegsError("a link or a device in the archive, not a file"))
            except _DAMAGE as error:
                cause = f"the archive is cut short or damaged, and the rest was not read: {brief(error)}"
                yield Item(printable_path(self._path.name), SealegsError(cause))
        self.skipped = skipped

    def _open(self) -> tarfile.TarFile:
        try:
            # Zeros end an archive, but `cat` joins several into one file.
            return tarfile.open(self._path, tarinfo=_CheckedHeader, ignore_zeros=True)
        except _DAMAGE as error:
            cause = brief(error) if isinstance(error, OSError) else "it is not one, or its start is damaged"
            raise DamagedArchiveError(f"cannot read {self._path} as a tar file: {cause}") from error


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
