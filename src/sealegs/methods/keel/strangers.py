"""Tells images of none of the classes: an everyday noun fits them far better than any class name does."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sealegs.batch import Batch, embedding_name
from sealegs.methods.keel.graph import Graph
from sealegs.model.clip import Model
from sealegs.model.onednn import dot_products
from sealegs.model.vocabulary import Vocabulary, vocabulary_of

_SHARE_OF_NOUNS_KEPT = 0.9
_LEAST_MARGIN = -5.25
# The best of more classes is higher by chance alone.
_MARGIN_FOR_EACH_LOG_CLASS, _MANY_CLASSES = 0.6, 100
_SHARE_THAT_FITS_BEST = 0.3
_PSEUDO_COUNT = 5
_BENEFIT_OF_THE_DOUBT = 3.5
_NEIGHBOURS_SHARE = 0.7
_MARGIN_OF_A_BLANK = -3.0
_BLANK_COSINES = (0.88, 0.958)
_USUAL_QUANTILE, _BLANKER_THAN_USUAL = 0.9, 0.12
_MOST_NOUNS_AHEAD_OF_TWO_CLASSES, _NOUNS_ALWAYS_ALLOWED = 64, 2


@dataclass(frozen=True)
class Rivals:
    """The classes and the nouns that compete with them, in one part of a model, scaled to give logits."""

    embedding: str
    classes: Tensor
    nouns: Tensor
    blank_frames: Tensor

    @staticmethod
    def of(model: Model, class_embeddings: Tensor) -> "Rivals | None":
        """Take the first part of the model that has a vocabulary, if any has."""
        by_part = class_embeddings.split([part.dimensions for part in model.parts], dim=1)
        for place, (part, classes) in enumerate(zip(model.parts, by_part, strict=True)):
            if part.short_name:
                classes = torch.nn.functional.normalize(classes, dim=1)
                known, scale = vocabulary_of(part.short_name, model.device), part.weights.summary.logit_scale
                nouns = scale * _unlike(known, classes)
                return Rivals(embedding_name(place), scale * classes, nouns, known.blank_frames)
        return None

    def best_class(self, images: Batch) -> Tensor:
        return dot_products(images.tensors[self.embedding], self.classes).amax(dim=1)

    def noun_logits(self, images: Batch) -> Tensor:
        return dot_products(images.tensors[self.embedding], self.nouns)

    def blankness(self, images: Batch) -> Tensor:
        return (images.tensors[self.embedding] @ self.blank_frames.T).amax(dim=1)

    def blank(self, images: Batch, least_blankness: float) -> Tensor:
        """Mark the blank frames that no class describes. Words alone would take open sea for one."""
        blank = self.blankness(images) >= least_blankness
        if not blank.any():
            return blank
        # A class describes the frame if hardly any noun does so better. In a long list, some would by chance.
        allowed = max(_MOST_NOUNS_AHEAD_OF_TWO_CLASSES * (2 / len(self.classes)) ** 2, _NOUNS_ALWAYS_ALLOWED)
        ahead = (self.noun_logits(frames := images[blank]) > self.best_class(frames)[:, None]).sum(dim=1)
        return blank.masked_scatter(blank, ahead > allowed)


def _unlike(vocabulary: Vocabulary, classes: Tensor) -> Tensor:
    """A noun that is close to a class name would take that class's own images."""
    likeness = dot_products(vocabulary.nouns, classes).amax(dim=1)
    return vocabulary.nouns[likeness <= likeness.quantile(_SHARE_OF_NOUNS_KEPT)]


class Gate:
    """Judges images beside a sample of the latest ones, strangers and all."""

    def __init__(self, rivals: Rivals, sample: Batch, logits: Tensor) -> None:
        self._rivals, best = rivals, _SHARE_THAT_FITS_BEST * len(sample)
        # A small sample gives few discounts and neighbours, so its threshold is more lenient.
        trust = best / (best + _PSEUDO_COUNT)
        by_chance = _MARGIN_FOR_EACH_LOG_CLASS * math.log(min(len(rivals.classes), _MANY_CLASSES))
        self._least = _LEAST_MARGIN + by_chance - _BENEFIT_OF_THE_DOUBT * (1 - trust)
        self._graph = Graph(sample, logits) if len(sample) else None
        self._discounts, self._least_blankness = torch.zeros_like(rivals.nouns[:, 0]), _BLANK_COSINES[1]
        if self._graph:
            # A noun that is high even where a class fits best, such as "map", names the kind of picture.
            classes, nouns = rivals.best_class(sample), rivals.noun_logits(sample)
            usual = nouns[(classes - nouns.amax(dim=1)).topk(math.ceil(best)).indices].mean(dim=0)
            self._discounts = trust * (usual - usual.mean()).clamp(min=0)
            self._margins = classes - (nouns - self._discounts).amax(dim=1)
            # Among ordinary photos, a frame in which a little can still be seen counts as blank too.
            blank = (rivals.blankness(sample).quantile(_USUAL_QUANTILE) + _BLANKER_THAN_USUAL).clamp(
                *_BLANK_COSINES
            )
            self._least_blankness += trust * (float(blank) - self._least_blankness)

    def margins(self, images: Batch, logits: Tensor) -> Tensor:
        """Give how far each image is from being a stranger. A stranger's margin is negative."""
        best_nouns = self._rivals.noun_logits(images).sub_(self._discounts).amax(dim=1)
        margins = self._rivals.best_class(images) - best_nouns
        if self._graph:
            rows = self._graph.rows(images, logits)
            around = rows.from_neighbours(self._margins[:, None])[:, 0]
            margins += _NEIGHBOURS_SHARE * (around - rows.weights.sum(dim=1) * margins)
        blank = self._rivals.blank(images, self._least_blankness)
        return torch.where(
            blank, (margins - self._least).clamp(max=_MARGIN_OF_A_BLANK), margins - self._least
        )
