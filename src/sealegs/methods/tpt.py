from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.methods.parts.losses import entropy, marginal_entropy
from sealegs.methods.parts.method import Method
from sealegs.methods.parts.options import Options
from sealegs.methods.parts.prompt import PHOTO_LENGTH, LearnablePrompt
from sealegs.methods.parts.templates import Wordings
from sealegs.methods.parts.views import MOST_VIEWS, all_views, crop_features, surest_count
from sealegs.model.clip import Model

_ADAM_EPSILON = 1e-8


class TPTOptions(Options):
    views: int = Field(64, ge=2, le=MOST_VIEWS)
    """The model's own view, and random crops with flips to make up this number."""
    keep: float = Field(0.1, gt=0, le=1)
    """The share of the views, those of lowest entropy, that the loss is taken over."""
    augmix: bool = False
    """Also pass the random crops through AugMix, as TPT's authors do on sets other than ImageNet's."""
    lr: float = Field(5e-3, ge=0, le=1)
    """The learning rate of the one AdamW step."""
    weight_decay: float = Field(0.01, ge=0, le=1)
    """The weight decay of AdamW."""


class TPT(Method[TPTOptions]):
    """Tunes the prompt for each image alone, so that its surest views agree, and then forgets.

    Shu et al., "Test-Time Prompt Tuning for Zero-Shot Generalization in Vision-Language Models",
    NeurIPS 2022.

    Cost: 64 image passes, two text passes forward and one backward, an image.

    One setting serves all sets, so AugMix is off unless it is asked for.
    """

    options_type = TPTOptions

    def __init__(self, model: Model, classes: Wordings, options: TPTOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self._prompt = LearnablePrompt(model, classes, PHOTO_LENGTH, seed)
        self._start = self._prompt.context

    def features(self) -> Mapping[str, Feature]:
        views = crop_features(self.model, self.options.views, self.seed, augmix=self.options.augmix)
        return {**super().features(), **views}

    def predict(self, batch: Batch) -> Tensor:
        return torch.cat([self._predict_one(views) for views in all_views(batch)])

    def _predict_one(self, views: Tensor) -> Tensor:
        gradient, options = self._gradient(views), self.options
        # AdamW's first step: its two moments, once corrected, are the gradient and its square.
        direction = gradient / (gradient.abs() + _ADAM_EPSILON)
        self._prompt.context = self._start - options.lr * (options.weight_decay * self._start + direction)
        with torch.no_grad():
            return self.model.probabilities(views[:1], self._prompt.class_embeddings())

    def _gradient(self, views: Tensor) -> Tensor:
        self._prompt.context = self._start
        logits = self.model.logits(views, self._prompt.class_embeddings())
        surest = entropy(logits).argsort(stable=True)[: surest_count(len(views), self.options.keep)]
        return self._prompt.gradient(marginal_entropy(logits[surest]))


METHOD = TPT
