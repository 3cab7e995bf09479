"""Which images look alike: their whitened features, and the links between near neighbours."""

from dataclasses import dataclass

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
_MOST_VOICES_A_CLASS = 50.0
_NEGLIGIBLE = 1e-12
_ROWS_AT_A_TIME = 512


def assign(scores: Tensor) -> Tensor:
    """Give each image's share in each class."""
    # Products of tiny numbers are denormal, and a CPU takes many times as long over those.
    return scores.softmax(dim=1).hardshrink(_NEGLIGIBLE)


def voices_of(assignments: Tensor, counts: Tensor) -> Tensor:
    """Weigh each image so that a flood of one class, as from a still camera, cannot drown the rest."""
    return assignments @ (_MOST_VOICES_A_CLASS / (counts + _MOST_VOICES_A_CLASS))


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


@dataclass(frozen=True)
class Rows:
    """Images to be scored, and their links to the images of a graph."""

    logits: Tensor
    """These are zero-shot's, less each row's mean."""
    features: Tensor
    neighbours: Tensor
    links: Tensor
    weights: Tensor
    """These are the links as shares. They add up to less than 1, and to 0 for an image unlike all others."""
    in_graph: Tensor
    """This marks the images that are the graph's own, or their twins."""

    def from_neighbours(self, values: Tensor) -> Tensor:
        """Give each row the weighted sum of its neighbours' values. `values` has a row for each of those."""
        return embedding_bag(self.neighbours, values, mode="sum", per_sample_weights=self.weights)


class Graph:
    """With a `base`, the images join its own, whose whitening and links stand. That costs far less."""

    def __init__(self, images: Batch, logits: Tensor, base: "Graph | None" = None) -> None:
        self._whitenings: dict[str, Whitening] = base._whitenings if base else _whitenings(images, logits)

        def joined(name: str, own: Tensor) -> Tensor:
            return torch.cat([getattr(base, name), own]) if base else own

        features, first = self._features(images), len(base._embeddings) if base else 0
        self._embeddings: Tensor = joined("_embeddings", images.embeddings)
        self._directions: Tensor = joined("_directions", normalize(features, dim=1))
        selves = torch.arange(first, first + len(images), device=features.device)
        cosines, neighbours, in_graph = self._nearest(features, selves=selves)
        self._radii: Tensor = joined("_radii", cosines[:, -1])
        self.own = self._rows(logits, features, cosines, neighbours, in_graph)
        """These are the rows of `images`, without those of the base."""

    def rows(self, images: Batch, logits: Tensor) -> Rows:
        """An image of its own is no neighbour to itself, and so gets the row that it has in `own`."""
        features = self._features(images)
        return self._rows(logits, features, *self._nearest(features, embeddings=images.embeddings))

    def likeness(self, frames: Batch) -> Tensor:
        """The cosine of each pair of frames, in standard deviations of that of two images at random."""
        sample = self._directions[:: len(self._directions) // _ROWS_AT_A_TIME + 1]
        pairs = (sample @ sample.T)[~torch.eye(len(sample), dtype=torch.bool, device=sample.device)]
        directions = normalize(self._features(frames), dim=1)
        cosines = directions @ directions.T
        if len(sample) < 3:
            return torch.zeros_like(cosines)
        return (cosines - pairs.mean()) / pairs.std().clamp(min=1e-3)

    def _features(self, images: Batch) -> Tensor:
        return torch.cat([whiten(images.tensors[name]) for name, whiten in self._whitenings.items()], dim=1)

    def _nearest(
        self, features: Tensor, *, selves: Tensor | None = None, embeddings: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Find each row's nearest images, but for itself or its twins. The cosines are floored at 0."""
        found, in_graph = [], torch.ones(len(features), dtype=torch.bool, device=features.device)
        for start in range(0, len(features), _ROWS_AT_A_TIME):
            rows = slice(start, start + _ROWS_AT_A_TIME)
            cosines = dot_products(normalize(features[rows], dim=1), self._directions)
            if selves is not None:
                cosines.scatter_(1, selves[rows, None], 0)
            if embeddings is not None:
                cosines.masked_fill_(same := twins(embeddings[rows], self._embeddings), 0)
                in_graph[rows] = same.any(dim=1)
            found.append(cosines.topk(min(_NEIGHBOURS, len(self._directions)), dim=1))
        cosines, places = (torch.cat(parts) for parts in zip(*found, strict=True))
        return cosines.clamp(min=0), places, in_graph

    def _rows(
        self, logits: Tensor, features: Tensor, cosines: Tensor, neighbours: Tensor, in_graph: Tensor
    ) -> Rows:
        # A link is as strong as each lies within the other's neighbourhood, so an odd image has none.
        links = (cosines - torch.maximum(self._radii[neighbours], cosines[:, -1:])).clamp(min=0)
        weights = links / (links.sum(dim=1, keepdim=True) + _LINK_TO_NOTHING)
        return Rows(logits - logits.mean(dim=1, keepdim=True), features, neighbours, links, weights, in_graph)


def _whitenings(images: Batch, logits: Tensor) -> dict[str, Whitening]:
    assignments = assign(logits)
    voices = voices_of(assignments, assignments.sum(dim=0))
    return {name: Whitening(rows, voices) for name, rows in images.tensors.items()}
