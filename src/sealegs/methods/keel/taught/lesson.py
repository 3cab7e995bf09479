"""What the answers say of any image: its class, how sure that is, and whether it is a stranger."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from sealegs.batch import Batch
from sealegs.methods.keel.confidence import damped_log_odds, with_confidences
from sealegs.methods.keel.evidence import FEW_GROUPS, effective_number
from sealegs.methods.keel.graph import assign
from sealegs.methods.keel.large_sets import ranks_in_class
from sealegs.methods.keel.rounds import share_of_votes
from sealegs.methods.keel.taught.implied import implied_places
from sealegs.methods.keel.taught.outsiders import Outsiders
from sealegs.methods.keel.taught.ridge import Ridge
from sealegs.methods.keel.taught.scene import Scene, Sight
from sealegs.methods.keel.taught.weights import Weights
from sealegs.model.onednn import dot_products

_MOST_CENTRES = 2048
_ROUNDS = 4
_SCORES_SCALE = 0.55
_FIRST_TRUST, _PSEUDO_EVIDENCE, _LEAST_TRUST = 0.12, 5.0, 0.003
# An image's own pull on a centre is taken off several times, since its neighbours echo it.
_ECHOES = 3.0
_SURPRISE_OF_ANY_ANSWER, _SURPRISES_A_CLASS_FOR_HALF_THE_WAY = 0.06, 0.13
_SHARE_OF_THE_FIT_AT_ONCE = 0.5
_CONFIDENCE_SCALE, _CONFIDENCE_SLOPE = 0.6, 0.74
_CONFIDENCE_INTERCEPT, _CONFIDENCE_FOR_EACH_LOG_CLASS = -0.4, -0.1


class Answered(NamedTuple):
    images: Batch
    classes: Tensor
    """-1 is "none of these"."""
    margins: Tensor

    def latest(self, count: int) -> "Answered":
        return Answered(self.images[-count:], self.classes[-count:], self.margins[-count:])

    def with_own(self, scene: Scene, places: Tensor) -> "Answered":
        """Add images of the scene, with the labels that they have without answers."""
        classes = torch.cat([self.classes, scene.own.scores[places].argmax(dim=1)])
        margins = torch.cat([self.margins, scene.own.margins[places]])
        return Answered(Batch.join([self.images, scene.images[places]]), classes, margins)


class Lesson:
    """The answers correct the unlabelled scores near them, and rounds carry that through the scene."""

    def __init__(self, scene: Scene, answers: Answered) -> None:
        self._outsiders = Outsiders(scene.own, answers.classes < 0, answers.margins)
        latest = answers.latest(_MOST_CENTRES)
        sight = scene.see(latest.images, latest.margins)
        self.answered = sight.looks.around
        """These are the looks of the latest answers, which settle what need not be asked."""
        answers = answers.with_own(scene, implied_places(scene, sight, latest.classes))
        self.scene, self._answers, own = scene, answers, scene.own
        classes, of_a_class = own.scores.shape[1], answers.classes[answers.classes >= 0]
        self._weights = Weights.at(len(answers.classes) / classes)
        self._members = of_a_class.bincount(minlength=classes)
        surprises = self._fit(classes) + _SURPRISE_OF_ANY_ANSWER * len(of_a_class)
        self._classes_found = effective_number(assign(own.scores).sum(dim=0))
        self.share = surprises / (surprises + _SURPRISES_A_CLASS_FOR_HALF_THE_WAY * self._classes_found)
        """This is how far the rounds' scores replace the unlabelled ones. Answers that agree move little."""
        # Where one class may fill the scene, its bias, centres and sizes would split it.
        answered = (int((self._members > 0).sum()) - 1) / min(classes - 1, FEW_GROUPS)
        self._variety = min(max(scene.consensus.groups / FEW_GROUPS, answered), 1)
        fits = self._fits(own)
        self._outsiders.settle(fits[:, -1])
        self._go_round(self._unary(own, fits[:, :-1]), self._outsiders.log_odds(own, fits[:, -1]) <= 0)

    def judge(self, sight: Sight, unlabelled: Tensor) -> tuple[Tensor, Tensor]:
        """Give the probabilities, in place of the `unlabelled` ones, and the log-odds of a stranger."""
        fits = self._fits(sight)
        near = sight.scores + _SHARE_OF_THE_FIT_AT_ONCE * self._weights.answers * fits[:, :-1]
        rounds = self._unary(sight, fits[:, :-1]) + self._of_the_scene(sight, self._weights.last_centres)
        scores = near.lerp(rounds, self.share)
        labels = scores.argmax(dim=1, keepdim=True)
        log_odds = _CONFIDENCE_SLOPE * damped_log_odds(labels, _CONFIDENCE_SCALE * scores)
        log_odds += _CONFIDENCE_INTERCEPT + _CONFIDENCE_FOR_EACH_LOG_CLASS * math.log(self._classes_found)
        confidences = unlabelled.gather(1, labels).lerp(log_odds.sigmoid(), self.share)
        return with_confidences(scores, confidences), self._outsiders.log_odds(sight, fits[:, -1])

    def _fit(self, classes: int) -> float:
        """Fit what the unlabelled scores leave unexplained, and give the number of answers that surprise."""
        ridge, surprises, agreement, spread = None, 0.0, 0.0, 0.0
        self._answers_features = self.scene.own.rows.features.new_zeros(classes, 1)
        for sight, labels in self._in_parts():
            if ridge is None:
                self._centres = sight.looks
            kernel = self._weights.kernel(sight.looks, self._centres)
            ridge = ridge or Ridge(kernel, self._weights.ridge)
            guesses = assign(_SCORES_SCALE * sight.scores)
            given = (labels[:, None] == torch.arange(classes, device=labels.device)).float()
            surprises += float(given.sum() - (given * guesses).sum())
            self._answers_features = self._answers_features + given.T @ sight.rows.features
            given, guesses = given - given.mean(dim=1, keepdim=True), guesses - 1 / classes
            agreement += float((given * guesses).sum())
            spread += float(guesses.square().sum())
            ridge.add(kernel, given=given, guesses=guesses, none=self._outsiders.residuals(sight, labels < 0))
        assert ridge
        fit = ridge.solve()
        # This is the generalised least squares slope of the answers on the guesses.
        agreement = (agreement - float((fit["given"] * fit["guesses"]).sum())) / self._weights.ridge
        spread = max(spread - float(fit["guesses"].square().sum()), 0) / self._weights.ridge
        slope = (agreement + _PSEUDO_EVIDENCE * _FIRST_TRUST) / (spread + _PSEUDO_EVIDENCE)
        self.trust = min(max(slope, _LEAST_TRUST), 1)
        """This is how far the answers bear the class names out."""
        residuals = torch.cat([fit["given"] - self.trust * fit["guesses"], fit["none"]], dim=1)
        self._coefficients = ridge.coefficients(residuals)
        return surprises

    def _in_parts(self) -> Iterator[tuple[Sight, Tensor]]:
        """The first part gives the centres, so it takes from each class in turn."""
        images, classes, margins = self._answers
        for part in ranks_in_class(classes).argsort(stable=True).split(_MOST_CENTRES):
            yield self.scene.see(images[part], margins[part]), classes[part]

    def _fits(self, sight: Sight) -> Tensor:
        """Give a column for each class, and a last one for "none of these"."""
        return dot_products(self._weights.kernel(sight.looks, self._centres), self._coefficients)

    def _unary(self, sight: Sight, fits: Tensor) -> Tensor:
        weights, logits = self._weights, sight.rows.logits - self._variety * self.scene.consensus.bias
        of_names = logits.mul_(weights.logits).add_(sight.scores, alpha=weights.scores)
        return of_names.mul_(math.sqrt(self.trust)).add_(fits, alpha=weights.answers)

    def _go_round(self, unary: Tensor, known: Tensor) -> None:
        own, weights, scores = self.scene.own, self._weights, unary
        lengths = own.rows.features.square().sum(dim=1, keepdim=True)
        for rounds_left in reversed(range(_ROUNDS)):
            self._assignments = assign(weights.sharpness * scores).mul_(known[:, None])
            self._sizes = self._assignments.sum(dim=0)
            masses = self._sizes + weights.answer_in_a_centre * self._members + weights.pseudo_members
            sums = dot_products(own.rows.features.T, self._assignments.T).T
            self._class_centres = (sums + weights.answer_in_a_centre * self._answers_features) / masses[
                :, None
            ]
            if rounds_left:
                echoes = (self._assignments * lengths).mul_(
                    _ECHOES * self._variety * weights.centres / masses
                )
                scores = self._of_the_scene(own, weights.centres).add_(unary).sub_(echoes)

    def _of_the_scene(self, sight: Sight, centre_weight: float) -> Tensor:
        """Give the terms of the neighbours' votes, the classes' centres and their sizes."""
        weights, centres = self._weights, self._class_centres
        offsets = centre_weight * centres.square().sum(dim=1) / 2
        offsets += weights.sizes * self.scene.consensus.evenness * self._sizes.log1p()
        votes = sight.rows.from_neighbours(self._assignments).mul_(
            weights.votes * share_of_votes(len(centres))
        )
        votes.add_(dot_products(sight.rows.features, centres), alpha=self._variety * centre_weight)
        return votes.sub_(offsets, alpha=self._variety)
