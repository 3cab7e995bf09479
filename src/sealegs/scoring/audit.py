"""A random sample to check, and the confidence above which the checks vouch for the labels."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sealegs.errors import SealegsError, check_count, count
from sealegs.inputs.source import Inputs
from sealegs.result import Result
from sealegs.scoring.checks import SKEWED, checks_of
from sealegs.scoring.metrics import chance_of_so_few
from sealegs.scoring.truth import Truth
from sealegs.tally import FAILED, Tally

_RISK = 0.05
_LEVELS = 200
# A search begins where the checks could pass with this many mistakes, and has this share of the risk.
_STARTS = {0: 0.3, 2: 0.3, 6: 0.2, 18: 0.2}
_GROWTH, _MOST_CHECKS_PROPOSED = 1.1, 20_000
# This keeps the sample apart from all else that is drawn from the same seed.
_AUDIT = 0xA0D17


def draw_audit(
    result: Result | Tally, count: int, *, checked: Collection[int] = (), seed: int = 0
) -> list[int]:
    """Draw rows at random to be checked, as `--audit` does. None of them failed or taught.

    Args:
        result: What a classifier returned.
        count: How many rows to draw. There are fewer if the result runs out.
        checked: Rows to pass over, such as what `read_truth` gave for an earlier audit.
        seed: The same seed draws the same rows, until more are taught.

    Raises:
        SealegsError: `count` is not a whole number of 0 or more.

    Example:
        >>> write_questions(result, images, draw_audit(result, 200), "audit.csv", guesses=False)
    """
    check_count(count)
    tally = Tally.of(result)
    # Once an audit's mistakes are taught, the same order would draw just its right labels again.
    taught = tally.taught
    order = np.random.default_rng([_AUDIT, seed, int(taught.sum())]).permutation(len(tally))
    usable = ((tally.adapted != FAILED) & ~taught)[order] & ~np.isin(order, list(checked))
    return [int(row) for row in order[usable][:count]]


@dataclass(frozen=True)
class Threshold:
    """What `find_threshold` returns. Printing it gives the line that the command prints.

    Attributes:
        accuracy: The share of right labels that was asked for.
        confidence: The least confidence to keep. It is infinite if the checks vouch for no label.
        labelled: How many images have a label that is not an answer.
        kept: How many of those reach the confidence.
        checks: How many of those `labelled` have a true label.
        more_checks: If none is kept, about how many more rows to check. It is None if more would not help.
        picked: If more checked images have taught than chance would give, this many count as mistakes.

    Example:
        >>> sure = result.withhold_below(find_threshold(result, images, "audit.csv", 0.95).confidence)
    """

    accuracy: float
    confidence: float
    labelled: int
    kept: int
    checks: int
    more_checks: int | None = None
    picked: int = 0

    def __str__(self) -> str:
        goal, checks = f"{100 * self.accuracy:g}% right", count(self.checks, "check")
        if self.kept:
            return (
                f"Kept {self.kept:,} of {count(self.labelled, 'label')} ({self.kept / self.labelled:.0%}), "
                f"those with a confidence of {self.confidence:.4f} or more. "
                f"By {checks}, they are at least {goal}, with 95% certainty."
            )
        if not self.labelled:
            return "There are no labels to withhold."
        if self.picked:
            return f"Withheld all labels. {SKEWED}"
        if self.more_checks:
            return (
                f"Withheld all labels: with {checks}, too few to show that any are {goal}. It needs "
                f"{self.more_checks:,} more at the least; --audit {2 * self.more_checks} is safer."
            )
        return (
            f"Withheld all labels: by {checks}, not even the surest are {goal}. "
            "Teach it more, as with --ask, or ask for less."
        )


def find_threshold(result: Result | Tally, images: Inputs, truth: Truth, accuracy: float) -> Threshold:
    """Find the confidence above which labels are this accurate, with 95% certainty, as `--min-accuracy` does.

    Args:
        result: What a classifier returned for `images`.
        images: The same list or source again.
        truth: True labels, as `score` takes them. They must be a random sample, such as `draw_audit`'s.
        accuracy: The least share of right labels, such as 0.95.

    Raises:
        SealegsError: `accuracy` is not between 0 and 1, or as `score` does.

    Example:
        >>> threshold = find_threshold(result, images, "audit.csv", 0.95)
        >>> write_table(result.withhold_below(threshold.confidence), "labels.csv")
    """
    check_accuracy(accuracy)
    tally = Tally.of(result)
    rows, true, _, picked = checks_of(tally, images, truth)
    final, confidences, taught = tally.final(), tally.confidences, tally.taught
    is_labelled = (final != FAILED) & (final < tally.background) & ~taught
    if not (labelled := int(is_labelled.sum())):
        return Threshold(accuracy, math.inf, 0, 0, 0)
    # The levels come from all the labels, so the checks play no part in choosing them.
    surest_first = np.sort(confidences[is_labelled])[::-1]
    levels = np.unique(surest_first[np.ceil(np.linspace(0, labelled, _LEVELS + 1)[1:]).astype(int) - 1])[::-1]

    def reaching(some: NDArray[np.float32]) -> NDArray[np.intp]:
        return len(some) - np.searchsorted(np.sort(some), levels)

    checked, wrong = is_labelled[rows], final[rows] != true
    mistakes = reaching(confidences[rows[checked & wrong]]) + picked
    counts = _Counts(reaching(surest_first), reaching(confidences[rows[checked]]) + picked, mistakes)
    checks = int(checked.sum())
    if (level := counts.lowest_level(accuracy)) is not None:
        return Threshold(accuracy, float(levels[level]), labelled, int(counts.labels[level]), checks)
    if picked or (needed := counts.checks_needed(accuracy)) is None:
        return Threshold(accuracy, math.inf, labelled, 0, checks, picked=picked)
    # An audit also draws rows with no label, which say nothing here.
    drawn_from = int(((final != FAILED) & ~taught).sum())
    more = min(math.ceil((needed - checks) * drawn_from / labelled), drawn_from - len(rows))
    return Threshold(accuracy, math.inf, labelled, 0, checks, more)


def check_accuracy(accuracy: float) -> None:
    if not 0 < accuracy < 1:
        raise SealegsError(f"the least accuracy is a number between 0 and 1, such as 0.95, not {accuracy:g}")


@dataclass(frozen=True)
class _Counts:
    """For each level of confidence, from the highest: the labels that reach it, and the checks of those."""

    labels: NDArray[np.intp]
    checks: NDArray[np.intp]
    mistakes: NDArray[np.intp]

    def lowest_level(self, accuracy: float) -> int | None:
        """A level that passes hands its risk on to the next, and one that fails loses it (Wiens 2003).

        So the chance that any level passes wrongly is at most the sum of the risks at the starts.
        """
        expected = np.minimum(self.labels * self.checks[-1] // self.labels[-1], self.labels)
        checks = np.minimum(self.checks, self.labels)
        too_many = np.floor((1 - accuracy) * self.labels + 1e-9).astype(int) + 1
        risks, start = np.zeros(len(self.labels)), len(self.labels) - 1
        for mistakes, share in _STARTS.items():
            could_pass = chance_of_so_few(mistakes, expected, too_many, self.labels) <= _RISK * _STARTS[0]
            start = int(could_pass.argmax()) if could_pass.any() else start
            risks[start] += _RISK * share
        lowest, risk = None, 0.0
        for level, chance in enumerate(chance_of_so_few(self.mistakes, checks, too_many, self.labels)):
            risk += risks[level]
            lowest, risk = (level, risk) if risk and chance <= risk else (lowest, 0)
        return lowest

    def checks_needed(self, accuracy: float) -> int | None:
        """Find how many checks would pass, if mistakes went on at the rates so far."""
        rates, all_labels = self.mistakes / np.maximum(self.checks, 1), int(self.labels[-1])
        total = int(self.checks[-1])
        while total < min(all_labels, _MOST_CHECKS_PROPOSED):
            total = min(max(int(_GROWTH * total), total + 1), all_labels)
            checks = self.labels * total // all_labels
            if (
                _Counts(self.labels, checks, np.rint(rates * checks).astype(int)).lowest_level(accuracy)
                is not None
            ):
                return total
        return None
