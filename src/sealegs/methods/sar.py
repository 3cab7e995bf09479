import math
from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from sealegs.batch import Batch
from sealegs.methods.parts.descent import Descent, PromptOrNormOptions, Tuned, TunedNorms, TunedPrompt
from sealegs.methods.parts.losses import entropy
from sealegs.methods.parts.method import copy_of
from sealegs.methods.parts.templates import Wordings
from sealegs.model.clip import Model

_PROMPT_RATE, _VIT_RATE, _RESNET_RATE = 1e-4, 1e-3, 2.5e-4
_NO_LOSS_YET = -1.0


class SAROptions(PromptOrNormOptions):
    lr: NonNegativeFloat | Literal["auto"] = "auto"
    """The learning rate of SGD. auto is 1e-4 for the prompt; for norm layers, 1e-3, or 2.5e-4 on RN50."""
    margin: float = Field(0.4, ge=0)
    """An image is reliable if its entropy is below this times ln K."""
    radius: float = Field(0.05, ge=0)
    """How far uphill the gradient is taken."""
    reset_below: float = Field(0.2, ge=0)
    """A running mean of the loss below this counts as collapse, and all is reset (0 turns that off)."""


class SAR(Descent[SAROptions]):
    """Lowers the entropy of reliable images at a point a little uphill, and starts again on collapse.

    Niu et al., "Towards Stable Test-Time Adaptation in Dynamic Wild World", ICLR 2023.

    Cost: two text passes, forward and backward, a batch. With tune=norm, instead, six image passes
    forward and two backward, an image.

    The original tunes norm layers, all but the top ones. The prompt's learning rate comes from our own
    search. Where CLIP is sure of most images the loss starts below 0.2, and SAR resets at every step.
    """

    options_type = SAROptions

    def __init__(self, model: Model, classes: Wordings, options: SAROptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        tuned: Tuned
        if options.tune == "norm":
            tuned = TunedNorms(model, self.class_embeddings, skip_top=True)
            auto_rate = _RESNET_RATE if tuned.mixes_rows else _VIT_RATE
        else:
            tuned, auto_rate = TunedPrompt(model, classes), _PROMPT_RATE
        self.tune(tuned, auto_rate if options.lr == "auto" else options.lr, nesterov=False)
        self._bound = options.margin * math.log(len(classes))
        self._mean_loss = torch.tensor(_NO_LOSS_YET, device=model.device)
        self._start = copy_of(self.state())

    def learn(self, batch: Batch) -> None:
        here = self.tuned.values
        reliable, _, uphill = self._reliable_entropy(batch, among=torch.tensor(True))
        if uphill is None:
            return
        self.tuned.move_to(here + self.options.radius * uphill / (uphill.norm() + 1e-12))
        _, loss, gradient = self._reliable_entropy(batch, among=reliable)
        if gradient is None:
            self.tuned.move_to(here)
            return
        self._mean_loss = loss if self._mean_loss == _NO_LOSS_YET else 0.9 * self._mean_loss + 0.1 * loss
        if self._mean_loss < self.options.reset_below:
            self.sgd.velocity, self._mean_loss = self._start["velocity"], self._start["mean_loss"]
            self.tuned.move_to(self._start["values"])
        else:
            self.tuned.move_to(self.sgd.step(here, gradient))

    def _reliable_entropy(self, batch: Batch, among: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Find the reliable images, their mean entropy, and its gradient if there are any."""
        entropies = entropy(self.tuned.logits(batch))
        reliable = among & (entropies < self._bound)
        loss = entropies[reliable].mean()
        return reliable, loss.detach(), self.tuned.gradient(loss) if reliable.any() else None

    def state(self) -> dict[str, Tensor]:
        return {**super().state(), "mean_loss": self._mean_loss}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        super().restore(state)
        self._mean_loss = state["mean_loss"]


METHOD = SAR
