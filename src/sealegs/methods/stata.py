from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from sealegs.batch import Batch
from sealegs.methods.parts.method import LearningMethod
from sealegs.methods.parts.options import EnsembleOptions
from sealegs.methods.parts.templates import Wordings
from sealegs.model.clip import Model

_DAMPING = 50
_SMALLEST_VARIANCE = 1e-8
_ROWS_AT_A_TIME = 1024


class StatAOptions(EnsembleOptions):
    rounds: int = Field(10, ge=0, le=1000)
    """How often the Gaussians are fitted."""
    inner_steps: int = Field(5, ge=1, le=1000)
    """How often the assignments are updated in each round."""
    neighbours: int = Field(3, ge=1, le=100)
    """How many nearest images each one is tied to."""
    anchor: float = Field(1.0, gt=0)
    """How many images a class's text counts for."""
    batch_size: int = Field(100, ge=1)
    """On a stream, the images that are labelled together."""
    set_size: int = Field(50_000, ge=1)
    """In a finite set, the most that are labelled together. A larger one is cut into parts, in order."""


class StatA(LearningMethod[StatAOptions]):
    """Labels a set jointly, with a Gaussian for each class that is anchored to the class's text.

    Zanella, Fuchs, De Vleeschouwer and Ben Ayed, "Realistic Test-Time Adaptation of Vision-Language
    Models", CVPR 2025.

    Cost: N² products to find neighbours, and N K memory, for N images that are labelled together.

    Nothing outlives a batch, so `fit` teaches it nothing. A stream's frames are labelled together with
    those before them in their batch. Too few images to have neighbours get zero-shot's labels.
    """

    options_type = StatAOptions

    def __init__(self, model: Model, classes: Wordings, options: StatAOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self.rows_together = max(options.set_size, options.batch_size)

    def predict(self, batch: Batch) -> Tensor:
        x, options = batch.embeddings, self.options
        log_p = self.zero_shot_logits(batch).log_softmax(dim=1)
        z = log_p.exp()
        if len(x) <= options.neighbours:
            return z
        graph = _Neighbours(x, options.neighbours)
        means = self.class_embeddings
        anchor_variance = _scatter(x, z, means).sum(dim=0) / len(x)
        variances = anchor_variance.expand_as(means)
        for round_ in range(options.rounds + 1):
            if round_:
                means, variances = self._fit_gaussians(x, z, anchor_variance)
            evidence = log_p + _log_likelihood(x, means, variances) / _DAMPING
            for _ in range(options.inner_steps):
                z = (evidence + graph.support(z) / (2 * options.neighbours)).softmax(dim=1)
        return z

    def _fit_gaussians(self, x: Tensor, z: Tensor, anchor_variance: Tensor) -> tuple[Tensor, Tensor]:
        text = self.class_embeddings
        counts = z.argmax(dim=1).bincount(minlength=len(text))[:, None]
        trust = counts / (counts + self.options.anchor)
        means = normalize(text.lerp(normalize(z.T @ x, dim=1), trust), dim=1)
        seen = _scatter(x, z, means) / z.sum(dim=0)[:, None].clamp(min=1e-12)
        return means, (anchor_variance + (text - means) ** 2).lerp(seen, trust)

    def learn(self, batch: Batch) -> None:
        """Its batch is all that it carries, and the queue holds that."""

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        pass


class _Neighbours:
    """W, which ties each image to its nearest others by their cosine."""

    def __init__(self, x: Tensor, count: int) -> None:
        found = []
        for start in range(0, len(x), _ROWS_AT_A_TIME):
            cosines = x[start : start + _ROWS_AT_A_TIME] @ x.T
            cosines.diagonal(start).fill_(-torch.inf)
            found.append(cosines.topk(count, dim=1))
        self._cosines = torch.cat([part.values for part in found])
        self._rows = torch.cat([part.indices for part in found])

    def support(self, z: Tensor) -> Tensor:
        """(W + W') z."""
        total = torch.zeros_like(z)
        for cosines, rows in zip(self._cosines.T[:, :, None], self._rows.T, strict=True):
            total.addcmul_(cosines, z[rows]).index_add_(0, rows, cosines * z)
        return total


def _scatter(x: Tensor, z: Tensor, means: Tensor) -> Tensor:
    """Σ_i z_ik (x_i - μ_k)², as K x d, with no N x K x d tensor."""
    return z.T @ x**2 - 2 * means * (z.T @ x) + z.sum(dim=0)[:, None] * means**2


def _log_likelihood(x: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    precisions = 1 / variances.clamp(min=_SMALLEST_VARIANCE)
    distances = x**2 @ precisions.T - 2 * x @ (means * precisions).T + (means**2 * precisions).sum(dim=1)
    return (precisions.log().sum(dim=1) - distances) / 2


METHOD = StatA
