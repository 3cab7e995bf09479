"""Frames that come in runs of one class lend each other their labels, as far as they look alike."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

WINDOW = 100
_STAY_LOG_ODDS = 1.0
_LIKENESS_WEIGHT = 2.0
_SIGNIFICANT_DEVIATIONS = 2.5
_MOST_STAY = 1 - 1e-5


def chances_to_stay(likeness: Tensor) -> Tensor:
    """For each frame, the chance that it goes on with the run before it.

    `likeness` is of each frame to the one before, in standard deviations of that of two images at random.
    Where a window's frames are no more alike than chance would make them, none stays.
    """
    windows, linked = _in_windows(likeness), _in_windows(torch.ones_like(likeness))
    linked[:, 0] = 0
    links = linked.sum(dim=1, keepdim=True)
    mean = ((windows * linked).sum(dim=1, keepdim=True) / links.clamp(min=1)).clamp(min=0)
    in_runs = (mean * links.sqrt() - _SIGNIFICANT_DEVIATIONS).clamp(0, 1)
    log_odds = _STAY_LOG_ODDS + _LIKENESS_WEIGHT * mean / (1 + mean) * (windows - mean / 2)
    return (linked * in_runs * log_odds.sigmoid().clamp(max=_MOST_STAY)).flatten()[: len(likeness)]


def along_runs(scores: Tensor, stay: Tensor) -> Tensor:
    """The scores, plus the log of what the frames before and after say: a Markov chain's two passes."""
    if not stay.any():
        return scores
    own, stays = _in_windows(scores).softmax(dim=2), _in_windows(stay)[:, :, None]
    before, after = torch.ones_like(own), torch.ones_like(own)

    def passed_on(belief: Tensor, chance: Tensor) -> Tensor:
        return chance * belief * (scores.shape[1] / belief.sum(dim=1, keepdim=True)) + (1 - chance)

    last = min(len(scores), WINDOW) - 1
    for t in range(last):
        before[:, t + 1] = passed_on(own[:, t] * before[:, t], stays[:, t + 1])
        u = last - t
        after[:, u - 1] = passed_on(own[:, u] * after[:, u], stays[:, u])
    return scores + (before * after).log().flatten(0, 1)[: len(scores)]


def _in_windows(rows: Tensor) -> Tensor:
    count = math.ceil(len(rows) / WINDOW)
    padding = (0, 0) * (rows.dim() - 1) + (0, count * WINDOW - len(rows))
    return pad(rows, padding).unflatten(0, (count, WINDOW))
