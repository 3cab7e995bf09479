"""Which images look alike: their whitened features, and the links between near neighbours."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from sealegs.batch import Batch
from sealegs.methods.keel.memory import TWIN_COSINE, twins
from sealegs.methods.keel.whitening import Whitening
from sealegs.model.onednn import dot_products

_NEIGHBOURS = 30
# An image's twins are among its very nearest, so only those need be compared with it again.
_MOST_TWINS = 4
_LINK_TO_NOTHING = 0.1
_MOST_VOICES_A_CLASS = 50.0
_NEGLIGIBLE = 1e-12
_ROWS_AT_A_TIME, _BLOCKS_KEPT = 512, 8


def assign(scores: Tensor) -> Tensor:
    """Give each image's share in each class."""
    # Products of tiny numbers are denormal, and a CPU takes many times as long over those.
    return scores.softmax(dim=1).hardshrink(_NEGLIGIBLE)


def voices_of(assignments: Tensor, counts: Tensor) -> Tensor:
    """Weigh each image so that a flood of one class, as from a still camera, cannot drown the rest."""
    return assignments @ (_MOST_VOICES_A_CLASS / (counts + _MOST_VOICES_A_CLASS))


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


class Nearest(NamedTuple):
    """Some images' nearest images in a graph, but for their twins. The cosines are floored at 0."""

    features: Tensor
    cosines: Tensor
    places: Tensor
    has_twin: Tensor

    def at(self, rows: slice | Tensor) -> "Nearest":
        return Nearest._make(part[rows] for part in self)

    @staticmethod
    def join(parts: Iterable["Nearest"]) -> "Nearest":
        return Nearest._make(map(torch.cat, zip(*parts, strict=True)))


class Graph:
    def __init__(self, images: Batch, logits: Tensor) -> None:
        self._whitenings, self._embeddings = _whitenings(images, logits), images.embeddings
        features = self._features(images)
        self._directions = normalize(features, dim=1)
        nearest = Nearest.join(self._among_its_own(features))
        self.radii = nearest.cosines[:, -1]
        self.own = linked(logits, nearest, self.radii)

    def rows(self, images: Batch, logits: Tensor) -> Rows:
        """An image of its own is no neighbour to itself, and so gets the row that it has in `own`."""
        return linked(logits, self.nearest(images), self.radii)

    def nearest(self, images: Batch) -> Nearest:
        starts = range(0, len(images), _ROWS_AT_A_TIME)
        return Nearest.join(self._nearest(images[start : start + _ROWS_AT_A_TIME]) for start in starts)

    def likeness(self, features: Tensor) -> Tensor:
        """The cosine of each pair of frames, in standard deviations of that of two images at random."""
        directions = normalize(features, dim=1)
        cosines = directions @ directions.T
        if len(self._directions) < 3:
            return torch.zeros_like(cosines)
        return (cosines - self._by_chance[0]) / self._by_chance[1]

    @cached_property
    def _by_chance(self) -> tuple[Tensor, Tensor]:
        sample = self._directions[:: len(self._directions) // _ROWS_AT_A_TIME + 1]
        pairs = (sample @ sample.T)[~torch.eye(len(sample), dtype=torch.bool, device=sample.device)]
        return pairs.mean(), pairs.std().clamp(min=1e-3)

    def _features(self, images: Batch) -> Tensor:
        return torch.cat([whiten(images.tensors[name]) for name, whiten in self._whitenings.items()], dim=1)

    def _among_its_own(self, features: Tensor) -> Iterator[Nearest]:
        """The cosines are symmetric, so each block is kept for its mirror image if that comes soon."""
        blocks, kept = self._directions.split(_ROWS_AT_A_TIME), dict[tuple[int, int], Tensor]()
        for i, (rows, own) in enumerate(zip(blocks, features.split(_ROWS_AT_A_TIME), strict=True)):
            parts = [
                kept.pop((j, i)).T if (j, i) in kept else dot_products(rows, others)
                for j, others in enumerate(blocks)
            ]
            kept.update({(i, j): parts[j] for j in range(i + 1, min(i + _BLOCKS_KEPT, len(blocks)))})
            parts[i].fill_diagonal_(0)
            yield _closest(own, torch.cat(parts, dim=1), torch.ones_like(rows[:, 0], dtype=torch.bool))

    def _nearest(self, images: Batch) -> Nearest:
        features = self._features(images)
        cosines = dot_products(normalize(features, dim=1), self._directions)
        cosines, places = cosines.topk(min(_NEIGHBOURS + _MOST_TWINS, len(self._directions)), dim=1)
        same = (self._embeddings[places[:, :_MOST_TWINS]] * images.embeddings[:, None]).sum(
            dim=2
        ) >= TWIN_COSINE
        cosines[:, :_MOST_TWINS].masked_fill_(same, 0)
        return _closest(features, cosines, same.any(dim=1), places)


class Extension:
    """A few images that join a graph, whose whitening and links stand. That costs far less than a new one."""

    def __init__(self, base: Graph, embeddings: Tensor, logits: Tensor, in_base: Nearest) -> None:
        self._base, self._embeddings = base, embeddings
        self._directions = normalize(in_base.features, dim=1)
        nearest = self._nearest(embeddings, in_base)
        self._radii = torch.cat([base.radii, nearest.cosines[:, -1]])
        self.own = linked(logits, nearest, self._radii)
        """These are the rows of the images that joined."""

    def rows(self, embeddings: Tensor, logits: Tensor, in_base: Nearest) -> Rows:
        return linked(logits, self._nearest(embeddings, in_base), self._radii)

    def _nearest(self, embeddings: Tensor, in_base: Nearest) -> Nearest:
        same, first = twins(embeddings, self._embeddings), len(self._base.radii)
        cosines = dot_products(normalize(in_base.features, dim=1), self._directions).masked_fill_(same, 0)
        places = torch.arange(first, first + len(self._embeddings), device=cosines.device).expand_as(cosines)
        return _closest(
            in_base.features,
            torch.cat([in_base.cosines, cosines], dim=1),
            in_base.has_twin | same.any(dim=1),
            torch.cat([in_base.places, places], dim=1),
        )


def linked(logits: Tensor, nearest: Nearest, radii: Tensor) -> Rows:
    """A link is as strong as each image lies within the other's neighbourhood, so an odd image has none."""
    features, cosines, places, has_twin = nearest
    links = (cosines - torch.maximum(radii[places], cosines[:, -1:])).clamp(min=0)
    weights = links / (links.sum(dim=1, keepdim=True) + _LINK_TO_NOTHING)
    return Rows(logits - logits.mean(dim=1, keepdim=True), features, places, links, weights, has_twin)


def _closest(features: Tensor, cosines: Tensor, has_twin: Tensor, places: Tensor | None = None) -> Nearest:
    """`places` has the image behind each cosine, if those are not all the graph's images in order."""
    cosines, columns = cosines.topk(min(_NEIGHBOURS, cosines.shape[1]), dim=1)
    places = columns if places is None else places.gather(1, columns)
    return Nearest(features, cosines.clamp(min=0), places, has_twin)


def _whitenings(images: Batch, logits: Tensor) -> dict[str, Whitening]:
    assignments = assign(logits)
    voices = voices_of(assignments, assignments.sum(dim=0))
    return {name: Whitening(rows, voices) for name, rows in images.tensors.items()}
