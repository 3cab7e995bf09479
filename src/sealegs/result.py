"""What a classifier returns."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, starmap
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sealegs.errors import SealegsError, WeakMatchWarning, count
from sealegs.inputs.classes import ClassSpec
from sealegs.rows import Row

_STATUSES = ("labelled", "taught", "none", "unsure", "failed")
_LABELS_SHOWN = 3
_LEAST_FOR_A_WARNING = 20
_MOSTLY_STRANGERS = (
    "most images match none of the class names, and are set aside. If they do show these classes, the model "
    "probably cannot tell them apart: word the classes by how they look, teach it a few of each, or give "
    "set_aside=false and check a sample against true labels."
)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A classifier's labels, with one row for each image, in the order of the images.

    Attributes:
        labels: Each row's class name, or None if it has none.
        statuses: "labelled"; "taught" for an image with an answer, even "none of these"; "none" for a
            stranger, or an image that is nearest to a background class; "unsure" for one that
            `withhold_below` withheld; or "failed" for one that could not be read.
        indices: Each label's place in the class list, or -1 where there is no label.
        probabilities: An N x K array. A failed row holds zeros, and every other sums to 1.
        confidences: Each row's highest probability.
        zero_shot_labels: The labels of the model alone, with no adaptation.
        paths: Each image's path, or None if it has none.
        times: Each frame's seconds from the start of its clip, and None for any other image.
        errors: The cause of each failure, and otherwise None.
        warning: What to do if the model seems unable to tell the classes apart, and otherwise None.

    Example:
        >>> result = classifier.fit_predict(Folder("photos"))
        >>> result.withhold_below(0.8).to_pandas().groupby("status").size()
    """

    rows: list[Row]
    probabilities: NDArray[np.float32]
    zero_shot_indices: NDArray[np.int64]
    """This is zero-shot's likeliest class, even if it is a background class. A failed row has -1."""
    classes: tuple[ClassSpec, ...]
    method: str
    model: str
    min_confidence: float = 0
    strangers: frozenset[int] = frozenset()
    """These are the numbers of the rows that the method set aside, as being of none of the classes."""
    taught: Mapping[int, int] = field(default_factory=dict)
    """For the number of each row with an answer, this is its class, or -1 for "none of these"."""
    methods_warning: str | None = None
    has_times: bool = False
    """Whether its source has clips. Every piece of a table must have the same columns."""

    @staticmethod
    def join(pieces: Sequence["Result"]) -> "Result":
        """Put one or more pieces from one classifier end to end."""
        if any(
            (p.classes, p.min_confidence) != (pieces[0].classes, pieces[0].min_confidence) for p in pieces
        ):
            raise SealegsError("the pieces of a result must have the same classes and least confidence")
        placed = [*zip(pieces, accumulate(map(len, pieces), initial=0), strict=False)]
        return replace(
            pieces[0],
            strangers=frozenset(start + row for piece, start in placed for row in piece.strangers),
            taught={start + row: k for piece, start in placed for row, k in piece.taught.items()},
            has_times=any(piece.has_times for piece in pieces),
            methods_warning=pieces[-1].methods_warning,
            rows=[row for piece in pieces for row in piece.rows],
            probabilities=np.concatenate([piece.probabilities for piece in pieces]),
            zero_shot_indices=np.concatenate([piece.zero_shot_indices for piece in pieces]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        statuses, labels = Counter(self.statuses), Counter(filter(None, self.labels))
        parts = [count(len(self), "image"), *(f"{statuses[s]:,} {s}" for s in _STATUSES if statuses[s])]
        commonest = [f"{label[:30]!r}: {images:,}" for label, images in labels.most_common(_LABELS_SHOWN)]
        shown = ", ".join([*commonest, "..."] if len(labels) > _LABELS_SHOWN else commonest)
        return f"<Result of {', '.join(parts)}{'; ' if shown else ''}{shown}>"

    @property
    def warning(self) -> str | None:
        return warning_for(self.methods_warning, len(self.strangers), self.errors.count(None))

    @cached_property
    def paths(self) -> list[str | None]:
        return [row.path for row in self.rows]

    @cached_property
    def times(self) -> list[float | None]:
        return [row.time for row in self.rows]

    @cached_property
    def errors(self) -> list[str | None]:
        return [row.error for row in self.rows]

    @cached_property
    def confidences(self) -> NDArray[np.float32]:
        highest: NDArray[np.float32] = self.probabilities.max(axis=1)
        return highest

    @cached_property
    def likeliest(self) -> NDArray[np.int64]:
        """Each row's likeliest class, even if its label is withheld. A failed row has -1."""
        return np.where(self.zero_shot_indices < 0, -1, self.probabilities.argmax(axis=1))

    @cached_property
    def statuses(self) -> list[str]:
        low = (self.confidences < self.min_confidence).tolist()

        def status(row: int, k: int) -> str:
            if k < 0:
                return "failed"
            if row in self.taught:
                return "taught"
            if row in self.strangers or self.classes[k].background:
                return "none"
            return "unsure" if low[row] else "labelled"

        return list(starmap(status, enumerate(self.likeliest.tolist())))

    @cached_property
    def indices(self) -> NDArray[np.int64]:
        indices = np.where([status == "labelled" for status in self.statuses], self.likeliest, -1)
        indices[list(self.taught)] = list(self.taught.values())
        return indices

    @cached_property
    def labels(self) -> list[str | None]:
        return self._labels_of(self.indices)

    @cached_property
    def zero_shot_labels(self) -> list[str | None]:
        return self._labels_of(self.zero_shot_indices)

    def withhold_below(self, confidence: float) -> "Result":
        """Give the same rows, with no label and the status "unsure" where the confidence is lower.

        A taught image keeps its answer.

        Raises:
            SealegsError: `confidence` is not from 0 to 1, or infinite to withhold all.
        """
        check_confidence(confidence)
        return replace(self, min_confidence=max(confidence, self.min_confidence))

    def to_columns(self, top_k: int = 0) -> dict[str, list[Any]]:
        """Give the table's columns as lists. `top_k` adds that many of each row's likeliest classes."""

        def unless_failed(values: Iterable[Any]) -> list[Any]:
            return [None if row.error else value for value, row in zip(values, self.rows, strict=True)]

        def rounded(values: Any) -> list[Any]:
            return unless_failed(round(value, 4) for value in values.tolist())

        columns: dict[str, list[Any]] = {
            "path": self.paths,
            "label": self.labels,
            "confidence": rounded(self.confidences),
            "zero_shot_label": self.zero_shot_labels,
            "error": self.errors,
            "status": self.statuses,
            **({"time": self.times} if self.has_times else {}),
        }
        remaining, places = self.probabilities.copy() if top_k else self.probabilities, np.arange(len(self))
        for rank in range(1, min(top_k, len(self.classes)) + 1):
            best = remaining.argmax(axis=1)
            columns[f"label_{rank}"] = unless_failed(self.classes[k].label for k in best)
            columns[f"confidence_{rank}"] = rounded(remaining[places, best])
            remaining[places, best] = -1
        return columns

    def to_arrow(self, top_k: int = 0) -> Any:
        """Give the table as a `pyarrow.Table`. `top_k` adds that many of each row's likeliest classes."""
        columns = self.to_columns(top_k)
        types = {
            name: pa.float64() if name.startswith(("confidence", "time")) else pa.string() for name in columns
        }
        return pa.table(columns, schema=pa.schema(types))

    def to_pandas(self, top_k: int = 0) -> Any:
        """Give the table as a `pandas.DataFrame`. `top_k` adds that many of each row's likeliest classes.

        Raises:
            SealegsError: pandas is not installed.
        """
        try:
            return self.to_arrow(top_k).to_pandas()
        except ImportError as error:
            raise SealegsError("to_pandas needs pandas: pip install pandas") from error

    def _labels_of(self, indices: NDArray[np.int64]) -> list[str | None]:
        return [
            None if k < 0 or self.classes[k].background else self.classes[k].label for k in indices.tolist()
        ]


def warning_for(methods_warning: str | None, strangers: int, images: int) -> str | None:
    return methods_warning or (_MOSTLY_STRANGERS if _LEAST_FOR_A_WARNING <= images < 2 * strangers else None)


def warning_at_the_end(pieces: Iterable[Result]) -> Iterator[Result]:
    """Pass the pieces on, and then give the warning that they would have if they were joined."""
    latest, strangers, images = None, 0, 0
    for piece in pieces:
        latest, strangers = piece.methods_warning, strangers + len(piece.strangers)
        images += piece.errors.count(None)
        yield piece
    if text := warning_for(latest, strangers, images):
        warnings.warn(text, WeakMatchWarning, stacklevel=2)


def check_confidence(confidence: float) -> None:
    if not 0 <= confidence <= 1 and confidence != math.inf:
        raise SealegsError(f"the least confidence is a number from 0 to 1, not {confidence:g}")
