"""What a run found, at 20 bytes a row: enough for its summary, its report, its folders and its score."""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sealegs.inputs.classes import ClassSpec
from sealegs.result import Result

FAILED = -1


class Tally:
    """A row's code is its label's place in `names`, where `background` and `unsure` follow the classes."""

    def __init__(self, classes: Sequence[ClassSpec], min_confidence: float = 0) -> None:
        self.labels = [*dict.fromkeys(spec.label for spec in classes if not spec.background)]
        self.names = [*self.labels, "(background)", f"(confidence under {min_confidence:g})"]
        self.background, self.unsure = len(self.labels), len(self.labels) + 1
        self.min_confidence = min_confidence
        self._code_of = {label: code for code, label in enumerate([*self.labels, None])}
        self._adapted, self._zero_shot, self._confidences = array("i"), array("i"), array("f")
        self.versions = array("Q")

    def add(self, result: Result) -> Result:
        """Returns it without the labels that are too unsure."""
        for codes, labels in ((self._adapted, result.labels), (self._zero_shot, result.zero_shot_labels)):
            pairs = zip(labels, result.errors, strict=True)
            codes.extend(FAILED if error else self._code_of[label] for label, error in pairs)
        self._confidences.extend(result.confidences.tolist())
        self.versions.extend(result.versions or [0] * len(result))
        return result.withhold_below(self.min_confidence)

    @property
    def adapted(self) -> NDArray[np.int32]:
        """Before any label is withheld for its confidence."""
        return np.frombuffer(self._adapted, np.int32)

    @property
    def zero_shot(self) -> NDArray[np.int32]:
        return np.frombuffer(self._zero_shot, np.int32)

    @property
    def confidences(self) -> NDArray[np.float32]:
        return np.frombuffer(self._confidences, np.float32)

    def final(self) -> NDArray[np.int32]:
        labelled = (self.adapted != FAILED) & (self.adapted != self.background)
        return np.where(labelled & (self.confidences < self.min_confidence), self.unsure, self.adapted)

    def counts(self, codes: NDArray[np.int32]) -> NDArray[np.intp]:
        return np.bincount(codes[codes != FAILED], minlength=len(self.names))

    def by_size(self) -> list[tuple[int, int]]:
        """Each code with its count, largest first. Those of withheld rows are there only if they occur."""
        counts = self.counts(self.final()).tolist()
        shown = [(code, count) for code, count in enumerate(counts) if count or code < self.background]
        return sorted(shown, key=lambda pair: -pair[1])

    def changed_rows(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.adapted != self.zero_shot)
