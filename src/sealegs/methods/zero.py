from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.methods.parts.losses import entropy
from sealegs.methods.parts.method import Method
from sealegs.methods.parts.options import EnsembleOptions
from sealegs.methods.parts.views import MOST_VIEWS, all_views, crop_features, surest_count


class ZeroOptions(EnsembleOptions):
    views: int = Field(64, ge=2, le=MOST_VIEWS)
    """The model's own view, and random crops with flips to make up this number."""
    keep: float = Field(0.3, gt=0, le=1)
    """The share of the views, those of lowest entropy, that vote."""


class Zero(Method[ZeroOptions]):
    """The surest views of an image each vote for one class. Nothing is learned.

    Farina, Franchi, Iacca, Mancini and Ricci, "Frustratingly Easy Test-Time Adaptation of
    Vision-Language Models", NeurIPS 2024.

    Cost: 64 image passes an image.

    Its probabilities are shares of the vote, and a view that breaks a tie counts as one more vote.
    """

    options_type = ZeroOptions

    def features(self) -> Mapping[str, Feature]:
        return {**super().features(), **crop_features(self.model, self.options.views, self.seed)}

    def predict(self, batch: Batch) -> Tensor:
        logits = (self.model.logits(views, self.class_embeddings) for views in all_views(batch))
        return torch.stack([self._vote(each) for each in logits])

    def _vote(self, logits: Tensor) -> Tensor:
        choices = logits.argmax(dim=1)[entropy(logits).argsort(stable=True)]
        voters = surest_count(len(choices), self.options.keep)
        votes = choices[:voters].bincount(minlength=logits.shape[1])
        if (tied := votes == votes.max()).sum() > 1:
            others = choices[voters:]
            votes[others[tied[others]][:1]] += 1
        return votes / votes.sum()


METHOD = Zero
