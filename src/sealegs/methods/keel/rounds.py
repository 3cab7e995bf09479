"""Rounds in which the images are given classes, and each class is then described by its images."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sealegs.methods.keel.graph import Rows, assign, voices_of
from sealegs.model.onednn import dot_products

_IMAGES_A_CLASS_FOR_HALF_THE_TRUST = 2
_PSEUDO_OTHERS = 5.0
_PSEUDO_MEMBERS = 15.0
_LEAD_OVER_SIZE = 2.0
_SHARE_OF_THE_MEAN_LEAD = 0.8
AMPLE_LEAD = 2.5
_LEAST_SHARE_OF_A_LEAD = 0.05


@dataclass(frozen=True)
class Shape:
    """The terms that describe a class as a whole: its centre, and its size."""

    centre_weight: float
    anchors: Tensor
    """This is how much each image counts in each class's centre, given that it is in the class."""
    size_weight: float
    evenness: float
    expected_sizes: Tensor


@dataclass(frozen=True)
class Recipe:
    rounds: int
    bias_weight: float
    vote_weight: float
    zero_shot_weight: float = 1.0
    shape: Shape | None = None


class _Totals(NamedTuple):
    """Sums over images, from their assignments z. The last three weigh each image by its voice."""

    sizes: Tensor
    own_logits: Tensor
    voices: Tensor
    others: Tensor
    """For each class, this is the sum of 1 - z."""
    others_logits: Tensor


class Labelling:
    """The outcome of the rounds. With a `base`, the rows join its own, whose assignments stand."""

    def __init__(self, rows: Rows, recipe: Recipe, base: "Labelling | None" = None) -> None:
        self._recipe = recipe
        self._mean_logits: Tensor = base._mean_logits if base else rows.logits.mean(dim=0)
        earlier = base._assignments if base else rows.logits[:0]
        self._assignments: Tensor = torch.cat([earlier, torch.empty_like(rows.logits)])
        self.own_scores = rows.logits
        for _ in range(recipe.rounds):
            self._assignments[len(earlier) :] = own = assign(recipe.zero_shot_weight * self.own_scores)
            self._totals: _Totals = _totals(own, rows.logits, base._totals if base else None)
            if recipe.shape:
                self._find_centres(own * recipe.shape.anchors, rows.features, base)
            self.own_scores = self.scores(rows)

    @property
    def sizes(self) -> Tensor:
        return self._totals.sizes

    @property
    def bias(self) -> Tensor:
        """This is each class's mean logit on the images of other classes, as far as it can be trusted."""
        return self._trust * self._totals.others_logits / (self._totals.others + _PSEUDO_OTHERS)

    def scores(self, rows: Rows) -> Tensor:
        """Give the scores in the units of zero-shot's logits."""
        recipe, offsets = self._recipe, -self._recipe.bias_weight * self.bias
        # This works in place. At 1,000 classes, new tensors would take a third of the time.
        scores = rows.from_neighbours(self._assignments).mul_(
            recipe.vote_weight * share_of_votes(len(offsets))
        )
        if shape := recipe.shape:
            scores.add_(dot_products(rows.features, self._centres), alpha=shape.centre_weight)
            offsets -= shape.centre_weight * self._centres.square().sum(dim=1) / 2
            offsets += shape.size_weight * self._trust * self._size_terms(shape)
        return scores.add_(offsets).div_(recipe.zero_shot_weight).add_(rows.logits)

    @property
    def _trust(self) -> Tensor:
        return self._totals.voices / (
            self._totals.voices + _IMAGES_A_CLASS_FOR_HALF_THE_TRUST * len(self.sizes)
        )

    def _find_centres(self, weights: Tensor, features: Tensor, base: "Labelling | None") -> None:
        self._sums: Tensor = dot_products(features.T, weights.T).T + (base._sums if base else 0)
        self._masses: Tensor = weights.sum(dim=0) + (base._masses if base else 0)
        # A class with few images stays near the middle, where it says little.
        shrinking = self.sizes / (self.sizes + _PSEUDO_MEMBERS)
        self._centres = self._sums * (shrinking / (self._masses + 1e-9))[:, None]

    def _size_terms(self, shape: Shape) -> Tensor:
        """A class is drawn to its expected size, and held back if its name hardly sets its images apart."""
        excess = ((self.sizes + 1) / (shape.expected_sizes + 1)).log().clamp(-1, 1)
        leads = (self._totals.own_logits - self.sizes * self._mean_logits) / (self.sizes + 1e-3)
        enough = (_SHARE_OF_THE_MEAN_LEAD * (leads @ self.sizes) / self.sizes.sum()).clamp(1e-3, AMPLE_LEAD)
        shortfall = (leads / enough).clamp(_LEAST_SHARE_OF_A_LEAD, 1).log()
        return _LEAD_OVER_SIZE * shortfall - shape.evenness * excess


def share_of_votes(classes: int) -> float:
    """Votes above a critical weight sustain any majority by themselves, whatever the images show.

    That weight is the mean-field Potts model's. From six classes on, it is above the default of 4.
    """
    critical = 2 * (classes - 1) * math.log(classes - 1) / (classes - 2) if classes > 2 else 2
    return min(1, critical / 4)


def _totals(assignments: Tensor, logits: Tensor, base: _Totals | None) -> _Totals:
    sizes, own_logits = assignments.sum(dim=0), assignments * logits
    voices = voices_of(assignments, sizes + base.sizes if base else sizes)
    others, others_logits = voices.sum() - voices @ assignments, voices @ logits - voices @ own_logits
    own = _Totals(sizes, own_logits.sum(dim=0), voices.sum(), others, others_logits)
    return _Totals(*map(torch.add, own, base)) if base else own
