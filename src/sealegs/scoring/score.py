"""How a run did on the images whose true labels are known, beside zero-shot."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sealegs.errors import SealegsError, count, quoted
from sealegs.inputs.source import Inputs
from sealegs.result import Result
from sealegs.scoring.checks import SKEWED, checks_of
from sealegs.scoring.metrics import Hits, accuracy, accuracy_interval, gain_interval
from sealegs.scoring.truth import Truth
from sealegs.tally import Tally

_CLASSES_IN_A_TERMINAL, _CLASS_SCORES_IN_A_TERMINAL = 12, 50
_MOST_NAME_CHARACTERS = 24
_MISSED_CLASSES_NAMED = 5


@dataclass(frozen=True)
class Estimate:
    """A figure in percent, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ClassScore:
    """Of the `given` labels of a class, and of its `true` images, so many are `right`."""

    right: int
    given: int
    true: int

    @property
    def precision(self) -> float | None:
        return 100 * self.right / self.given if self.given else None

    @property
    def recall(self) -> float | None:
        return 100 * self.right / self.true if self.true else None

    def cells(self) -> list[str]:
        shares = ((self.precision, self.given), (self.recall, self.true))
        return ["-" if share is None else f"{share:.1f}% of {whole:,}" for share, whole in shares]


@dataclass(frozen=True, repr=False)
class Score:
    """What `score` returns. Printing it gives the lines that the command prints for `--truth`.

    Attributes:
        images: How many images were scored.
        adapted: The method's accuracy in percent, as a `value` with its 95% interval from `low` to `high`.
        zero_shot: The same for the model alone.
        gain: The same for the first less the second.
        kept: If labels were withheld below a confidence, the number and the accuracy of those that are left.
        taught: How many more images have a true label, and were left out because they taught.
        classes: For each label that is true or given, its `precision` and `recall` in percent.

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
    taught: int
    is_skewed: bool
    names: Sequence[str]
    confusion: Mapping[tuple[int, int], int]
    """This counts each pair of a true and a given label, as places in `names`."""
    mistakes: Mapping[tuple[int, int], list[int]]
    """This has the rows of each such pair that differs."""
    gain_in_classes: Estimate | None = None
    """If strangers were set aside, which zero-shot cannot do, this is the gain on the other images."""

    def __repr__(self) -> str:
        figures = f"{self.method} {self.adapted.value:.1f}%, zero-shot {self.zero_shot.value:.1f}%"
        return f"<Score on {count(self.images, 'image')}: {figures}>"

    def __str__(self) -> str:
        return "\n".join(self.lines())

    @property
    def classes(self) -> dict[str, ClassScore]:
        true, given = self._true_counts(), Counter[int]()
        for (_, code), images in self.confusion.items():
            given[code] += images
        return {
            self.names[code]: ClassScore(self.confusion.get((code, code), 0), given[code], true[code])
            for code in sorted(true | given)
        }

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

    def taught_line(self) -> str:
        line = f"Left out {count(self.taught, 'image')} that taught." if self.taught else ""
        return f"{line} {SKEWED}" if self.is_skewed else line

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
        yield " ".join(filter(None, [self.conclusion(), self.kept_line(), self.taught_line()]))
        yield from self._class_lines()
        names, rows, caption = self.matrix(_CLASSES_IN_A_TERMINAL)
        heads = [f"{n:>2} {name[:_MOST_NAME_CHARACTERS]}" for n, name in enumerate(names, start=1)]
        left, cell = max(map(len, heads)), max(2, len(str(max(map(max, rows))))) + 2
        yield f"{caption}:"
        for head, row in [("", range(1, len(names) + 1)), *zip(heads, rows, strict=True)]:
            yield f"  {head:<{left}}" + "".join(f"{number or '.':>{cell}}" for number in row)

    def _class_lines(self) -> Iterator[str]:
        classes = self.classes
        by_mistakes = sorted(
            classes.items(), key=lambda pair: 2 * pair[1].right - pair[1].given - pair[1].true
        )
        shown = dict(by_mistakes[:_CLASS_SCORES_IN_A_TERMINAL]).keys()
        rows = [
            [name[:_MOST_NAME_CHARACTERS], *each.cells()] for name, each in classes.items() if name in shown
        ]
        rows.insert(0, ["", "precision", "recall"])
        part = f"the {len(shown)} with most mistakes, and --report has all {len(classes):,}"
        yield "For each class:" if len(shown) == len(classes) else f"For each class ({part}):"
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, precision, recall in rows:
            yield f"  {name:<{widths[0]}}  {precision:>{widths[1]}}  {recall:>{widths[2]}}"


def score(result: Result | Tally, images: Inputs, truth: Truth) -> Score:
    """Score a result against true labels for some of its images, as `--truth` does.

    Labels are scored before any is withheld for its confidence. Images that failed or taught are left out.

    Args:
        result: What a classifier returned for `images`.
        images: The same list or source again, in which a file's true labels are looked up.
        truth: A CSV with `path` and `label` columns, or a folder of class folders. Or else a label for
            every row, or a dict from row numbers to labels. None is "none of these".

    Raises:
        SealegsError: `images` are not the result's, a label is not a class, or every image with a true
            label failed or taught.

    Example:
        >>> print(score(result, Folder("photos"), "checked.csv"))
    """
    tally = Tally.of(result)
    (rows, true, taught, picked), adapted = checks_of(tally, images, truth), tally.adapted
    if not len(rows):
        raise NothingToScoreError(
            "every image with a true label has taught, and so is not scored; check others, as --audit draws"
            if taught
            else "no image with a true label could be read"
        )
    hits, baseline = adapted[rows] == true, tally.zero_shot[rows] == true
    sure = hits[tally.final()[rows] < tally.background]
    shown = true != tally.background
    mistakes: dict[tuple[int, int], list[int]] = {}
    for row, code in zip(rows[~hits].tolist(), true[~hits].tolist(), strict=True):
        mistakes.setdefault((code, int(adapted[row])), []).append(row)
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
        taught=taught,
        is_skewed=bool(picked),
        names=tally.names,
        mistakes=mistakes,
        confusion=Counter(zip(true.tolist(), adapted[rows].tolist(), strict=True)),
    )


class NothingToScoreError(SealegsError):
    """Every image that has a true label failed or taught. The run's other outputs are still good."""


def _gain(hits: Hits, baseline: Hits) -> Estimate:
    return Estimate(accuracy(hits) - accuracy(baseline), *gain_interval([(hits, baseline)]))


def _estimate(hits: Hits) -> Estimate:
    return Estimate(accuracy(hits), *accuracy_interval(hits))
