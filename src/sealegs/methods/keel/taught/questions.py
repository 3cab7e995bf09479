"""Which images are most worth an answer: those that settle most about the images that are in doubt."""

import torch
from torch import Tensor

from sealegs.methods.keel.taught.ridge import inverse_root
from sealegs.model.onednn import dot_products

MOST_IMAGES = 4096
_SHARPNESS = 2.5
_NOISE = 0.2
_LEAST_DOUBT = 0.2


def doubts_of(probabilities: Tensor, strangers_log_odds: Tensor) -> Tensor:
    """Give the chance that each image's label, or its being set aside, is wrong."""
    stranger = strangers_log_odds.sigmoid()
    return 1 - torch.maximum(stranger, (1 - stranger) * probabilities.amax(dim=1))


def most_telling(looks: Tensor, doubts: Tensor, answered: Tensor, candidates: int, count: int) -> list[int]:
    """Choose among the first `candidates` images, one at a time, as a Gaussian process's greedy design.

    Each choice lowers the variance at all the images the most, with each image weighed by its doubt.
    """
    covariance = _kernel(looks[:candidates], looks)
    if len(answered):
        known = dot_products(_kernel(looks, answered), inverse_root(_kernel(answered, answered), _NOISE))
        covariance -= dot_products(known[:candidates], known)
    # With the weights in its columns, a row's length is the gain, which takes one pass over the matrix.
    scales = (doubts + _LEAST_DOUBT).sqrt()
    covariance *= scales
    chosen: list[int] = []
    for _ in range(count):
        variances = covariance.diagonal() / scales[:candidates] + _NOISE
        gains = torch.linalg.vector_norm(covariance, dim=1).square() / variances
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        shared = covariance[:, best] / (scales[best] * variances[best])
        covariance.addr_(shared, covariance[best].clone(), alpha=-1)
    return chosen


def _kernel(rows: Tensor, columns: Tensor) -> Tensor:
    return dot_products(rows, columns).sub_(1).mul_(_SHARPNESS).exp_()
