"""What a classifier returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from sealegs.errors import SealegsError


@dataclass(frozen=True, eq=False)
class Result:
    """One row an input, in input order.

    A failed row has an error, no label, index -1 and probabilities of zero. A row that is withheld,
    for a background class or a low confidence, has no label and index -1, and keeps its probabilities.
    """

    paths: list[str | None]
    labels: list[str | None]
    indices: NDArray[np.int64]
    probabilities: NDArray[np.float32]
    zero_shot_labels: list[str | None]
    errors: list[str | None]
    versions: list[int] = field(default_factory=list)

    @staticmethod
    def join(parts: Iterable["Result"], class_count: int) -> "Result":
        parts = list(parts)
        return Result(
            paths=[path for part in parts for path in part.paths],
            labels=[label for part in parts for label in part.labels],
            indices=np.concatenate([np.empty(0, np.int64), *(part.indices for part in parts)]),
            probabilities=np.concatenate(
                [np.empty((0, class_count), np.float32), *(part.probabilities for part in parts)]
            ),
            zero_shot_labels=[label for part in parts for label in part.zero_shot_labels],
            errors=[error for part in parts for error in part.errors],
            versions=[version for part in parts for version in part.versions],
        )

    @property
    def confidences(self) -> NDArray[np.float32]:
        """Each row's highest probability."""
        highest: NDArray[np.float32] = self.probabilities.max(axis=1)
        return highest

    def withhold_below(self, confidence: float) -> "Result":
        """The same rows, with no label where the confidence is lower."""
        if not 0 <= confidence <= 1:
            raise SealegsError(f"a confidence is a number from 0 to 1, not {confidence}")
        unsure = self.confidences < confidence
        labels = [None if low else label for label, low in zip(self.labels, unsure, strict=True)]
        return replace(self, labels=labels, indices=np.where(unsure, -1, self.indices))

    def __len__(self) -> int:
        return len(self.labels)
