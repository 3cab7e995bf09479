"""Runs of inputs as they travel from a source to a method."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat

from sealegs.batch import Batch


@dataclass(frozen=True)
class Rows:
    """Consecutive inputs. `batch` has a row for each one that has no error."""

    paths: list[str | None]
    errors: list[str | None]
    batch: Batch
    versions: list[int] = field(default_factory=list)
    """See `Item.check_unchanged`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "versions", self.versions or [0] * len(self.paths))

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        return Rows(
            [path for part in parts for path in part.paths],
            [error for part in parts for error in part.errors],
            Batch.join([part.batch for part in parts]),
            [version for part in parts for version in part.versions],
        )

    def __len__(self) -> int:
        return len(self.paths)

    def readable(self) -> list[int]:
        """Where the rows of `batch` stand."""
        return [row for row, error in enumerate(self.errors) if error is None]

    def split(self, images: int) -> tuple["Rows", "Rows"]:
        """Cut just after the given number of readable inputs."""
        cut = self.readable()[images - 1] + 1
        return (
            Rows(self.paths[:cut], self.errors[:cut], self.batch[:images], self.versions[:cut]),
            Rows(self.paths[cut:], self.errors[cut:], self.batch[images:], self.versions[cut:]),
        )


def regroup(runs: Iterable[Rows], first: int, size: int) -> Iterator[Rows]:
    """Cut anew, into runs of `first` and then `size` readable inputs. Only the last can hold fewer."""
    return _cut(runs, chain([first], repeat(size)))


def in_growing_runs(runs: Iterable[Rows]) -> Iterator[Rows]:
    """The same cuts however the source gave them, since a product's rounding depends on its size.

    The first is short, so that the first labels come soon.
    """
    return _cut(runs, chain([4, 4, 8, 16, 32, 64, 128], repeat(256)))


def _cut(runs: Iterable[Rows], sizes: Iterator[int]) -> Iterator[Rows]:
    waiting: list[Rows] = []
    missing = next(sizes)
    for rows in runs:
        while len(rows.batch) >= missing:
            head, rows = rows.split(missing)
            yield Rows.join([*waiting, head])
            waiting, missing = [], next(sizes)
        if len(rows):
            waiting.append(rows)
            missing -= len(rows.batch)
    if waiting:
        yield Rows.join(waiting)
