"""A student prompt that SGD tunes, and a teacher prompt that follows it slowly."""

from collections.abc import Mapping
from typing import TypeVar

import torch
from pydantic import Field
from torch import Tensor

from sealegs.methods.parts.descent import Descent, DescentOptions, TunedPrompt
from sealegs.methods.parts.templates import Wordings
from sealegs.model.clip import Model


class MeanTeacherOptions(DescentOptions):
    lr: float
    teacher_decay: float = Field(0.999, ge=0, le=1)
    """The share of the old teacher that each step keeps."""


MeanTeacherOptionsT = TypeVar("MeanTeacherOptionsT", bound=MeanTeacherOptions)


class MeanTeacher(Descent[MeanTeacherOptionsT]):
    def __init__(self, model: Model, classes: Wordings, options: MeanTeacherOptionsT, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self.student = TunedPrompt(model, classes)
        self._teacher = TunedPrompt(model, classes)
        self.tune(self.student, options.lr)

    @torch.no_grad()
    def teacher_logits(self, embeddings: Tensor) -> Tensor:
        return self.model.logits(embeddings, self._teacher.prompt.class_embeddings())

    @torch.no_grad()
    def follow(self, student: Tensor) -> None:
        self._teacher.move_to(self._teacher.values.lerp(student, 1 - self.options.teacher_decay))

    def state(self) -> dict[str, Tensor]:
        return {**super().state(), "teacher": self._teacher.values}

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        super().restore(state)
        self._teacher.move_to(state["teacher"])
