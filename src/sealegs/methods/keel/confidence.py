"""Turns scores into probabilities whose highest is the chance that the label is right.

The weights are logistic fits to labelled sets, as docs/keel.md describes.
"""

import torch
from torch import Tensor

from sealegs.methods.keel.evidence import effective_number

_ROWS_TO_ESTIMATE_FROM = 1024
_PSEUDO_COUNT = 5
_IMAGES_FOR_HALF_THE_TRUST = 10
# What all the images share is either the names' bias or the one class that they all show.
_SHARE_THAT_IS_BIAS = 0.6
_SET_INTERCEPT, _SET_WEIGHT, _ONE_CLASS_WEIGHT = 0.5, 0.85, 1.0
_LEAST_APART = 0.25
_LOGITS_WEIGHT, _SCORES_WEIGHT = 0.5, 0.2
_SCORES_SCALE = 0.7
_LINEAR_RANGE = 4.0
_MOST_SHIFT, _HALVINGS = 16.0, 16
_MOST_RUNNER_UP = 0.99
_MOST_CONFIDENCE = 0.9999


class Calibration:
    """Estimates the accuracy on a set of images, and then shifts all confidences so that theirs match it."""

    def __init__(self, logits: Tensor, scores: Tensor) -> None:
        self._mean_logits = logits.sum(dim=0) / (len(logits) + _PSEUDO_COUNT)
        self._trust = len(logits) ** 2 / (len(logits) ** 2 + _IMAGES_FOR_HALF_THE_TRUST**2)
        sizes = scores.argmax(dim=1).bincount()
        classes_found, self.largest_share = effective_number(sizes), int(sizes.max()) / len(scores)
        sample = slice(None, None, len(logits) // _ROWS_TO_ESTIMATE_FROM + 1)
        logits, scores = logits[sample], scores[sample]
        of_labels = self._less_bias(logits).softmax(dim=1).gather(1, scores.argmax(dim=1, keepdim=True))
        # If one class takes all and the names do not tell its images apart either, it may take them wrongly.
        apart = (logits - self._mean_logits).softmax(dim=1).amax(dim=1)
        log_odds = _SET_INTERCEPT + _SET_WEIGHT * of_labels.mean().logit(0.02)
        log_odds += _ONE_CLASS_WEIGHT * apart.mean().clamp(min=_LEAST_APART).logit(0.02) / classes_found
        self.accuracy = float(log_odds.sigmoid())
        """This is the estimated share of the images whose label is right."""
        unshifted, low, high = self._log_odds(logits, scores), -_MOST_SHIFT, _MOST_SHIFT
        for _ in range(_HALVINGS):
            self._shift = (low + high) / 2
            too_low = _bounded((unshifted + self._shift).sigmoid(), logits.shape[1]).mean() < self.accuracy
            low, high = (self._shift, high) if too_low else (low, self._shift)

    def probabilities(self, logits: Tensor, scores: Tensor, familiarity: Tensor) -> Tensor:
        """The estimate holds as far as an image is familiar, from 0 to 1. The classes keep their order."""
        calibrated = with_confidences(scores, (self._log_odds(logits, scores) + self._shift).sigmoid())
        # A few images say little about the accuracy.
        return scores.softmax(dim=1).lerp(calibrated, self._trust * familiarity[:, None])

    def _less_bias(self, logits: Tensor) -> Tensor:
        return logits - _SHARE_THAT_IS_BIAS * self._mean_logits

    def _log_odds(self, logits: Tensor, scores: Tensor) -> Tensor:
        labels = scores.argmax(dim=1, keepdim=True)
        by_logits, by_scores = (
            damped_log_odds(labels, each) for each in (self._less_bias(logits), _SCORES_SCALE * scores)
        )
        return _LOGITS_WEIGHT * by_logits + _SCORES_WEIGHT * by_scores


def with_confidences(scores: Tensor, confidences: Tensor) -> Tensor:
    """Give probabilities in the order of the scores, whose highest is each row's confidence."""
    labels, even = scores.argmax(dim=1, keepdim=True), 1 / (scores.shape[1] - 1)
    confidences = _bounded(confidences, scores.shape[1])
    others = (_SCORES_SCALE * scores).scatter(1, labels, -torch.inf).softmax(dim=1)
    room = _MOST_RUNNER_UP * confidences / (1 - confidences) - even
    kept = (room / (others.amax(dim=1, keepdim=True) - even).clamp(min=1e-6)).clamp(0, 1)
    return ((1 - confidences) * (even + (others - even) * kept)).scatter(1, labels, confidences)


def _bounded(confidences: Tensor, classes: int) -> Tensor:
    """The least is just above chance, so that the label stays the likeliest class."""
    return confidences.clamp(1 / (1 + _MOST_RUNNER_UP**2 * (classes - 1)), _MOST_CONFIDENCE)


def damped_log_odds(labels: Tensor, scores: Tensor) -> Tensor:
    """Large ones are damped, since a model's surest labels are wrong more often than it says."""
    log_odds = scores.gather(1, labels) - scores.scatter(1, labels, -torch.inf).logsumexp(dim=1, keepdim=True)
    return _LINEAR_RANGE * (log_odds / _LINEAR_RANGE).asinh()
