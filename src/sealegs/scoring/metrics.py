"""Scores in percent, from each image's prediction and true label."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

Hits: TypeAlias = NDArray[np.bool_]
"""For each image, whether it was labelled rightly."""

_Z_95 = 1.959964
_BINS = 15


def accuracy(hits: Hits) -> float:
    return 100 * float(hits.mean())


def accuracy_interval(hits: Hits) -> tuple[float, float]:
    """Wilson's 95% interval."""
    right, count = int(hits.sum()), len(hits)
    centre = (right + _Z_95**2 / 2) / (count + _Z_95**2)
    half = _Z_95 * math.sqrt(right * (count - right) / count + _Z_95**2 / 4) / (count + _Z_95**2)
    return 100 * max(0, centre - half), 100 * min(1, centre + half)


def class_mean(hits: Hits, labels: NDArray[np.int64]) -> float:
    """The mean of each class's accuracy, over the classes that occur."""
    counts = np.bincount(labels)
    return 100 * float(np.mean(np.bincount(labels, hits)[counts > 0] / counts[counts > 0]))


def gain_interval(pairs: Sequence[tuple[Hits, Hits]], weights: Sequence[float] = (1,)) -> tuple[float, float]:
    """The 95% interval of one labelling's gain over another on the same images (Agresti and Min 2005).

    With several pairs, it is that of the weighted sum of their gains. Images count as independent.
    """
    centre = variance = 0.0
    for (hits, baseline), weight in zip(pairs, weights, strict=True):
        won, lost, count = np.sum(hits & ~baseline) + 0.5, np.sum(~hits & baseline) + 0.5, len(hits) + 2
        centre += weight * float(won - lost) / count
        variance += weight**2 * float(won + lost - (won - lost) ** 2 / count) / count**2
    half = _Z_95 * math.sqrt(variance)
    return 100 * max(-1, centre - half), 100 * min(1, centre + half)


def calibration_error(hits: Hits, confidences: NDArray[np.floating[Any]]) -> float:
    """The gap between confidence and accuracy, over 15 bins of equal width, weighted by their counts."""
    bins = np.clip(np.ceil(confidences * _BINS).astype(int) - 1, 0, _BINS - 1)
    return 100 * float(np.abs(np.bincount(bins, hits - confidences)).sum() / len(hits))


def chance_of_so_few(
    found: int | NDArray[np.intp], drawn: NDArray[np.intp], wrong: NDArray[np.intp], total: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Give the chance of at most `found` wrong ones in those `drawn`, if so many of `total` are `wrong`."""
    most, n, w, size = (
        torch.as_tensor(each).double().reshape(-1, 1) for each in (found, drawn, wrong, total)
    )
    k = torch.arange(int(most.max()) + 1)

    def log_ways(among: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        ways = (among + 1).lgamma() - (chosen + 1.0).double().lgamma() - (among - chosen + 1).lgamma()
        return ways.masked_fill((chosen < 0) | (chosen > among), -math.inf)

    chances = (log_ways(w, k) + log_ways(size - w, n - k) - log_ways(size, n)).exp()
    return np.asarray(chances.masked_fill(k > most, 0).sum(dim=1).numpy())
