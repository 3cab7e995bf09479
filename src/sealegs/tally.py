"""What is kept of a run that is too large to hold: enough for its summary, report, folders and score."""

import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from sealegs.errors import SealegsError, count, quoted
from sealegs.inputs.classes import ClassSpec
from sealegs.inputs.source import Inputs, Item, Source, as_repeatable_source
from sealegs.result import Result, warning_for
from sealegs.rows import FileCounts

FAILED = -1

_CLASSES_SHOWN = 20


class Tally:
    """Keeps 20 bytes of each row of the results that are added to it.

    `write_report`, `write_class_folders` and `score` take one in place of a result. So a million images
    with a thousand classes need not be held at once.

    Args:
        results: Pieces to start with, in order.

    Raises:
        SealegsError: A piece has other classes, or another least confidence, than the first.

    Example:
        >>> tally = Tally(classifier.iter_fit_predict(images))
        >>> print(tally)
        >>> write_report(tally, images, "report.html")
    """

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self.files = FileCounts()
        self._stranger_rows, self._taught_rows = array("q"), array("q")
        self._methods_warning: str | None = None
        self.versions, self._paths_checksum = array("Q"), 0
        self._adapted, self._zero_shot, self._confidences = array("i"), array("i"), array("f")
        self._start((), "", "", 0)
        for result in results:
            self.add(result)

    @staticmethod
    def of(result: "Result | Tally") -> "Tally":
        """Give a tally as it is, and make one of a result."""
        if not isinstance(result, Result | Tally):
            raise SealegsError(f"the first argument must be a Result or a Tally, not {type(result).__name__}")
        return result if isinstance(result, Tally) else Tally([result])

    def add(self, result: Result) -> None:
        """Add the next rows."""
        if not self.classes:
            self._start(result.classes, result.method, result.model, result.min_confidence)
        elif (result.classes, result.min_confidence) != (self.classes, self.min_confidence):
            raise SealegsError("the results in a tally must have the same classes and least confidence")
        self._stranger_rows.extend(len(self) + row for row in result.strangers)
        self._taught_rows.extend(len(self) + row for row in result.taught)
        self.files.add(result.rows)
        self.versions.extend(row.version for row in result.rows)
        for row in result.rows:
            self._paths_checksum = _checksum_with(row.path, self._paths_checksum)
        codes = self._code_of_class[result.likeliest]
        codes[[*result.strangers, *(row for row, k in result.taught.items() if k < 0)]] = self.background
        self._adapted.frombytes(codes.tobytes())
        self._methods_warning = result.methods_warning
        self._zero_shot.frombytes(self._code_of_class[result.zero_shot_indices].tobytes())
        self._confidences.frombytes(result.confidences.tobytes())

    def source_of(self, images: Inputs) -> Source:
        """Take the images behind these rows, and refuse at once any that plainly are not those."""
        source = as_repeatable_source(images)
        if source.size not in (None, len(self)):
            raise SealegsError(f"the result has {len(self):,} rows, and these are {source.size:,} images")
        return source

    def items_of(self, source: Source) -> Iterator[tuple[int, Item]]:
        """Yield each row's number and item. At the end, raise unless their paths were the rows' paths."""
        checksum, row = 0, -1
        for row, item in enumerate(source.items()):
            checksum = _checksum_with(item.path, checksum)
            if row < len(self):
                yield row, item
        # Where either side has no paths, as an array of embeddings has none, only the number can be checked.
        if row + 1 != len(self) or (checksum and self._paths_checksum not in (0, checksum)):
            raise SealegsError("these are not the result's images; give the same paths, in the same order")

    def _start(self, classes: Sequence[ClassSpec], method: str, model: str, min_confidence: float) -> None:
        self.classes, self.method, self.model, self.min_confidence = classes, method, model, min_confidence
        self.labels = [*dict.fromkeys(spec.label for spec in classes if not spec.background)]
        no_class = "(background)" if any(spec.background for spec in classes) else "(none of these)"
        unsure = f"(confidence under {min_confidence:.4g})" if min_confidence <= 1 else "(withheld)"
        self.names = [*self.labels, no_class, unsure]
        """A row's code is a place in this list, or FAILED."""
        self.background, self.unsure = len(self.labels), len(self.labels) + 1
        self.code_of: dict[str | None, int] = {label: code for code, label in enumerate([*self.labels, None])}
        codes = [self.code_of[None if spec.background else spec.label] for spec in classes]
        # A failed row's index is -1, which takes the last of these.
        self._code_of_class = np.array([*codes, FAILED], np.int32)

    def __len__(self) -> int:
        return len(self.versions)

    def __repr__(self) -> str:
        return f"<Tally of {count(len(self), 'image')}>"

    def __str__(self) -> str:
        lines = [
            *self.class_lines(),
            self.taught_line(),
            self.strangers_line(),
            self.changes_line(),
            self.files.failures_line(),
        ]
        return "\n".join(filter(None, [*lines, self.warning_line()]))

    @property
    def strangers(self) -> int:
        return len(self._stranger_rows)

    @property
    def taught(self) -> NDArray[np.bool_]:
        """Whether each row has an answer."""
        return self._marking(self._taught_rows)

    @property
    def warning(self) -> str | None:
        return warning_for(self._methods_warning, self.strangers, self.files.read)

    @property
    def adapted(self) -> NDArray[np.int32]:
        """The rows' codes before any label is withheld for its confidence."""
        return np.array(self._adapted, np.int32)

    @property
    def zero_shot(self) -> NDArray[np.int32]:
        """The rows' codes by the model alone."""
        return np.array(self._zero_shot, np.int32)

    @property
    def confidences(self) -> NDArray[np.float32]:
        return np.array(self._confidences, np.float32)

    def final(self) -> NDArray[np.int32]:
        """The rows' codes as the table has them."""
        adapted = self.adapted
        labelled = (adapted != FAILED) & (adapted != self.background) & ~self.taught
        return np.where(labelled & (self.confidences < self.min_confidence), self.unsure, adapted)

    def counts(self, codes: NDArray[np.int32]) -> NDArray[np.intp]:
        """Count the rows that have each code."""
        return np.bincount(codes[codes != FAILED], minlength=len(self.names))

    def by_size(self) -> list[tuple[int, int]]:
        """Give each code with its count, largest first. Those of withheld rows come only if they occur."""
        counts = self.counts(self.final()).tolist()
        shown = [(code, images) for code, images in enumerate(counts) if images or code < self.background]
        return sorted(shown, key=lambda pair: -pair[1])

    def changed_rows(self) -> NDArray[np.intp]:
        """Give the numbers of the rows that adaptation gave another class than zero-shot's."""
        settled = self._marking(self._stranger_rows + self._taught_rows)
        return np.flatnonzero((self.adapted != self.zero_shot) & ~settled)

    def _marking(self, rows: "array[int]") -> NDArray[np.bool_]:
        marks = np.zeros(len(self), bool)
        marks[np.array(rows, np.int64)] = True
        return marks

    def class_lines(self) -> Iterator[str]:
        counts, width = self.by_size(), len(f"{self.files.read:,}")
        for code, images in counts[:_CLASSES_SHOWN]:
            yield f"  {images:>{width},}  {self.names[code]}"
        if rest := counts[_CLASSES_SHOWN:]:
            others = sum(images for _, images in rest)
            yield f"  {others:>{width},}  in the other {len(rest):,} of {len(counts):,} classes"

    def strangers_line(self) -> str:
        if not self.strangers:
            return ""
        line, adapted = f"Set aside {count(self.strangers, 'image')} that no class fits", self.adapted
        if not (adapted[self.taught] == self.background).any():
            return f"{line}; set_aside=false labels them."
        line += ", or that are like your answers of none."
        # An answer of none may be older than a class that fits it.
        named, aside = self.counts(self.zero_shot), self.counts(self.zero_shot[adapted == self.background])
        shares = aside[: self.background] / (named[: self.background] + 2)
        if shares[code := int(shares.argmax())] < 0.5:
            return line
        return (
            f"{line} {aside[code]:,} of the {named[code]:,} that look most like {quoted(self.names[code])} "
            "have no label; if they do show it, change those answers."
        )

    def taught_line(self) -> str:
        return f"Kept your answers on {count(len(self._taught_rows), 'image')}." if self._taught_rows else ""

    def warning_line(self) -> str:
        return f"warning: {self.warning}" if self.warning else ""

    def changes_line(self) -> str:
        changed, labels = len(self.changed_rows()), count(self.files.read - len(self._taught_rows), "label")
        return f"Adaptation ({self.method}) changed {changed:,} of {labels} from zero-shot's."


def _checksum_with(path: str | None, checksum: int) -> int:
    return checksum if path is None else zlib.crc32(f"{path}\0".encode(errors="replace"), checksum)
