"""Consecutive frames of one class lend each other their labels, as far as they look alike."""

import math

import torch
from torch import Tensor

_STAY_LOG_ODDS = 1.0
_LIKENESS_WEIGHT = 2.0
_SIGNIFICANT_DEVIATIONS = 2.5
_SHARES_OF_ONE_SCENE = (0.2, 0.3)
_MOST_STAY = 1 - 1e-5
_NEARBY_FRAMES = 2.0
_LOAN_AT_CHANCE, _LOAN_FOR_EACH_DEVIATION, _MOST_LOAN = 1.0, 2.0, 5.0
_HIGHEST_TEMPERATURE = 8.0
_HALVINGS = 12
# Matching it in full would claim that nothing was gained.
_SHARE_OF_THE_WAY = 0.75


def along_sequence(scores: Tensor, likeness: Tensor) -> Tensor:
    """B frames' scores, given the frames around them. `likeness` is B x B."""
    stay = chances_to_stay(likeness.diagonal(1)) * _not_just_a_new_scene(scores, likeness)
    if not stay.any():
        return scores
    said = messages(scores.softmax(dim=1), stay).log()
    chained = scores + (said - said.amax(dim=1, keepdim=True)).clamp(min=-largest_loans(likeness)[:, None])
    # Consecutive frames share their mistakes, which the chain counts as separate evidence.
    return chained / calibrating_temperature(chained, scores)


def largest_loans(likeness: Tensor) -> Tensor:
    """Give the most log odds that each frame may borrow. One that is unlike those around it gets none."""
    places = torch.arange(len(likeness), device=likeness.device)
    closeness = (-(places[:, None] - places).abs() / _NEARBY_FRAMES).fill_diagonal_(-torch.inf)
    # This is a soft maximum, since a frame at a scene's edge is like the frames on one side alone.
    nearby = (closeness.log_softmax(dim=1) + likeness).logsumexp(dim=1)
    return (_LOAN_AT_CHANCE + _LOAN_FOR_EACH_DEVIATION * nearby).clamp(0, _MOST_LOAN)


def _not_just_a_new_scene(scores: Tensor, likeness: Tensor) -> float:
    """Give a weight from 0 to 1. Against a memory of another scene, even shuffled frames all look alike.

    Real scenes show in frames that are more like the next than like the rest, or in one leading class.
    """
    if (count := len(scores)) < 3:
        return 1
    pairs = likeness[~torch.eye(count, dtype=torch.bool, device=likeness.device)]
    excess = float((likeness.diagonal(1).mean() - pairs.mean()) / pairs.std().clamp(min=1e-3))
    least, enough = _SHARES_OF_ONE_SCENE
    one_scene = (float(scores.softmax(dim=1).mean(dim=0).max()) - least) / (enough - least)
    return min(max(excess * math.sqrt(count - 1) - _SIGNIFICANT_DEVIATIONS, one_scene, 0), 1)


def chances_to_stay(likeness: Tensor) -> Tensor:
    """Give the chance that a class goes on, for frames this many deviations more alike than by chance.

    It is 0 for all unless their mean is significant, so a shuffled stream borrows nothing.
    """
    mean = max(float(likeness.sum()) / max(len(likeness), 1), 0)
    in_scenes = min(max(mean * math.sqrt(len(likeness)) - _SIGNIFICANT_DEVIATIONS, 0), 1)
    log_odds = _STAY_LOG_ODDS + _LIKENESS_WEIGHT * mean / (1 + mean) * (likeness - mean / 2)
    return in_scenes * log_odds.sigmoid().clamp(max=_MOST_STAY)


def messages(own: Tensor, stay: Tensor) -> Tensor:
    """What the other frames say of each frame's class, in a Markov chain that stays or else draws evenly."""
    count, classes = own.shape
    before, after = torch.ones_like(own), torch.ones_like(own)

    def passed_on(belief: Tensor, chance: float) -> Tensor:
        return chance * classes * belief / belief.sum() + (1 - chance)

    chances = stay.tolist()
    for t in range(count - 1):
        before[t + 1] = passed_on(own[t] * before[t], chances[t])
    for t in reversed(range(count - 1)):
        after[t] = passed_on(own[t + 1] * after[t + 1], chances[t])
    return before * after


def calibrating_temperature(scores: Tensor, baseline: Tensor) -> float:
    """Go most of the way to the temperature at which the scores are as sure, on average, as the baseline."""
    target, low, high = _mean_confidence(baseline), 1.0, _HIGHEST_TEMPERATURE
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if _mean_confidence(scores / middle) > target else (low, middle)
    return float(low**_SHARE_OF_THE_WAY)


def _mean_confidence(scores: Tensor) -> float:
    return float(scores.softmax(dim=1).amax(dim=1).mean())
