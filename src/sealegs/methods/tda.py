import math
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

# An image is unsure if its entropy in nats, over log2 K, lies between these. The authors mix the units.
_UNSURE = (0.2, 0.5)
# An unsure image counts against each class that it gave more than this.
_SUSPECT = 0.03


class TDAOptions(EnsembleOptions):
    weight: float = Field(2.0, ge=0, le=1000)
    """The weight of the positive cache."""
    sharpness: float = Field(5.0, ge=0, le=1000)
    """How fast a positive entry's pull falls with distance."""
    slots: int = Field(3, ge=1, le=64)
    """Positive entries a class."""
    negative_weight: float = Field(0.117, ge=0, le=1000)
    """The weight of the negative cache."""
    negative_slots: int = Field(2, ge=1, le=64)
    """Negative entries a class."""
    batch_size: int = Field(1, ge=1)
    """Images that are offered to the caches before they are labelled."""


class TDA(LearningMethod[TDAOptions]):
    """Keeps each class's surest images, which pull their neighbours, and some unsure ones, which push.

    Karmanov, Guan, Lu, El Saddik and Xing, "Efficient Test-Time Adaptation of Vision-Language Models",
    CVPR 2024.

    Cost: a product with at most 5 K cached embeddings, an image.

    The authors set the weight, the sharpness and the templates for each data set, and take 64 views on
    ImageNet's variants. Here their ImageNet values serve all sets, with one view.
    """

    options_type = TDAOptions

    def __init__(self, model: Model, classes: Wordings, options: TDAOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        count, blank = len(classes), torch.zeros(model.dimensions, device=model.device)
        no_class = torch.zeros(count, dtype=torch.bool, device=model.device)
        self._positive = SurestCache("positive", count, options.slots, embeddings=blank)
        self._negative = SurestCache(
            "negative", count, options.negative_slots, embeddings=blank, suspects=no_class
        )

    def learn(self, batch: Batch) -> None:
        logits = self.zero_shot_logits(batch)
        classes, entropies = logits.argmax(dim=1), entropy(logits)
        self._positive.offer(classes, entropies, embeddings=batch.embeddings)
        share = entropies / math.log2(logits.shape[1])
        unsure = (share > _UNSURE[0]) & (share < _UNSURE[1])
        p = logits[unsure].softmax(dim=1)
        self._negative.offer(
            classes[unsure],
            entropies[unsure],
            embeddings=batch.embeddings[unsure],
            suspects=(p > _SUSPECT) & (p < 1),
        )

    def learn_if_finite(self, batch: Batch) -> None:
        # It stores only what it is given. Copying the caches first would take 25 times as long as the update.
        self.learn(batch)

    def predict(self, batch: Batch) -> Tensor:
        pull = _affinities(batch, self._positive, self.options.sharpness).sum(dim=2)
        suspects = self._negative.kept["suspects"].flatten(0, 1).float()
        push = _affinities(batch, self._negative, sharpness=1).flatten(1) @ suspects
        shift = self.options.weight * pull - self.options.negative_weight * push
        return (self.zero_shot_logits(batch) + shift).softmax(dim=1)

    def state(self) -> dict[str, Tensor]:
        return {**self._positive.state(), **self._negative.state()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._positive.restore(state)
        self._negative.restore(state)


def _affinities(batch: Batch, cache: SurestCache, sharpness: float) -> Tensor:
    """B x K x slots, and zero for an empty slot."""
    cosines = torch.einsum("bd,ksd->bks", batch.embeddings, cache.kept["embeddings"])
    return torch.exp(-sharpness * (1 - cosines)) * cache.filled


METHOD = TDA
