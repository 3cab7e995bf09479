"""The few lines that end a run."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeVar

from sealegs.errors import SealegsError
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model
from sealegs.result import Result

_CLASSES_SHOWN = 20

Run = TypeVar("Run", Rows, Result)


class ReadSummary:
    """Counts the files that were read, failed and skipped."""

    def __init__(self, source: Source) -> None:
        self._started = time.monotonic()
        self._skipped = source.skipped
        self._read = self._failed = 0
        self._first_failure = ""

    def counting(self, runs: Iterable[Run]) -> Iterator[Run]:
        """Pass runs through. If no row at all could be read, end in an error, so that nothing is replaced."""
        for run in runs:
            failures = [
                f"{path}: {error}" for path, error in zip(run.paths, run.errors, strict=True) if error
            ]
            self._first_failure = self._first_failure or next(iter(failures), "")
            self._failed += len(failures)
            self._read += len(run) - len(failures)
            yield run
        if not self._read:
            raise SealegsError(
                f"no image could be read; {self._failed:,} failed, such as {self._first_failure}"
            )

    def headline(self, verb: str, model: Model) -> str:
        seconds = time.monotonic() - self._started
        return f"{verb} {_count(self._read, 'image')} in {seconds:,.0f} s ({model.name} on {model.device})."

    def file_lines(self) -> Iterator[str]:
        example = f", such as {self._first_failure}" if self._failed else "."
        yield f"{_count(self._failed, 'file')} failed{example}"
        if self._skipped:
            yield f"Skipped {_count(self._skipped, 'hidden or non-image file')}."


class LabelSummary:
    """Counts the images of each class, and the labels that differ from zero-shot's."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._per_class = Counter[str | None](dict.fromkeys(labels, 0))
        self._changed = 0

    def counting(self, results: Iterable[Result]) -> Iterator[Result]:
        for result in results:
            self._per_class.update(
                label for label, e in zip(result.labels, result.errors, strict=True) if not e
            )
            self._changed += sum(a != b for a, b in zip(result.labels, result.zero_shot_labels, strict=True))
            yield result

    def class_lines(self) -> Iterator[str]:
        counts = self._per_class.most_common()
        width = len(f"{self._per_class.total():,}")
        for label, count in counts[:_CLASSES_SHOWN]:
            yield f"  {count:>{width},}  {label or '(background)'}"
        if rest := counts[_CLASSES_SHOWN:]:
            others = sum(count for _, count in rest)
            yield f"  {others:>{width},}  in the other {len(rest):,} of {len(counts):,} classes"

    def adaptation_lines(self, method: str, dropped_updates: int) -> Iterator[str]:
        labels = _count(self._per_class.total(), "label")
        yield f"Adaptation ({method}) changed {self._changed:,} of {labels} from zero-shot's."
        if dropped_updates:
            yield f"Dropped {_count(dropped_updates, 'update')} whose result was not finite."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
