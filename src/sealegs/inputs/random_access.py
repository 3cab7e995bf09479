"""Reading a source's images in any order, from any thread."""

import tempfile
import threading
import weakref
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from sealegs.inputs.decoding import Content


class RandomAccess(NamedTuple):
    size: int
    read: Callable[[int], Content]
    """It takes a row's number, and raises as an item's `read` does."""

    @staticmethod
    def of(readers: Sequence[Callable[[], Content]]) -> "RandomAccess":
        return RandomAccess(len(readers), lambda row: readers[row]())


def end_to_end(parts: Iterable[RandomAccess]) -> RandomAccess:
    parts = list(parts)
    starts = [0, *accumulate(part.size for part in parts)]

    def read(row: int) -> Content:
        place = bisect_right(starts, row) - 1
        return parts[place].read(row - starts[place])

    return RandomAccess(starts[-1], read)


class Copies:
    """A temporary file with the bytes of images that can be read only in their order."""

    def __init__(self) -> None:
        self._file, self._lock, self._ends = tempfile.TemporaryFile(), threading.Lock(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, content: bytes) -> int:
        self._ends.append(self._ends[-1] + self._file.write(content))
        return len(self._ends) - 2

    def read(self, place: int) -> bytes:
        with self._lock:
            self._file.seek(self._ends[place])
            return self._file.read(self._ends[place + 1] - self._ends[place])
