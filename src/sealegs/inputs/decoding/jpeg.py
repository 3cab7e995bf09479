"""Opens a JPEG so that loading fails if part of its picture is lost, and only then.

libjpeg paints grey whatever it lacks when it meets an end marker, and Pillow hides its warning. Without
that marker, the decoder asks for more data instead. So a file's marker is held back, and a decoder that
still asks after the last byte has not had the whole picture.
"""

import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from sealegs.errors import SealegsError

_LOST = "the file is truncated or damaged: part of its picture is lost"

# Within a scan, FF is followed by 00, by a restart marker or by another FF.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_IS_MARKER = np.array([bool(_MARKER.match(bytes([255, second]))) for second in range(256)])
_START_OF_SCAN, _END_OF_IMAGE = 0xDA, 0xD9
_MARKERS_WITH_NO_LENGTH = (0x01, 0xD8, _END_OF_IMAGE)
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_ARITHMETIC_FRAMES, _LOSSLESS_FRAME = range(0xC9, 0xD0), 0xC3
# These give the rotation, and the colours of a CMYK file.
_METADATA_IN_USE = re.compile(rb"\xff(\xe1..http://ns\.adobe\.com/xap/|\xe2..ICC_PROFILE...)", re.S)
_EXIF = re.compile(rb"\xff\xe1..Exif\0", re.S)
_END_MARKER = b"\xff\xd9"
# The decoder reads up to 64 bits ahead of what it needs. Ones are the format's own padding.
_PADDING = b"\xff\x00" * 8
_OTHER_DATA = bytes(range(1, 255)) * 4
_ZEROS = re.compile(b"\0*")
_FEWEST_ZEROS, _MOST_ZEROS_SOUGHT, _ZEROS_KEPT, _ZEROS_READ_AHEAD = 32, 1024, 4, 12
_BYTES_AT_A_TIME = 2**18


class CheckedJpeg(JpegImageFile):
    def __init__(self, content: bytes) -> None:
        # Pillow parses a header in Python, and refuses a file for its metadata. So it gets only the parts
        # that are used. The decoder gets every byte.
        header, exif, self._frame = [content[:2]], b"", 0
        for marker, start, end in _segments(content, 2):
            if marker in _FRAMES or marker == _START_OF_SCAN or _METADATA_IN_USE.match(content, start, end):
                header.append(content[start:end])
                self._frame = marker if marker in _FRAMES else self._frame
            elif not exif and _EXIF.match(content, start, end):
                exif = content[start + 4 : end]
            if marker == _START_OF_SCAN and end < len(content):
                break
        else:
            raise SealegsError(_LOST)
        try:
            super().__init__(io.BytesIO(b"".join(header)))
        except SyntaxError as error:
            raise SealegsError(
                f"a .jpg file that is damaged, or of a kind that is not read: {error}"
            ) from None
        self._first_scan, self._start_of_data, self._full_size = start, end, self.size
        self._content, self._in_last_zeros = content, False
        if exif:
            self.info["exif"] = exif

    def load_prepare(self) -> None:
        super().load_prepare()
        self._pieces, self._content = self._coded_pieces(self._content), b""

    def load_read(self, read_bytes: int) -> Any:
        if (piece := next(self._pieces, None)) is None:
            raise SealegsError(_LOST)
        return piece

    def load_end(self) -> None:
        self._pieces = iter(())  # They hold the whole file.
        if self._in_last_zeros:
            raise SealegsError(_LOST)

    def _coded_pieces(self, content: bytes) -> Iterator[bytes | memoryview]:
        if self._frame in _ARITHMETIC_FRAMES:
            # Arithmetic coding may stop short of its picture by design, so a loss cannot be told.
            yield content
            return
        content = content[: self._start_of_hole(content)]
        if content[self._first_scan + 4] == self.layers and "progressive" not in self.info:
            end, ending = _end_of_scan(content, self._start_of_data), _PADDING
        else:
            end, ending = self._end_of_scans(content), _END_MARKER
        data, start = memoryview(content)[:end], 0
        if ending == _PADDING and content.endswith(bytes(_FEWEST_ZEROS), 0, end):
            # Junk after a picture needs none of its zeros, and a flat area needs them all. A decoder that
            # finishes anywhere between has made up the rest of the picture.
            start = end - _ZEROS_READ_AHEAD
            first = len(content[:end].rstrip(b"\0")) + _ZEROS_READ_AHEAD
            yield data[:first]
            self._in_last_zeros = True
            yield data[first:start]
            self._in_last_zeros = False
        while end - start > _BYTES_AT_A_TIME:
            yield data[start : (start := start + _BYTES_AT_A_TIME)]
        yield bytes(data[start:]) + ending

    def _start_of_hole(self, content: bytes) -> int | None:
        """A broken download or recovery leaves zeros, which the decoder would take for a picture."""
        shares = [across * down for _, across, down, _ in self.layer]
        blocks = self._full_size[0] * self._full_size[1] * sum(shares) // (64 * max(*shares, 1))
        # Zeros can also code a flat area: half a byte for each block, or if lossless a bit for each sample.
        most = (8 * blocks if self._frame == _LOSSLESS_FRAME else blocks // 2) + _FEWEST_ZEROS
        position = self._start_of_data
        while (start := content.find(bytes(min(most, _MOST_ZEROS_SOUGHT)), position)) >= 0:
            run = _ZEROS.match(content, start)
            assert run
            if (position := run.end()) - start >= most:
                return start + _ZEROS_KEPT
        return None

    def _end_of_scans(self, content: bytes) -> int:
        """The decoder gives no pixel of a picture in several scans until it has met the end marker.

        If the last scan has begun, the ones before it hold the picture. A file may also leave out the
        scans that only refine it. Then it is whole if other data after its last byte changes no pixel.
        """
        unfinished, highest_frequency, end = 64 * self.layers, 0, None
        for marker, start, stop in _segments(content, self._first_scan):
            if marker == _END_OF_IMAGE or unfinished <= 0:
                end = start
                break
            if marker == _START_OF_SCAN and start + 5 < stop <= len(content):
                first, last, bits = content[stop - 3 : stop] if "progressive" in self.info else (0, 63, 0)
                unfinished -= 0 if bits & 15 else content[start + 4] * (last - first + 1)
                if content[start + 5] == self.layer[0][0]:
                    highest_frequency = max(highest_frequency, last)
        if end is not None and unfinished <= 0:
            return end
        cut_short = highest_frequency < 63 or (end is None and unfinished > 0)
        if cut_short or _pixels(content[:end]) != _pixels(content[:end] + _OTHER_DATA):
            raise SealegsError(_LOST)
        return end or len(content)


def _segments(content: bytes, position: int) -> Iterator[tuple[int, int, int]]:
    """Each marker, with the start and the end of its segment. A scan's coded data follows its segment."""
    while found := _MARKER.search(content, position):
        start, position = found.span()
        if (marker := content[start + 1]) not in _MARKERS_WITH_NO_LENGTH:
            position += int.from_bytes(content[position : position + 2])
        yield marker, start, position


def _end_of_scan(content: bytes, start: int) -> int:
    # NumPy is slower to start than a pattern, and twice as quick over megabytes.
    while len(content) - start > _BYTES_AT_A_TIME:
        piece = np.frombuffer(content, np.uint8, _BYTES_AT_A_TIME + 1, start)
        if _IS_MARKER[piece[1:][(piece[:-1] == 255) & (piece[1:] != 0)]].any():
            break
        start += _BYTES_AT_A_TIME
    found = _MARKER.search(content, start)
    return found.start() if found else len(content)


def _pixels(unended: bytes) -> bytes:
    return JpegImageFile(io.BytesIO(unended + _END_MARKER)).tobytes()
