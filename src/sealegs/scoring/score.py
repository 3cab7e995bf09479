"""How a run did on the images whose true labels are known, beside zero-shot."""

import os
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sealegs.errors import SealegsError, count, quoted
from sealegs.inputs.source import Inputs
from sealegs.result import Result
from sealegs.scoring.metrics import Hits, accuracy, accuracy_interval, gain_interval
from sealegs.scoring.truth import Spellings, Truth, read_truth
from sealegs.tally import FAILED, Tally

_CLASSES_IN_A_TERMINAL = 12
_MOST_NAME_CHARACTERS = 24
_MISSED_CLASSES_NAMED = 5


@dataclass(frozen=True)
class Estimate:
    """A figure in percent, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Score:
    """What `score` returns. Printing it gives the lines that the command prints for `--truth`.

    Attributes:
        images: How many images were scored.
        adapted: The method's accuracy in percent, as a `value` with its 95% interval from `low` to `high`.
        zero_shot: The same for the model alone.
        gain: The same for the first less the second.
        kept: If labels were withheld below a confidence, the number and the accuracy of those that are left.

    Example:
        >>> found = score(result, images, "checked.csv")
        >>> found.adapted.value, found.gain.low
    """

    method: str
    images: int
    zero_shot: Estimate
    adapted: Estimate
    gain: Estimate
    kept: tuple[int, float] | None
    names: Sequence[str]
    confusion: Mapping[tuple[int, int], int]
    """This counts each pair of a true and a given label, as places in `names`."""
    gain_in_classes: Estimate | None = None
    """If strangers were set aside, which zero-shot cannot do, this is the gain on the other images."""

    def __repr__(self) -> str:
        figures = f"{self.method} {self.adapted.value:.1f}%, zero-shot {self.zero_shot.value:.1f}%"
        return f"<Score on {count(self.images, 'image')}: {figures}>"

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def conclusion(self) -> str:
        """Say how many labels are wrong, whether adaptation helped, and which classes are never found."""
        return " ".join(
            filter(None, [self._of_the_accuracy(), self._of_the_gain(), self._of_missed_classes()])
        )

    def _of_the_accuracy(self) -> str:
        right, true_counts = self.adapted.value, self._true_counts()
        if right == 100:
            return "All of these labels are right."
        if (
            len(true_counts) > 1
            and self.adapted.low <= 100 * max(true_counts.values()) / self.images
            and right < 70
        ):
            return f"{100 - right:.0f}% are wrong: not clearly better than giving every image the same class."
        if right < 50:
            return f"Most labels are wrong ({100 - right:.0f}%)."
        return f"About 1 label in {round(100 / (100 - right)):,} is wrong."

    def _of_the_gain(self) -> str:
        gain = self.gain_in_classes or self.gain
        verdict = "helped" if gain.low > 0 else "hurt" if gain.high < 0 else "made no clear difference"
        if self.gain_in_classes:
            return f"On the images that show a class, adaptation {verdict} ({gain.value:+.1f})."
        return f"Adaptation {verdict}."

    def _of_missed_classes(self) -> str:
        missed = [
            (code, n) for code, n in self._true_counts().most_common() if not self.confusion.get((code, code))
        ]
        named = [
            f"{quoted(self.names[code])} (0 of {images:,})" for code, images in missed[:_MISSED_CLASSES_NAMED]
        ]
        more = f" and {len(missed) - len(named):,} more" if len(missed) > len(named) else ""
        return f"Never found: {', '.join(named)}{more}." if missed else ""

    def _true_counts(self) -> Counter[int]:
        counts = Counter[int]()
        for (true, _), images in self.confusion.items():
            counts[true] += images
        return counts

    def table(self) -> list[tuple[str, str, str]]:
        rows = [
            (name, f"{each.value:.1f}%", f"{each.low:.1f} to {each.high:.1f}")
            for name, each in (("zero-shot", self.zero_shot), (self.method, self.adapted))
        ]
        return [*rows, ("gain", f"{self.gain.value:+.1f}", f"{self.gain.low:+.1f} to {self.gain.high:+.1f}")]

    def kept_line(self) -> str:
        if not self.kept:
            return ""
        return f"Of the {count(self.kept[0], 'label')} that are sure enough, {self.kept[1]:.1f}% are right."

    def matrix(self, most: int) -> tuple[list[str], list[list[int]], str]:
        """Give names, rows of counts and a caption. Of many classes, the most confused are kept."""
        pairs = sorted(self.confusion, key=lambda pair: (pair[0] == pair[1], -self.confusion[pair]))
        codes = [*dict.fromkeys(code for pair in pairs for code in pair)]
        shown = sorted(codes[:most])
        rows = [[self.confusion.get((true, given), 0) for given in shown] for true in shown]
        part = f", for the {most} most confused of {len(codes):,} classes" if len(codes) > most else ""
        return [self.names[code] for code in shown], rows, f"True labels down, given labels across{part}"

    def lines(self) -> Iterator[str]:
        yield f"Accuracy on {count(self.images, 'image')} with true labels, and its 95% interval:"
        width = max(len(name) for name, _, _ in self.table())
        yield from (f"  {name:<{width}}  {value:>6}  ({interval})" for name, value, interval in self.table())
        yield f"{self.conclusion()} {self.kept_line()}".strip()
        names, rows, caption = self.matrix(_CLASSES_IN_A_TERMINAL)
        heads = [f"{n:>2} {name[:_MOST_NAME_CHARACTERS]}" for n, name in enumerate(names, start=1)]
        left, cell = max(map(len, heads)), max(2, len(str(max(map(max, rows))))) + 2
        yield f"{caption}:"
        for head, row in [("", range(1, len(names) + 1)), *zip(heads, rows, strict=True)]:
            yield f"  {head:<{left}}" + "".join(f"{number or '.':>{cell}}" for number in row)


def score(result: Result | Tally, images: Inputs, truth: Truth) -> Score:
    """Score a result against true labels for some of its images, as `--truth` does.

    Labels are scored before any is withheld for its confidence. Images that failed are left out.

    Args:
        result: What a classifier returned for `images`.
        images: The same list or source again, in which a file's true labels are looked up.
        truth: A CSV with `path` and `label` columns, or a folder of class folders. Or else a label for
            every row, or a dict from row numbers to labels. None is "none of these".

    Raises:
        SealegsError: `images` are not the result's, a label is not a class, or no image with a true label
            could be read.

    Example:
        >>> print(score(result, Folder("photos"), "checked.csv"))
    """
    tally = Tally.of(result)
    if isinstance(truth, str | os.PathLike):
        deque(tally.items_of(source := tally.source_of(images)), maxlen=0)
        truth = read_truth(truth, source, tally.classes)
    elif not isinstance(truth, Mapping):
        if len(truth) != len(tally):
            raise SealegsError(
                f"the result has {len(tally):,} rows, and there are {len(truth):,} true labels"
            )
        truth = dict(enumerate(truth))
        if None in truth.values() and not (tally.strangers or any(spec.background for spec in tally.classes)):
            warnings.warn(
                'None is scored as "none of these"; to leave rows out, give a dict of row numbers',
                stacklevel=2,
            )
    if strays := [row for row in truth if row not in range(len(tally))]:
        raise SealegsError(
            f"a true label is for row {strays[0]!r}, and rows are numbers from 0 to {len(tally) - 1}"
        )
    spellings, adapted = Spellings(tally.classes), tally.adapted
    codes = (tally.code_of[None if label is None else spellings.label_for(label)] for label in truth.values())
    rows, true = np.fromiter(truth, int), np.fromiter(codes, int)
    if not (read := adapted[rows] != FAILED).any():
        raise NothingToScoreError("no image with a true label could be read")
    rows, true = rows[read], true[read]
    hits, baseline = adapted[rows] == true, tally.zero_shot[rows] == true
    sure = hits[tally.final()[rows] < tally.background]
    shown = true != tally.background
    return Score(
        method=tally.method,
        images=len(rows),
        zero_shot=_estimate(baseline),
        adapted=_estimate(hits),
        gain=_gain(hits, baseline),
        gain_in_classes=_gain(hits[shown], baseline[shown])
        if tally.strangers and 0 < shown.sum() < len(rows)
        else None,
        kept=(len(sure), accuracy(sure)) if tally.min_confidence and len(sure) else None,
        names=tally.names,
        confusion=Counter(zip(true.tolist(), adapted[rows].tolist(), strict=True)),
    )


class NothingToScoreError(SealegsError):
    """Every image that has a true label failed. The run's other outputs are still good."""


def _gain(hits: Hits, baseline: Hits) -> Estimate:
    return Estimate(accuracy(hits) - accuracy(baseline), *gain_interval([(hits, baseline)]))


def _estimate(hits: Hits) -> Estimate:
    return Estimate(accuracy(hits), *accuracy_interval(hits))
