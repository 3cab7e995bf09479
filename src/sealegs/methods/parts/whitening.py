"""Coordinates in which what all the images share, and their few largest differences, count for less."""

import torch
from torch import Tensor

_RIDGE_IN_MEAN_EIGENVALUES = 3.0
# One image, or images that are nearly alike, have no spread to scale by.
_LEAST_RIDGE = 1e-6


class Whitening:
    def __init__(self, points: Tensor, weights: Tensor) -> None:
        d, shares = points.shape[1], weights / weights.sum()
        self._centre = shares @ points
        deviations = points - self._centre
        # Not every device has the decomposition. The ridge keeps it well within float32.
        covariance = (deviations.T * shares @ deviations).cpu()
        ridge = max(_RIDGE_IN_MEAN_EIGENVALUES * float(covariance.trace()) / d, _LEAST_RIDGE)
        identity = torch.eye(d)
        root = torch.linalg.cholesky(covariance + ridge * identity)
        matrix = torch.linalg.solve_triangular(root, identity, upper=False).T
        self._matrix = matrix.to(points.device)
        self._usual_length = float((covariance @ matrix * matrix).sum().clamp(min=0).sqrt())

    def __call__(self, points: Tensor) -> Tensor:
        """No longer than the usual length, so that a strange image cannot bring evidence without bound."""
        whitened: Tensor = (points - self._centre) @ self._matrix
        return whitened.renorm(2, 0, self._usual_length)
