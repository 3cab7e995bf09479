"""Leaves out of a PNG whatever is not its picture, since Pillow refuses a file for its metadata."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from PIL.PngImagePlugin import PngStream

from sealegs.errors import SealegsError

_SIGNATURE_BYTES = 8
_CHUNK_KIND = re.compile(rb"\w{4}")
_PICTURE = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_TEXT = (b"tEXt", b"zTXt", b"iTXt")
_TEXTS_WITH_A_ROTATION = (b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")


class _Chunk(NamedTuple):
    kind: bytes
    whole: memoryview
    """It holds the length, the kind, the data and the checksum."""

    @property
    def data(self) -> memoryview:
        return self.whole[8:-4]

    def is_intact(self) -> bool:
        return zlib.crc32(self.whole[4:-4]) == int.from_bytes(self.whole[-4:])

    def is_cut_short(self) -> bool:
        return len(self.data) < int.from_bytes(self.whole[:4])


class BarePng(NamedTuple):
    content: bytes
    is_deep: bool
    significant_bits: int | None


def declared_size(head: bytes) -> tuple[int, int]:
    return int.from_bytes(head[16:20]), int.from_bytes(head[20:24])


def bare_png(content: bytes) -> BarePng:
    picture, significant_bits = [], None
    rotations: dict[bytes, _Chunk] = {}
    for chunk in _chunks(content):
        if chunk.kind in _PICTURE:
            # Pillow does not check the picture's checksum, and zeros can pass for compressed data.
            if chunk.kind == b"IDAT" and not chunk.is_cut_short() and not chunk.is_intact():
                raise SealegsError("the file is damaged: its picture does not match its checksum")
            picture.append(chunk.whole)
        elif chunk.kind == b"sBIT" and chunk.data and chunk.is_intact():
            significant_bits = chunk.data[0]
        elif chunk.kind == b"eXIf":
            rotations.setdefault(chunk.kind, chunk)
        elif (
            chunk.kind in _TEXT
            and (key := bytes(chunk.data[:80]).partition(b"\0")[0]) in _TEXTS_WITH_A_ROTATION
        ):
            rotations.setdefault(key, chunk)
    metadata = [chunk.whole for chunk in rotations.values() if _is_readable(chunk)]
    end = struct.pack(">I4sI", 0, b"IEND", zlib.crc32(b"IEND"))
    bare = b"".join([content[:_SIGNATURE_BYTES], *picture[:1], *metadata, *picture[1:], end])
    return BarePng(bare, bare[24:25] == b"\x10", significant_bits)


def _chunks(content: bytes) -> Iterator[_Chunk]:
    start = _SIGNATURE_BYTES
    while _CHUNK_KIND.match(kind := content[start + 4 : start + 8]) and kind != b"IEND":
        end = start + 12 + int.from_bytes(content[start : start + 4])
        yield _Chunk(kind, memoryview(content)[start:end])
        start = end


def _is_readable(chunk: _Chunk) -> bool:
    try:
        PngStream(io.BytesIO(chunk.data)).call(chunk.kind, 0, len(chunk.data))
    except (SyntaxError, ValueError):
        return False
    return chunk.is_intact()
