"""Kernel ridge regression, whose targets arrive in parts."""

import torch
from torch import Tensor

from sealegs.model.onednn import dot_products

# Two answers on images that are nearly alike would leave the kernel's matrix singular.
_JITTER = 1e-3


def inverse_root(matrix: Tensor, ridge: float) -> Tensor:
    """Give R for which R.T @ R is the inverse of the matrix with the ridge on its diagonal."""
    # Not every device has the decomposition.
    identity = torch.eye(len(matrix))
    root = torch.linalg.cholesky(matrix.cpu() + ridge * identity)
    inverse: Tensor = torch.linalg.solve_triangular(root, identity, upper=False)
    return inverse.contiguous().to(matrix.device)


class Ridge:
    """The fit is a sum of kernels around some of the points, the centres (Nyström's method).

    It is exact if all the points are centres. Beyond that, its time grows only linearly with the points.
    """

    def __init__(self, among_centres: Tensor, ridge: float) -> None:
        self._ridge, self._to_features = ridge, inverse_root(among_centres, _JITTER)
        self._gram = torch.zeros_like(among_centres)
        self._sums: dict[str, Tensor] = {}

    def add(self, to_centres: Tensor, **targets: Tensor) -> None:
        """`to_centres` is the kernel between some points and the centres. Each target has a row for each."""
        features = dot_products(self._to_features, to_centres)
        self._gram += dot_products(features, features)
        for name, values in targets.items():
            self._sums[name] = dot_products(features, values.T) + self._sums.get(name, 0)

    def solve(self) -> dict[str, Tensor]:
        """Give each target's explained part E, in coordinates where the fit's inner products are E.T @ E."""
        self._root = inverse_root(self._gram, self._ridge)
        return {name: dot_products(self._root, sums.T) for name, sums in self._sums.items()}

    def coefficients(self, explained: Tensor) -> Tensor:
        """Give a row for each column of the target, whose dot product with a point's kernel is its fit."""
        return explained.T @ self._root @ self._to_features
