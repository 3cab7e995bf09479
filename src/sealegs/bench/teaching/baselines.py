"""Two ways to learn from a few answers that use no unlabelled images. Each gives scores for each setting."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

_SHARPNESSES, _RIDGES = (1, 2, 5, 10, 20, 50), (0.01, 0.1, 1)
_INVERSE_PENALTIES = (10, 100, 1000)
_MOST_STEPS = 100

SETTINGS = {"ProKeR": len(_SHARPNESSES) * len(_RIDGES), "logistic regression": len(_INVERSE_PENALTIES)}


def proker(images: Tensor, answered: Tensor, labels: Tensor, texts: Tensor) -> Iterator[Tensor]:
    """Kernel ridge regression on what zero-shot's cosines leave unexplained (Bendou et al. 2025)."""
    residuals = (one_hot(labels, len(texts)) - answered @ texts.T).double()
    among, across = (answered @ answered.T).double(), (images @ answered.T).double()
    for sharpness, ridge in product(_SHARPNESSES, _RIDGES):
        kernel = (sharpness * (among - 1)).exp() + ridge * torch.eye(len(answered))
        yield images @ texts.T + (sharpness * (across - 1)).exp() @ torch.linalg.solve(kernel, residuals)


def logistic_regression(images: Tensor, answered: Tensor, labels: Tensor, texts: Tensor) -> Iterator[Tensor]:
    """It is multinomial, with an L2 penalty on the weights. A class with no answer is never given."""
    present, targets = labels.unique(return_inverse=True)
    # The intercept is free, so centring changes no score. It makes the fit converge sooner.
    centre = answered.mean(dim=0)
    weights = torch.zeros(answered.shape[1] + 1, len(present), requires_grad=True)
    for inverse_penalty in _INVERSE_PENALTIES:
        _descend(weights, answered - centre, targets, inverse_penalty)
        scores = torch.full((len(images), len(texts)), -torch.inf)
        scores[:, present] = _logits(images - centre, weights.detach())
        yield scores


def _logits(images: Tensor, weights: Tensor) -> Tensor:
    return images @ weights[1:] + weights[0]


def _descend(weights: Tensor, images: Tensor, targets: Tensor, inverse_penalty: float) -> None:
    optimiser = torch.optim.LBFGS(
        [weights], max_iter=_MOST_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = cross_entropy(_logits(images, weights), targets, reduction="sum")
        value = value + weights[1:].square().sum() / (2 * inverse_penalty)
        value.backward()
        return value

    optimiser.step(loss)
