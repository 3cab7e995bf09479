"""How far from zero-shot the images give reason to move.

A correction moves a whole group of images, and is right or wrong for all of them. Such bets pay on average,
so keel bets freely only where the images hold enough groups for an average.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sealegs.methods.keel.graph import Rows, assign
from sealegs.methods.keel.rounds import AMPLE_LEAD

FEW_GROUPS = 2.5
_SHARE_THAT_MAY_ALWAYS_CHANGE = 0.055
_IMAGES_THAT_MAY_ALWAYS_CHANGE = 3
_SHARE_FOR_EACH_FURTHER_GROUP = 0.3
_LEAK_WEIGHT = 1.5
_MOST_LEAK_OF_A_GROUP = 0.22
_PSEUDO_LEAKS = 2.0
_PRECEDENT_FOR_A_LOST_CLASS = 2.3
_FALL_WITH_THE_SHARE_KEPT = 7.2
_LEAST_PRECEDENT = 0.005


def effective_number(sizes: Tensor) -> float:
    """Give the number of classes of one size that would have the same entropy."""
    return float(torch.special.entr(sizes / sizes.sum()).sum().exp())


@dataclass(frozen=True)
class Evidence:
    groups: float
    """This counts the classes found beyond the first, as far as their names or their looks set them apart."""
    complete: bool
    """Whether each class on the list has a group of its own, so that none can be a slice of another."""

    @staticmethod
    def of(rows: Rows, scores: Tensor) -> "Evidence":
        labels, classes = scores.argmax(dim=1), scores.shape[1]

        def by_class(values: Tensor) -> Tensor:
            return values.new_zeros(classes).index_add(0, labels, values)

        shares = labels.bincount(minlength=classes) / len(labels)
        outward = by_class((rows.weights * (labels[rows.neighbours] != labels[:, None])).sum(dim=1))
        # A leak is the share of a class's links that leave it, over the share that would by chance.
        leaks = (
            (outward + _PSEUDO_LEAKS) / (by_class(rows.weights.sum(dim=1)) + _PSEUDO_LEAKS) / (1.001 - shares)
        )
        lead = float(rows.logits.gather(1, labels[:, None]).mean() - rows.logits.mean(dim=0) @ shares)
        clarity = max(min(lead / AMPLE_LEAD, 1), 1 - _LEAK_WEIGHT * float(leaks @ shares), 0)
        return Evidence((effective_number(shares) - 1) * clarity, float(leaks.max()) <= _MOST_LEAK_OF_A_GROUP)

    @property
    def is_thin(self) -> bool:
        return self.groups < FEW_GROUPS and not self.complete

    def step(self, logits: Tensor, scores: Tensor) -> float:
        """Give the share of the way from `logits` to `scores` at which no more labels change than may."""
        share = _SHARE_THAT_MAY_ALWAYS_CHANGE + _SHARE_FOR_EACH_FURTHER_GROUP * max(
            self.groups - FEW_GROUPS, 0
        )
        most = max(int(share * len(logits)), _IMAGES_THAT_MAY_ALWAYS_CHANGE)
        if self.complete or int((scores.argmax(dim=1) != logits.argmax(dim=1)).sum()) <= most:
            return 1
        behind, ahead = -_beside_zero_shots_label(logits, logits), _beside_zero_shots_label(scores, logits)
        steps_that_change = torch.where(ahead > 0, behind / (behind + ahead), 1).amin(dim=1)
        return float(steps_that_change.sort().values[most - 1 : most + 1].mean())


def agreed(logits: Tensor, scores: Tensor, others: Tensor) -> Tensor:
    """Give scores by which a class overtakes zero-shot's label only if it does by both."""
    return torch.minimum(_beside_zero_shots_label(scores, logits), _beside_zero_shots_label(others, logits))


def _beside_zero_shots_label(scores: Tensor, logits: Tensor) -> Tensor:
    return scores - scores.gather(1, logits.argmax(dim=1, keepdim=True))


class Precedents:
    """An image that keel never saw may be of a class that it never saw, and then zero-shot knows better."""

    def __init__(self, logits: Tensor, scores: Tensor) -> None:
        self._logits, self._assignments, zero_shot = logits, assign(scores), assign(logits)
        kept = ((self._assignments * zero_shot).sum(dim=0) + 0.5) / (zero_shot.sum(dim=0) + 1)
        # A class that lost its images in the memory may be missing from it, so taking more needs more.
        self._needed = _PRECEDENT_FOR_A_LOST_CLASS * (-_FALL_WITH_THE_SHARE_KEPT * kept).exp()

    def support(self, rows: Rows, scores: Tensor) -> Tensor:
        """Mark the rows whose neighbours got the same label, against as strong a wish of zero-shot's."""
        before, after = rows.logits.argmax(dim=1, keepdim=True), scores.argmax(dim=1, keepdim=True)
        wish = rows.logits.gather(1, before) - rows.logits.gather(1, after)
        theirs = self._logits[rows.neighbours, before] - self._logits[rows.neighbours, after]
        precedents = rows.links * self._assignments[rows.neighbours, after] * (2 * (theirs - wish)).sigmoid()
        enough = precedents.sum(dim=1) + _LEAST_PRECEDENT > self._needed[before[:, 0]]
        return enough | (before == after)[:, 0]
