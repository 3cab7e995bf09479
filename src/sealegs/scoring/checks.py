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
from sealegs.scoring.truth import Truth, read_truth
from sealegs.tally import FAILED, Tally


class Checks(NamedTuple):
    rows: NDArray[np.int64]
    true: NDArray[np.int64]
    """These are the true labels, as the tally's codes."""
    taught: int
    """So many other rows have a true label, and an answer too."""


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
    return Checks(rows[usable], true[usable], int(taught.sum()))
