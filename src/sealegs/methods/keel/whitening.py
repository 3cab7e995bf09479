"""The coordinates in which keel compares images."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from sealegs.model.onednn import dot_products

_RIDGE_IN_MEAN_EIGENVALUES = 3.0
# One image, or images that are nearly alike, have no spread to scale by.
_LEAST_RIDGE = 1e-6
_FEW_IMAGES_FOR_EACH_DIMENSION = 0.4


class Whitening:
    """Coordinates in which what all the images share, and their few largest differences, count for less."""

    def __init__(self, points: Tensor, weights: Tensor) -> None:
        (count, d), shares = points.shape, weights / weights.sum()
        self._centre = shares @ points
        spread = (points - self._centre) * shares[:, None].sqrt()
        ridge = max(_RIDGE_IN_MEAN_EIGENVALUES * float(spread.square().sum()) / d, _LEAST_RIDGE)
        whitener = _by_few_images if count < _FEW_IMAGES_FOR_EACH_DIMENSION * d else _by_covariance
        self._whiten, self._usual_length = whitener(spread, ridge)

    def __call__(self, points: Tensor) -> Tensor:
        """A result is cut to the usual length, so that a strange image brings bounded evidence."""
        return self._whiten(points - self._centre).renorm(2, 0, self._usual_length)


def _by_covariance(spread: Tensor, ridge: float) -> tuple[Callable[[Tensor], Tensor], float]:
    # Not every device has the decomposition. The ridge keeps it well within float32.
    covariance, identity = dot_products(spread.T, spread.T).cpu(), torch.eye(spread.shape[1])
    root = torch.linalg.cholesky(covariance + ridge * identity)
    axes = torch.linalg.solve_triangular(root, identity, upper=False).contiguous()
    usual_length = float((dot_products(axes, covariance) * axes).sum().clamp(min=0).sqrt())
    return partial(dot_products, others=axes.to(spread.device)), usual_length


def _by_few_images(spread: Tensor, ridge: float) -> tuple[Callable[[Tensor], Tensor], float]:
    """It gives the same lengths and angles far sooner. A new stream needs a whitening at each frame."""
    variances, mixes = torch.linalg.eigh((spread @ spread.T).cpu().double())
    variances, mixes = variances.clamp(min=0).float().to(spread.device), mixes.float().to(spread.device)
    axes, roots = mixes.T @ spread, (variances + ridge).sqrt()
    # This is (1 / root - 1 / sqrt(ridge)) / variance, in a form that holds where a variance is 0.
    shrinking = -1 / (roots * ridge**0.5 * (roots + ridge**0.5))
    usual_length = float((variances / (variances + ridge)).sum().sqrt())
    return lambda points: points / ridge**0.5 + (points @ axes.T * shrinking) @ axes, usual_length
