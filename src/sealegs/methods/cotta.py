from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.methods.parts.losses import symmetric_teacher_loss, teacher_loss
from sealegs.methods.parts.mean_teacher import MeanTeacher, MeanTeacherOptions
from sealegs.methods.parts.templates import Wordings
from sealegs.methods.parts.views import MOST_VIEWS, PIXELS, generator_for, jittered, pixel_feature
from sealegs.model.clip import Model

_LOSSES = {"sce": symmetric_teacher_loss, "ce": teacher_loss}


class CoTTAOptions(MeanTeacherOptions):
    lr: float = Field(1e-2, ge=0)
    """The learning rate of SGD."""
    loss: Literal["sce", "ce"] = "sce"
    """The student's loss against the teacher: symmetric (sce) or plain (ce) cross-entropy."""
    augment_below: float = Field(0.1, ge=0, le=1)
    """The teacher reads augmented copies if plain CLIP's mean confidence in the batch is below this."""
    copies: int = Field(32, ge=1, le=MOST_VIEWS)
    """How many augmented copies."""
    restore_share: float = Field(0.001, ge=0, le=1)
    """The chance, at each step, that a value of the prompt returns to where it started."""


class CoTTA(MeanTeacher[CoTTAOptions]):
    """A student prompt learns from a slow teacher, which gives the labels. Random values are put back.

    Wang, Fink, Van Gool and Dai, "Continual Test-Time Domain Adaptation", CVPR 2022.

    Cost: two text passes forward and one backward, a batch; 32 image passes an image in an unsure batch.

    The original tunes every weight. The prompt's learning rate comes from our own search. CLIP is seldom
    unsure enough for the copies, and the teacher takes thousands of batches to move far.
    """

    options_type = CoTTAOptions

    def __init__(self, model: Model, classes: Wordings, options: CoTTAOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self.rows_together = options.batch_size
        self._start = self.student.values
        self._steps = torch.tensor(0, device=model.device)

        # A batch is labelled and then learned from, with the same copies.
        @lru_cache(options.batch_size)
        def mean_of_copies(pixels: bytes) -> Tensor:
            crop = torch.frombuffer(bytearray(pixels), dtype=torch.uint8).view(3, *model.image.size)
            return model.image.embed(jittered(crop, options.copies, seed)).mean(dim=0)

        self._mean_of_copies = mean_of_copies

    def features(self) -> Mapping[str, Feature]:
        return {**super().features(), **pixel_feature(self.model)}

    def predict(self, batch: Batch) -> Tensor:
        return self._targets(batch).softmax(dim=1)

    def learn(self, batch: Batch) -> None:
        loss = _LOSSES[self.options.loss]
        gradient = self.student.gradient(loss(self.student.logits(batch), self._targets(batch)))
        stepped = self.sgd.step(self.student.values, gradient)
        self.follow(stepped)
        draws = torch.rand(stepped.shape, generator=generator_for(self.seed, b"%d" % int(self._steps)))
        restored = draws.to(stepped.device) < self.options.restore_share
        self.student.move_to(torch.where(restored, self._start, stepped))
        self._steps = self._steps + 1

    def _targets(self, batch: Batch) -> Tensor:
        confidence = self.zero_shot_logits(batch).softmax(dim=1).amax(dim=1).mean()
        if confidence >= self.options.augment_below:
            return self.teacher_logits(batch.embeddings)
        # Logits are linear in the embedding, so their mean over the copies is the mean embedding's.
        crops = batch.tensors[PIXELS].cpu().numpy()
        return self.teacher_logits(torch.stack([self._mean_of_copies(crop.tobytes()) for crop in crops]))

    def state(self) -> dict[str, Tensor]:
        return {**super().state(), "steps": self._steps}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        super().restore(state)
        self._steps = state["steps"]


METHOD = CoTTA
