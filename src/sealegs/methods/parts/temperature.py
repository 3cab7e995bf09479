"""Calibration with no labels, from the confidence of the classifier that was improved on."""

from torch import Tensor

_HIGHEST = 8.0
_HALVINGS = 12
# Matching it in full would claim that nothing was gained.
_SHARE_OF_THE_WAY = 0.75
_MOST_ROWS = 512


def calibrating_temperature(scores: Tensor, baseline: Tensor) -> float:
    """Most of the way to the temperature at which the scores are as sure, on average, as the baseline."""
    sample = slice(None, None, len(scores) // _MOST_ROWS + 1)
    target, scores = _mean_confidence(baseline[sample]), scores[sample]
    low, high = 1.0, _HIGHEST
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if _mean_confidence(scores / middle) > target else (low, middle)
    return float(low**_SHARE_OF_THE_WAY)


def _mean_confidence(scores: Tensor) -> float:
    return float(scores.softmax(dim=1).amax(dim=1).mean())
