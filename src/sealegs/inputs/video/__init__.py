"""A video file as a source of frames."""

from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Real
from pathlib import Path

from sealegs.errors import SealegsError, brief
from sealegs.inputs.random_access import RandomAccess
from sealegs.inputs.source import TIME_MARK, Frame, Item, Source
from sealegs.inputs.video.index import index_of
from sealegs.inputs.video.reader import read_frame

DEFAULT_FPS = 1.0
# A path gives the time to a millisecond.
_LEAST_FPS, _MOST_FPS = 1e-6, 1000


def check_fps(fps: object) -> None:
    if not isinstance(fps, Real) or not _LEAST_FPS <= float(fps) <= _MOST_FPS:
        raise SealegsError(
            f"fps is a number of frames a second, above 0 and at most {_MOST_FPS}, not {fps!r}"
        )


class Clip(Source):
    """`name` starts each frame's path. A clip that cannot be opened costs one row."""

    has_files = has_times = True

    def __init__(self, file: Path, name: str, fps: float) -> None:
        self.name, self.containers = name, [file]
        try:
            self._index, self._cause = index_of(file, fps), None
            self.size = len(self._index.samples)
        except (SealegsError, OSError, ValueError) as error:
            self._cause, self.size = brief(error), 1

    def items(self) -> Iterator[Item]:
        return self.items_at(range(self.size or 0))

    def items_at(self, rows: Sequence[int]) -> Iterator[Item]:
        return map(self._item, rows)

    def random_access(self) -> RandomAccess:
        return RandomAccess(self.size or 0, lambda row: self._item(row).read())

    def _item(self, row: int) -> Item:
        if self._cause:
            return Item.failed(self.name, self._cause)
        index, sample = self._index, self._index.samples[row]
        frame = Frame(
            time := float(sample["time"]), float(sample["end"]), index.file, sample["digest"].item()
        )
        return Item(f"{self.name}{TIME_MARK}{time:.3f}", partial(read_frame, index, row), frame=frame)
