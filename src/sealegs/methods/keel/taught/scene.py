"""The remembered images, over which an answer spreads, and the three ways in which images look alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sealegs.batch import Batch
from sealegs.methods.keel.consensus import Consensus
from sealegs.methods.keel.graph import Rows
from sealegs.model.onednn import dot_products

_SPREADING_ROUNDS, _SHARE_FROM_NEIGHBOURS = 4, 0.7
_OWN_SHARE_AROUND = 0.05
_SOFTENING = 0.1
_KINSHIP_SHARPNESS, _IMAGES_FOR_A_DENSITY = 5.0, 1024
# A whitening by fewer images flattens just the directions in which those few differ.
_LEAST_TO_WHITEN = 200


@dataclass(frozen=True)
class Looks:
    """Vectors of at most unit length, whose dot products say how alike two images are."""

    own: Tensor
    around: Tensor
    """This is the look of an image's neighbourhood, which the members of one group share."""
    named: Tensor
    """This is how the class names fit it, beside how they fit the usual image."""


@dataclass(frozen=True)
class Sight:
    """What keel makes of some images without the answers."""

    rows: Rows
    looks: Looks
    scores: Tensor
    margins: Tensor
    """These are the gate's. A negative one marks a stranger."""


class Scene:
    """All that teaching needs of a consensus. It stands while answers come and go."""

    def __init__(
        self,
        consensus: Consensus,
        images: Batch,
        logits_of: Callable[[Batch], Tensor],
        margins_of: Callable[[Batch], Tensor],
    ) -> None:
        self.consensus, self.images, self._logits_of, self.margins_of = (
            consensus,
            images,
            logits_of,
            margins_of,
        )
        rows = consensus.graph.own
        self._spread = directions = normalize(rows.features, dim=1)
        for _ in range(_SPREADING_ROUNDS):
            self._spread = directions.lerp(rows.from_neighbours(self._spread), _SHARE_FROM_NEIGHBOURS)
        self._mean_logits = rows.logits.mean(dim=0)
        self._softening = _SOFTENING * float((rows.logits - self._mean_logits).square().sum(dim=1).mean())
        self._centre = _side_by_side(images).sum(dim=0) / (len(images) + 1)
        self.own = self.sight(images, rows, consensus.own_scores, margins_of(images))

    @cached_property
    def density(self) -> Tensor:
        around = self.own.looks.around
        return kinship(around, around[:: len(around) // _IMAGES_FOR_A_DENSITY + 1]).mean(dim=1)

    def confidences(self, sight: Sight) -> Tensor:
        familiar = torch.ones_like(sight.margins)
        return self.consensus.calibration.probabilities(sight.rows.logits, sight.scores, familiar).amax(dim=1)

    def rows(self, images: Batch) -> Rows:
        return self.consensus.graph.rows(images, self._logits_of(images))

    def see(self, images: Batch, margins: Tensor) -> Sight:
        rows = self.rows(images)
        return self.sight(images, rows, self.consensus.scores(rows), margins)

    def sight(self, images: Batch, rows: Rows, scores: Tensor, margins: Tensor) -> Sight:
        directions, named = normalize(rows.features, dim=1), rows.logits - self._mean_logits
        is_small = len(self.images) < _LEAST_TO_WHITEN
        looks = Looks(
            normalize(_side_by_side(images) - self._centre, dim=1) if is_small else directions,
            normalize(rows.from_neighbours(self._spread).add_(directions, alpha=_OWN_SHARE_AROUND), dim=1),
            named / (named.square().sum(dim=1, keepdim=True) + self._softening + 1e-9).sqrt(),
        )
        return Sight(rows, looks, scores, margins)


def kinship(looks: Tensor, others: Tensor) -> Tensor:
    """Give how near each look lies to each of the others, from 0 to 1."""
    return dot_products(looks, others).sub_(1).mul_(_KINSHIP_SHARPNESS).exp_()


def _side_by_side(images: Batch) -> Tensor:
    """A state file gives the features in another order than the encoder does."""
    return torch.cat([images.tensors[name] for name in sorted(images.tensors)], dim=1)
