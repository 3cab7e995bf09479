"""The rule's weights. The more answers a class has, the more they count beside the names and the votes."""

from typing import NamedTuple

from torch import Tensor

from sealegs.methods.keel.taught.scene import Looks
from sealegs.model.onednn import dot_products

_ANSWERS_A_CLASS_FOR_HALF_THE_WAY = 12
_LEAST_LIKENESS = 0.1


class Weights(NamedTuple):
    own: float
    around: float
    named: float
    linear_around: float
    ridge: float
    scores: float
    logits: float
    answers: float
    sharpness: float
    votes: float
    sizes: float
    centres: float
    last_centres: float
    answer_in_a_centre: float
    pseudo_members: float

    @staticmethod
    def at(answers_a_class: float) -> "Weights":
        way = answers_a_class / (answers_a_class + _ANSWERS_A_CLASS_FOR_HALF_THE_WAY)
        return Weights(**{name: few ** (1 - way) * many**way for name, (few, many) in _RANGES.items()})

    def kernel(self, rows: Looks, columns: Looks) -> Tensor:
        around = dot_products(rows.around, columns.around)
        exponents = dot_products(rows.own, columns.own).mul_(self.own).add_(around, alpha=self.around)
        exponents.add_(dot_products(rows.named, columns.named), alpha=self.named)
        alike = exponents.sub_(self.own + self.around + self.named).exp_()
        return alike.add_(around, alpha=self.linear_around).add_(_LEAST_LIKENESS)


_RANGES = {
    "own": (2.0, 0.45),
    "around": (0.25, 0.1),
    "named": (0.8, 0.45),
    "linear_around": (0.6, 0.08),
    "ridge": (0.27, 0.02),
    "scores": (0.28, 0.45),
    "logits": (1.5, 0.6),
    "answers": (12.0, 16.0),
    "sharpness": (0.5, 1.7),
    "votes": (10.0, 5.5),
    "sizes": (1.5, 0.8),
    "centres": (2.4, 1.4),
    "last_centres": (0.28, 3.0),
    "answer_in_a_centre": (7.0, 1.2),
    "pseudo_members": (65.0, 20.0),
}
