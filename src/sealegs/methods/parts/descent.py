"""What the gradient baselines share: one vector of values that SGD tunes, labelled before each step."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal, TypeVar

import torch
from pydantic import Field
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.methods.parts.method import LearningMethod
from sealegs.methods.parts.options import Options
from sealegs.methods.parts.prompt import PHOTO_LENGTH, LearnablePrompt
from sealegs.methods.parts.sgd import SGD
from sealegs.methods.parts.templates import Wordings
from sealegs.methods.parts.views import PIXELS, pixel_feature
from sealegs.model.clip import Model
from sealegs.model.norm_layers import NormLayers


class Tuned(ABC):
    """The part of CLIP that a method tunes."""

    mixes_rows = False

    @property
    @abstractmethod
    def values(self) -> Tensor: ...

    @abstractmethod
    def move_to(self, values: Tensor) -> None: ...

    @abstractmethod
    def logits(self, batch: Batch) -> Tensor:
        """B x K, with a graph to the values unless gradients are off."""

    @abstractmethod
    def gradient(self, loss: Tensor) -> Tensor: ...

    def features(self) -> Mapping[str, Feature]:
        return {}

    def rest(self) -> None:  # noqa: B027
        """Free what is kept only to speed up the next step."""


class TunedPrompt(Tuned):
    """The four vectors that start as "a photo of a"."""

    def __init__(self, model: Model, classes: Wordings) -> None:
        self._model = model
        self.prompt = LearnablePrompt(model, classes, PHOTO_LENGTH, seed=0)

    @property
    def values(self) -> Tensor:
        return self.prompt.context

    def move_to(self, values: Tensor) -> None:
        self.prompt.move_to(values)

    def logits(self, batch: Batch) -> Tensor:
        return self._model.logits(batch.embeddings, self.prompt.class_embeddings())

    def gradient(self, loss: Tensor) -> Tensor:
        return self.prompt.gradient(loss)

    def rest(self) -> None:
        self.prompt.drop_graph()


class TunedNorms(Tuned):
    """The scale and shift of the image encoder's norm layers, under fixed class embeddings."""

    def __init__(self, model: Model, class_embeddings: Tensor, *, skip_top: bool) -> None:
        self._model = model
        self._class_embeddings = class_embeddings
        self._layers = NormLayers(model, skip_top=skip_top)
        self.mixes_rows = self._layers.mixes_rows
        self.move_to(self._layers.start())

    @property
    def values(self) -> Tensor:
        return self._values.detach()

    def move_to(self, values: Tensor) -> None:
        self._values = values.detach().requires_grad_()

    def logits(self, batch: Batch) -> Tensor:
        embeddings = self._layers.embed(batch.tensors[PIXELS], self._values)
        return self._model.logits(embeddings, self._class_embeddings)

    def gradient(self, loss: Tensor) -> Tensor:
        return torch.autograd.grad(loss, self._values)[0]

    def features(self) -> Mapping[str, Feature]:
        return pixel_feature(self._model)


class DescentOptions(Options):
    momentum: float = Field(0.9, ge=0, lt=1)
    """The momentum of SGD."""
    batch_size: int = Field(100, ge=1, le=10**6)
    """Images to a step."""


class PromptOrNormOptions(DescentOptions):
    tune: Literal["prompt", "norm"] = "prompt"
    """prompt, or norm for the image encoder's norm layers: the original form, which needs pixels."""


DescentOptionsT = TypeVar("DescentOptionsT", bound=DescentOptions)


class Descent(LearningMethod[DescentOptionsT]):
    """A subclass calls `tune` once, and then `descend` with each batch's loss."""

    labels_first: ClassVar[bool] = True

    def tune(self, tuned: Tuned, lr: float, *, nesterov: bool = True) -> None:
        self.tuned = tuned
        self.sgd = SGD(tuned.values, lr, self.options.momentum, nesterov=nesterov)
        if tuned.mixes_rows:
            self.rows_together = self.batch_size

    def descend(self, gradient: Tensor) -> None:
        self.tuned.move_to(self.sgd.step(self.tuned.values, gradient))

    def rest(self) -> None:
        self.tuned.rest()

    def features(self) -> Mapping[str, Feature]:
        return {**super().features(), **self.tuned.features()}

    @torch.no_grad()
    def predict(self, batch: Batch) -> Tensor:
        return self.tuned.logits(batch).softmax(dim=1)

    def state(self) -> dict[str, Tensor]:
        return {"values": self.tuned.values, "velocity": self.sgd.velocity}

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.tuned.move_to(state["values"])
        self.sgd.velocity = state["velocity"]
