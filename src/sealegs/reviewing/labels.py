"""Every image's label at one moment of a review, and the ways to look through them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from sealegs.errors import SealegsError, quoted
from sealegs.result import Result
from sealegs.rows import Row
from sealegs.tally import FAILED, Tally

VIEWS = ("all", "none", "unsure", "moved", "changed", "taught", "failed")
_CHOICES = 5


@dataclass(frozen=True)
class Card:
    """What a review shows of one image."""

    row: int
    path: str | None
    status: str
    label: str | None
    confidence: float
    was: str | None
    """This is the label that it had before its latest change, or else zero-shot's if that differs."""
    error: str | None
    choices: list[tuple[str, float]]
    """These are the likeliest labels, each with its probability."""


class Labels:
    """It never changes, so any thread may read it. Its calls take the answers, which may be newer than it."""

    def __init__(self, results: Iterable[Result], earlier: "Labels | None") -> None:
        self.tally, best = Tally(), []
        for result in results:
            self.tally.add(result)
            best.append(
                torch.from_numpy(result.probabilities).topk(min(_CHOICES, len(result.classes)), dim=1)
            )
        self._chances, self._choices = (torch.cat(part).numpy() for part in zip(*best, strict=True))
        self._codes, self._confidences = self.tally.final(), self.tally.confidences
        self._zero_shot, self._taught = self.tally.zero_shot, (taught := self.tally.taught)
        self._moved: NDArray[np.bool_] = np.zeros(len(taught), bool)
        self._was: NDArray[np.int32] = self._zero_shot
        if earlier:
            recode = self._codes_for(earlier.tally)
            differs = self._codes != (before := recode[earlier._codes])
            self._moved = differs & ~taught & ~earlier._taught
            self._was = np.where(differs, before, recode[earlier._was])
        self._least_sure_first = self._confidences.argsort(kind="stable")

    def counts(self, answers: Mapping[int, str | None]) -> tuple[dict[str, int], dict[str, int]]:
        """Count the images of each view, and of each label."""
        codes, taught = self._with(answers)
        sizes = self.tally.counts(codes).tolist()
        views = {view: int(self._marks(view, codes, taught).sum()) for view in VIEWS}
        return views, dict(zip(self.tally.labels, sizes, strict=False))

    def rows(self, view: str, label: str | None, answers: Mapping[int, str | None]) -> NDArray[np.intp]:
        codes, taught = self._with(answers)
        marks = self._marks(view, codes, taught)
        if label is not None:
            marks = marks & (codes == self.tally.code_of.get(label, len(self.tally.names)))
        if view == "taught":
            # The others are copies of answered images, and those that a loaded state had answers for.
            others = [row for row in np.flatnonzero(marks).tolist() if row not in answers]
            return np.array([row for row in reversed([*answers]) if marks[row]] + others, np.intp)
        order = self._least_sure_first[marks[self._least_sure_first]]
        # A stranger's confidence says only which class it would have had.
        turns = 2 * taught[order] + (codes[order] == self.tally.background)
        return order.take(np.argsort(turns, kind="stable"))

    def card(self, number: int, row: Row, answers: Mapping[int, str | None]) -> Card:
        tally, code = self.tally, int(self._codes[number])
        if code == FAILED:
            return Card(number, row.path, "failed", None, 0, None, row.error, [])
        label, was = tally.labels[code] if code < tally.background else None, int(self._was[number])
        status = "labelled" if label else "none" if code == tally.background else "unsure"
        if number in answers:
            status, label, was = "taught", answers[number], was if answers[number] == label else code
        elif self._taught[number]:
            status = "taught"
        choices: dict[str, float] = {}
        for k, chance in zip(self._choices[number].tolist(), self._chances[number].tolist(), strict=True):
            if not tally.classes[k].background:
                choices.setdefault(tally.classes[k].label, round(chance, 3))
        differs = was != FAILED and was != (tally.code_of.get(label) if status == "taught" else code)
        confidence = round(float(self._confidences[number]), 3)
        return Card(
            number,
            row.path,
            status,
            label,
            confidence,
            tally.names[was] if differs else None,
            None,
            [*choices.items()],
        )

    def _with(self, answers: Mapping[int, str | None]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        codes, taught, code_of = self._codes.copy(), self._taught.copy(), self.tally.code_of
        known = {row: code_of[label] for row, label in answers.items() if label in code_of}
        codes[[*known]], taught[[*answers]] = [*known.values()], True
        codes[self._codes == FAILED] = FAILED
        return codes, taught & (codes != FAILED)

    def _marks(self, view: str, codes: NDArray[np.int32], taught: NDArray[np.bool_]) -> NDArray[np.bool_]:
        if view not in VIEWS:
            raise SealegsError(f"unknown view {quoted(view)}; choose from {', '.join(VIEWS)}")
        marks: NDArray[np.bool_]
        match view:
            case "all":
                marks = codes != FAILED
            case "moved":
                marks = self._moved
            case "taught":
                marks = taught
            case "changed":
                marks = (codes != self._zero_shot) & (codes < self.tally.background) & ~taught
            case _:
                marks = (
                    codes
                    == {"none": self.tally.background, "unsure": self.tally.unsure, "failed": FAILED}[view]
                )
        return marks

    def _codes_for(self, earlier: Tally) -> NDArray[np.int32]:
        """Map another list's codes to these. If the list is as long, a class was at most renamed."""
        tally = self.tally
        if len(earlier.labels) == len(tally.labels):
            return np.array([*range(len(tally.names)), FAILED], np.int32)
        kept = [tally.code_of.get(label, FAILED) for label in earlier.labels]
        return np.array([*kept, tally.background, tally.unsure, FAILED], np.int32)
