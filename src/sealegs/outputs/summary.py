"""The few lines that end a run."""

import time
from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from sealegs.errors import SealegsError
from sealegs.inputs.file_kinds import describe_skipped
from sealegs.inputs.images import ImageSource
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model
from sealegs.outputs.tally import FAILED, Tally
from sealegs.result import Result

_CLASSES_SHOWN = 20
_FAILURES_KEPT = 200

Run = TypeVar("Run", Rows, Result)


class ReadSummary:
    """Counts the files that were read, failed and skipped."""

    def __init__(self, source: Source) -> None:
        self._started = time.monotonic()
        self._source = source
        self.read = self.failed = 0
        self.on_ray: Collection[str] = ()
        """The models that encoded the images, if workers did."""
        self.first_failures: list[tuple[str | None, str]] = []

    def counting(self, runs: Iterable[Run]) -> Iterator[Run]:
        """Pass runs through. If no row at all could be read, end in an error, so that nothing is replaced."""
        for run in runs:
            failures = [(path, error) for path, error in zip(run.paths, run.errors, strict=True) if error]
            self.first_failures += failures[: _FAILURES_KEPT - len(self.first_failures)]
            self.failed += len(failures)
            self.read += len(run) - len(failures)
            yield run
        if not self.read and self.failed:
            raise SealegsError(f"no image could be read; {self.failed:,} failed{self._example()}")
        if not self.read:
            raise SealegsError(f"the source has no images. {self.skipped_line()}".strip())

    def headline(self, verb: str, model: Model) -> str:
        seconds = time.monotonic() - self._started
        cache = self._source.cache if isinstance(self._source, ImageSource) else None
        cached = f", {cache.reused:,} of them from the cache" if cache and cache.reused else ""
        where = (
            model.description if isinstance(self._source, ImageSource) else f"{model.name} on {model.device}"
        )
        if self.on_ray:
            where = f"{' and '.join(sorted(self.on_ray))}, on Ray"
        return f"{verb} {count(self.read, 'image')} in {seconds:,.0f} s ({where}){cached}."

    def file_lines(self) -> Iterator[str]:
        yield f"{count(self.failed, 'file')} failed{self._example() or '.'}"
        if skipped := self.skipped_line():
            yield skipped

    def skipped_line(self) -> str:
        if not (skipped := self._source.skipped):
            return ""
        return f"Skipped {count(sum(skipped.values()), 'other file')}: {describe_skipped(skipped)}."

    def _example(self) -> str:
        return "".join(f", such as {path}: {error}" for path, error in self.first_failures[:1])


def class_lines(tally: Tally) -> Iterator[str]:
    counts = tally.by_size()
    width = len(f"{sum(images for _, images in counts):,}")
    for code, images in counts[:_CLASSES_SHOWN]:
        yield f"  {images:>{width},}  {tally.names[code]}"
    if rest := counts[_CLASSES_SHOWN:]:
        others = sum(images for _, images in rest)
        yield f"  {others:>{width},}  in the other {len(rest):,} of {len(counts):,} classes"


def adaptation_lines(tally: Tally, method: str, dropped_updates: int) -> Iterator[str]:
    labels = count(int((tally.adapted != FAILED).sum()), "label")
    yield f"Adaptation ({method}) changed {len(tally.changed_rows()):,} of {labels} from zero-shot's."
    if dropped_updates:
        yield f"Dropped {count(dropped_updates, 'update')} whose result was not finite."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
