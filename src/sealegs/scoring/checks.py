"""The rows of a run that can be checked against true labels: those that were read, and did not teach."""

import os
import warnings
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sealegs.errors import SealegsError
from sealegs.inputs.source import Inputs
from sealegs.inputs.spellings import Spellings
from sealegs.scoring.metrics import chance_of_so_few
from sealegs.scoring.truth import Truth, read_truth
from sealegs.tally import FAILED, Tally

SKEWED = (
    "More of the checked images have taught than chance would give. If those were the mistakes, the rest "
    "look too good: draw a new audit, and give only that as the true labels."
)
_CHANCE = 0.02


class Checks(NamedTuple):
    rows: NDArray[np.int64]
    true: NDArray[np.int64]
    """These are the true labels, as the tally's codes."""
    taught: int
    """So many other rows have a true label, and an answer too."""
    picked: int
    """This is the same number if it is more than chance would give, and otherwise 0."""


def checks_of(tally: Tally, images: Inputs, truth: Truth) -> Checks:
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
                stacklevel=3,
            )
    if strays := [row for row in truth if row not in range(len(tally))]:
        raise SealegsError(
            f"a true label is for row {strays[0]!r}, and rows are numbers from 0 to {len(tally) - 1}"
        )
    spellings = Spellings(tally.classes)
    codes = (tally.code_of[spellings.label_for(label)] for label in truth.values())
    rows, true = np.fromiter(truth, int), np.fromiter(codes, int)
    taught = tally.taught[rows]
    usable = (tally.adapted[rows] != FAILED) & ~taught
    both, counts = int(taught.sum()), (int(tally.taught.sum()), len(rows), len(tally))
    by_chance = 1 - chance_of_so_few(both - 1, *(np.array([each]) for each in counts))[0] if both else 1
    return Checks(rows[usable], true[usable], both, both if by_chance < _CHANCE else 0)
