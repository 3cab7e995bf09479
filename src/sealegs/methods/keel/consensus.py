"""What a set of unlabelled images says about each class, worked out afresh from their zero-shot logits."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from sealegs.batch import Batch
from sealegs.methods.keel.memory import twins
from sealegs.model.onednn import dot_products

_RIDGE_IN_MEAN_EIGENVALUES = 3.0
# One image, or images that are nearly alike, have no spread to scale by.
_LEAST_RIDGE = 1e-6
_NEIGHBOURS = 30
_LINK_TO_NOTHING = 0.1
_PSEUDO_COUNT = 5.0
_MOST_VOICES_A_CLASS = 50.0
_IMAGES_A_CLASS_FOR_HALF_THE_BIAS = 3
_NEGLIGIBLE = 1e-12
_ROWS_AT_A_TIME = 512
_HIGHEST_TEMPERATURE = 8.0
_HALVINGS = 12
# Matching it in full would claim that nothing was gained.
_SHARE_OF_THE_WAY = 0.75
_ROWS_FOR_A_TEMPERATURE = 512


class Whitening:
    """Coordinates in which what all the images share, and their few largest differences, count for less."""

    def __init__(self, points: Tensor, weights: Tensor) -> None:
        d, shares = points.shape[1], weights / weights.sum()
        self._centre = shares @ points
        deviations = points - self._centre
        # Not every device has the decomposition. The ridge keeps it well within float32.
        covariance = (deviations.T * shares @ deviations).cpu()
        ridge = max(_RIDGE_IN_MEAN_EIGENVALUES * float(covariance.trace()) / d, _LEAST_RIDGE)
        identity = torch.eye(d)
        root = torch.linalg.cholesky(covariance + ridge * identity)
        matrix = torch.linalg.solve_triangular(root, identity, upper=False).T
        self._matrix = matrix.to(points.device)
        self._usual_length = float((covariance @ matrix * matrix).sum().clamp(min=0).sqrt())

    def __call__(self, points: Tensor) -> Tensor:
        """A result is cut to the usual length, so that a strange image brings bounded evidence."""
        whitened: Tensor = (points - self._centre) @ self._matrix
        return whitened.renorm(2, 0, self._usual_length)


class Settings(Protocol):
    @property
    def bias_weight(self) -> float: ...
    @property
    def gaussian_weight(self) -> float: ...
    @property
    def neighbour_weight(self) -> float: ...
    @property
    def rounds(self) -> int: ...


class _Totals(NamedTuple):
    """Sums over images, from their assignments z. The last three weigh each image by its voice."""

    counts: Tensor
    features: Tensor
    voices: Tensor
    others: Tensor
    """For each class, this is the sum of 1 - z."""
    others_logits: Tensor


def _totals(assignments: Tensor, features: Tensor, logits: Tensor, base: _Totals | None) -> _Totals:
    counts, others = assignments.sum(dim=0), 1 - assignments
    voices = _voices(assignments, counts + base.counts if base else counts)
    sums = dot_products(features.T, assignments.T).T
    own = _Totals(counts, sums, voices.sum(), voices @ others, voices @ (others * logits))
    return _Totals(*map(torch.add, own, base)) if base else own


def _voices(assignments: Tensor, counts: Tensor) -> Tensor:
    """Each image's weight, such that a flood of one class, as from a still camera, cannot drown the rest."""
    return assignments @ (_MOST_VOICES_A_CLASS / (counts + _MOST_VOICES_A_CLASS))


def _share_of_votes(classes: int) -> float:
    """Votes above a critical weight sustain any majority by themselves, whatever the images show.

    That weight is the mean-field Potts model's. From six classes on, it is above the default of 4.
    """
    critical = 2 * (classes - 1) * math.log(classes - 1) / (classes - 2) if classes > 2 else 2
    return min(1, critical / 4)


def _whitenings(images: Batch, logits: Tensor) -> dict[str, Whitening]:
    assignments = _assign(logits)
    voices = _voices(assignments, assignments.sum(dim=0))
    return {name: Whitening(rows, voices) for name, rows in images.tensors.items()}


def _assign(scores: Tensor) -> Tensor:
    # Products of tiny numbers are denormal, and a CPU takes many times as long over those.
    return scores.softmax(dim=1).hardshrink(_NEGLIGIBLE)


@dataclass(frozen=True)
class _Rows:
    """Images to be scored, and their links to the consensus's own."""

    logits: Tensor
    features: Tensor
    neighbours: Tensor
    weights: Tensor


class Consensus:
    """With a `base`, the images join its own, whose whitening and assignments stand. That costs far less."""

    def __init__(
        self, images: Batch, logits: Tensor, settings: Settings, base: "Consensus | None" = None
    ) -> None:
        self._settings = settings
        self._whitenings: dict[str, Whitening] = base._whitenings if base else _whitenings(images, logits)

        def joined(name: str, own: Tensor) -> Tensor:
            return torch.cat([getattr(base, name), own]) if base else own

        features, first = self._features(images), len(base._embeddings) if base else 0
        self._embeddings: Tensor = joined("_embeddings", images.embeddings)
        self._directions: Tensor = joined("_directions", normalize(features, dim=1))
        selves = torch.arange(first, first + len(images), device=features.device)
        cosines, neighbours = self._nearest(features, selves=selves)
        self._radii: Tensor = joined("_radii", cosines[:, -1])
        rows = self._rows(logits, features, cosines, neighbours)

        self._assignments: Tensor = joined("_assignments", torch.empty_like(logits))
        self.own_scores, base_totals = rows.logits, base._totals if base else None
        for _ in range(settings.rounds):
            self._assignments[first:] = assignments = _assign(self.own_scores)
            self._totals: _Totals = _totals(assignments, features, rows.logits, base_totals)
            self.own_scores = self._score(rows)

    def scores(self, images: Batch, logits: Tensor) -> Tensor:
        """An image of its own is no neighbour to itself, and gets the score of its last round."""
        features = self._features(images)
        rows = self._rows(logits, features, *self._nearest(features, embeddings=images.embeddings))
        return self._score(rows)

    def likeness(self, frames: Batch) -> Tensor:
        """The cosine of each pair of frames, in standard deviations of that of two images at random."""
        sample = self._directions[:: len(self._directions) // _ROWS_AT_A_TIME + 1]
        pairs = (sample @ sample.T)[~torch.eye(len(sample), dtype=torch.bool, device=sample.device)]
        directions = normalize(self._features(frames), dim=1)
        cosines = directions @ directions.T
        if len(sample) < 3:
            return torch.zeros_like(cosines)
        return (cosines - pairs.mean()) / pairs.std().clamp(min=1e-3)

    def _score(self, rows: _Rows) -> Tensor:
        totals, settings = self._totals, self._settings
        trust = totals.voices / (totals.voices + _IMAGES_A_CLASS_FOR_HALF_THE_BIAS * len(totals.counts))
        bias = trust * totals.others_logits / (totals.others + _PSEUDO_COUNT)
        means = totals.features / (totals.counts + _PSEUDO_COUNT)[:, None]
        likelihood = dot_products(rows.features, means).sub_(means.square().sum(dim=1) / 2)
        votes = embedding_bag(rows.neighbours, self._assignments, mode="sum", per_sample_weights=rows.weights)
        neighbour_weight = settings.neighbour_weight * _share_of_votes(len(totals.counts))
        # This works in place. At 1,000 classes, new tensors would take a third of the time.
        scores = likelihood.mul_(settings.gaussian_weight).add_(votes, alpha=neighbour_weight)
        return scores.add_(rows.logits).sub_(bias, alpha=settings.bias_weight)

    def _features(self, images: Batch) -> Tensor:
        return torch.cat([whiten(images.tensors[name]) for name, whiten in self._whitenings.items()], dim=1)

    def _nearest(
        self, features: Tensor, *, selves: Tensor | None = None, embeddings: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The cosines, floored at 0, and places of each row's nearest images, but for itself or its twins."""
        found = []
        for start in range(0, len(features), _ROWS_AT_A_TIME):
            rows = slice(start, start + _ROWS_AT_A_TIME)
            cosines = dot_products(normalize(features[rows], dim=1), self._directions)
            if selves is not None:
                cosines.scatter_(1, selves[rows, None], 0)
            if embeddings is not None:
                cosines.masked_fill_(twins(embeddings[rows], self._embeddings), 0)
            found.append(cosines.topk(min(_NEIGHBOURS, len(self._directions)), dim=1))
        return torch.cat([f.values for f in found]).clamp(min=0), torch.cat([f.indices for f in found])

    def _rows(self, logits: Tensor, features: Tensor, cosines: Tensor, neighbours: Tensor) -> _Rows:
        # A link is as strong as each lies within the other's neighbourhood, so a stranger has none.
        links = (cosines - torch.maximum(self._radii[neighbours], cosines[:, -1:])).clamp(min=0)
        weights = links / (links.sum(dim=1, keepdim=True) + _LINK_TO_NOTHING)
        return _Rows(logits - logits.mean(dim=1, keepdim=True), features, neighbours, weights)


def calibrating_temperature(scores: Tensor, baseline: Tensor) -> float:
    """Go most of the way to the temperature at which the scores are as sure, on average, as the baseline."""
    sample = slice(None, None, len(scores) // _ROWS_FOR_A_TEMPERATURE + 1)
    target, scores = _mean_confidence(baseline[sample]), scores[sample]
    low, high = 1.0, _HIGHEST_TEMPERATURE
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if _mean_confidence(scores / middle) > target else (low, middle)
    return float(low**_SHARE_OF_THE_WAY)


def _mean_confidence(scores: Tensor) -> float:
    return float(scores.softmax(dim=1).amax(dim=1).mean())
