from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor

from sealegs.batch import Batch
from sealegs.methods.parts.cache import SurestCache
from sealegs.methods.parts.losses import entropy
from sealegs.methods.parts.method import LearningMethod
from sealegs.methods.parts.options import EnsembleOptions
from sealegs.methods.parts.templates import Wordings
from sealegs.model.clip import Model


class OGAOptions(EnsembleOptions):
    tau: float = Field(0.05, ge=0, le=1000)
    """The weight of the Gaussians' log-likelihood."""
    slots: int = Field(8, ge=3, le=64)
    """Cached images a class."""
    shrink_means: bool = True
    """Divide a class's sum by its slots, filled or not, as the authors' code does; false takes the mean."""
    batch_size: int = Field(100, ge=1)
    """Images to an update."""


class OGA(LearningMethod[OGAOptions]):
    """Fits a Gaussian to each class's surest images, with one shared covariance, and adds their evidence.

    Fuchs, Zanella and De Vleeschouwer, "Online Gaussian Test-Time Adaptation of Vision-Language Models",
    2025.

    Cost: a d x d inverse for each batch that changes the cache.

    The batch is 100, where the authors use 32.
    """

    options_type = OGAOptions

    def __init__(self, model: Model, classes: Wordings, options: OGAOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        blank = torch.zeros(model.dimensions, device=model.device)
        self._cache = SurestCache("cache", len(classes), options.slots, embeddings=blank)
        self._evidence: tuple[Tensor, Tensor] | None = None

    def learn(self, batch: Batch) -> None:
        logits = self.zero_shot_logits(batch)
        if self._cache.offer(logits.argmax(dim=1), entropy(logits), embeddings=batch.embeddings):
            self._evidence = None

    def predict(self, batch: Batch) -> Tensor:
        if self._evidence is None:
            self._evidence = self._fit_gaussians()
        weights, offsets = self._evidence
        likelihood = batch.embeddings @ weights.T + offsets
        return (self.zero_shot_logits(batch) + self.options.tau * likelihood).softmax(dim=1)

    def _fit_gaussians(self) -> tuple[Tensor, Tensor]:
        """P μ_k and -μ_k' P μ_k / 2, for each class."""
        points, filled = self._cache.kept["embeddings"], self._cache.filled
        counts = filled.sum(dim=1, keepdim=True)
        means = points.sum(dim=1) / (self.options.slots if self.options.shrink_means else counts.clamp(min=1))
        means = torch.where(counts >= 2, means, self.class_embeddings)
        if counts.max() >= 3:
            weights = means @ _precision((points - means[:, None])[filled])
        else:
            weights = means * self.model.dimensions
        return weights, -(weights * means).sum(dim=1) / 2

    def state(self) -> dict[str, Tensor]:
        return self._cache.state()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._cache.restore(state)
        self._evidence = None


def _precision(deviations: Tensor) -> Tensor:
    count, d = deviations.shape
    # Few devices decompose in float64, and float32 loses the small eigenvalues that dominate an inverse.
    covariance = deviations.cpu().double().T.cov()
    if covariance.trace() < 1e-9:  # Copies of one image, as from a still camera, have no spread to fit.
        precision = d * torch.eye(d)
    elif count <= 4 * d:
        precision = d * torch.linalg.inv((count - 1) * covariance + covariance.trace() * torch.eye(d))
    else:
        precision = torch.linalg.pinv(covariance, rtol=d * torch.finfo(torch.float32).eps, hermitian=True)
    return precision.float().to(deviations.device)


METHOD = OGA
