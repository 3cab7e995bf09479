"""What a set of unlabelled images says about each class, worked out afresh from their zero-shot logits."""

from dataclasses import replace
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from sealegs.methods.keel.confidence import Calibration
from sealegs.methods.keel.evidence import Evidence, Precedents, agreed, effective_number
from sealegs.methods.keel.graph import Graph, Rows, assign
from sealegs.methods.keel.rounds import Labelling, Recipe, Shape

_SURVEY_ROUNDS = 4
_ZERO_SHOT_WEIGHT = 0.7
_MORE_VOTES = 1.5
_IMAGES_A_CLASS_FOR_VOTES = (1.5, 3.5)
_SHARES_OF_CLASSES_FOUND = (0.55, 0.76)
_MOST_GROWTH = 1.25
_ANCHOR_BIAS_WEIGHT, _ANCHOR_POWER = 0.7, 3.0
_MORE_CENTRES_IF_EVEN = 0.6


class Settings(Protocol):
    @property
    def bias_weight(self) -> float: ...
    @property
    def gaussian_weight(self) -> float: ...
    @property
    def neighbour_weight(self) -> float: ...
    @property
    def size_weight(self) -> float: ...
    @property
    def rounds(self) -> int: ...


class Consensus:
    """A survey finds which classes occur, the full rule labels the images, and the evidence limits the move.

    With a `base`, the rows `own` join its graph's, and what it made of those stands. That costs far less.
    """

    def __init__(
        self, graph: Graph, settings: Settings, base: "Consensus | None" = None, own: Rows | None = None
    ) -> None:
        self.graph, self._bias_weight, own = graph, settings.bias_weight, own or graph.own
        self._vote_weight: float = base._vote_weight if base else _vote_weight(own, settings)
        survey = Recipe(min(_SURVEY_ROUNDS, settings.rounds), settings.bias_weight, self._vote_weight)
        self._survey: Labelling = Labelling(own, survey, base._survey if base else None)
        self._sizes: Tensor = assign(self._survey.own_scores).sum(dim=0) + (base._sizes if base else 0)
        self.evenness: float = base.evenness if base else _evenness(self._sizes)
        shape, votes = self._shape(own, settings), _MORE_VOTES * self._vote_weight
        full = Recipe(settings.rounds, settings.bias_weight, votes, _ZERO_SHOT_WEIGHT, shape)
        self._full: Labelling = Labelling(own, full, base._full if base else None)

        self._evidence: Evidence = base._evidence if base else Evidence.of(own, self._full.own_scores)
        # Votes alone take the classes' sizes as they come, where the full rule would even them out.
        veto = replace(survey, bias_weight=0, vote_weight=votes)
        self._veto: Labelling | None = (
            Labelling(own, veto, base._veto if base else None) if self._evidence.is_thin else None
        )
        bold = self._bold(own) if self._veto else self._full.own_scores
        self._step: float = base._step if base else self._evidence.step(own.logits, bold)
        self.own_scores = own.logits.lerp(bold, self._step)
        self.calibration: Calibration = base.calibration if base else Calibration(own.logits, self.own_scores)

    @property
    def groups(self) -> float:
        return self._evidence.groups

    @property
    def bias(self) -> Tensor:
        """This is what the full rule takes off each class's logit."""
        return self._bias_weight * self._full.bias

    def scores(self, rows: Rows) -> Tensor:
        return rows.logits.lerp(self._bold(rows), self._step)

    def verdict(self, rows: Rows, seen: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Give scores and probabilities. `seen` marks the images that it has learned from. None is all."""
        scores = self.scores(rows)
        seen = torch.ones_like(rows.in_graph) if seen is None else seen | rows.in_graph
        if not seen.all():
            allowed = seen | self._precedents.support(rows, scores)
            scores = torch.where(allowed[:, None], scores, rows.logits)
        familiarity = torch.where(seen, 1, rows.weights.sum(dim=1))
        return scores, self.calibration.probabilities(rows.logits, scores, familiarity)

    @cached_property
    def _precedents(self) -> Precedents:
        return Precedents(self.graph.own.logits, self.own_scores)

    def _bold(self, rows: Rows) -> Tensor:
        scores = self._full.scores(rows)
        return agreed(rows.logits, scores, self._veto.scores(rows)) if self._veto else scores

    def _shape(self, own: Rows, settings: Settings) -> Shape:
        # Where few classes occur, an absent class's best images are chance ones, and must not anchor it.
        fits = (own.logits - _ANCHOR_BIAS_WEIGHT * self._survey.bias).log_softmax(dim=1)
        anchors = (self.evenness * _ANCHOR_POWER * fits).clamp(min=-20).exp()
        # A class that the survey hardly found is not raised to an even share, since it may not be there.
        expected = (_MOST_GROWTH * self._sizes).clamp(max=float(self._sizes.mean()))
        centre_weight = settings.gaussian_weight * (1 + _MORE_CENTRES_IF_EVEN * self.evenness)
        return Shape(centre_weight, anchors, settings.size_weight, self.evenness, expected)


def _vote_weight(rows: Rows, settings: Settings) -> float:
    """An image that is alone in its class has only other classes for neighbours."""
    images_a_class = len(rows.logits) / effective_number(assign(rows.logits).sum(dim=0))
    return settings.neighbour_weight * ramp(images_a_class, *_IMAGES_A_CLASS_FOR_VOTES)


def _evenness(sizes: Tensor) -> float:
    """Give 0 if few of the classes occur, and 1 if nearly all do."""
    return ramp(effective_number(sizes) / len(sizes), *_SHARES_OF_CLASSES_FOUND)


def ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0), 1)
