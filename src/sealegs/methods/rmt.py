import math
from collections.abc import Mapping

import torch
from PIL.Image import Image
from pydantic import Field
from torch import Tensor
from torch.nn.functional import linear, normalize

from sealegs.batch import Batch, Feature
from sealegs.methods.parts.losses import symmetric_teacher_loss
from sealegs.methods.parts.mean_teacher import MeanTeacher, MeanTeacherOptions
from sealegs.methods.parts.sgd import SGD
from sealegs.methods.parts.templates import Wordings
from sealegs.methods.parts.views import jittered
from sealegs.model.clip import Model

JITTERED = "jittered"
_WIDTH = 128


class RMTOptions(MeanTeacherOptions):
    lr: float = Field(3e-4, ge=0)
    """The learning rate of SGD, for the prompt and the projector."""
    temperature: float = Field(0.1, gt=0)
    """The temperature of the contrastive loss."""
    contrast_weight: float = Field(1.0, ge=0)
    """The weight of the contrastive loss."""


class RMT(MeanTeacher[RMTOptions]):
    """A student prompt learns from a slow teacher, while each image is drawn towards its nearest class.

    Döbler, Marsden and Yang, "Robust Mean Teacher for Continual and Gradual Test-Time Adaptation",
    CVPR 2023.

    Cost: two image passes an image; two text passes forward and one backward, a batch.

    This is an adaptation. The original tunes every weight, and reads labelled source images for its
    prototypes, warm-up and replay. CLIP has none to hand, so the prototypes are the student's own class
    embeddings, and there is no warm-up or replay. The learning rate comes from our own search.
    """

    options_type = RMTOptions

    def __init__(self, model: Model, classes: Wordings, options: RMTOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self._projector = _new_projector(model.dimensions, seed).to(model.device)
        self._projector_sgd = SGD(self._projector, options.lr, options.momentum, nesterov=True)

    def features(self) -> Mapping[str, Feature]:
        def prepare(image: Image) -> Tensor:
            return jittered(self.model.image.crop(image), 1, self.seed)[0]

        copy = Feature(prepare, self.model.image.embed, f"1 jittered copy, seed {self.seed}")
        return {**super().features(), JITTERED: copy}

    @torch.no_grad()
    def predict(self, batch: Batch) -> Tensor:
        return (self.student.logits(batch) + self.teacher_logits(batch.embeddings)).softmax(dim=1)

    def learn(self, batch: Batch) -> None:
        at_prompt, at_projector = self._gradients(batch)
        self._projector = self._projector_sgd.step(self._projector, at_projector)
        self.descend(at_prompt)
        self.follow(self.student.values)

    def _gradients(self, batch: Batch) -> tuple[Tensor, Tensor]:
        views = batch.embeddings, batch.tensors[JITTERED]
        prototypes = self.student.prompt.class_embeddings()
        teacher = self.teacher_logits(batch.embeddings)
        clean, augmented = (self.model.logits(view, prototypes) for view in views)
        loss = (symmetric_teacher_loss(clean, teacher) + symmetric_teacher_loss(augmented, teacher)) / 2
        projector = self._projector.detach().requires_grad_()
        triples = _project(torch.stack([*views, prototypes[clean.argmax(dim=1)]], dim=1), projector)
        loss = loss + self.options.contrast_weight * contrastive_loss(triples, self.options.temperature)
        (at_projector,) = torch.autograd.grad(loss, projector, retain_graph=True)
        return self.student.gradient(loss), at_projector

    def state(self) -> dict[str, Tensor]:
        return {
            **super().state(),
            "projector": self._projector,
            "projector_velocity": self._projector_sgd.velocity,
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        super().restore(state)
        self._projector, self._projector_sgd.velocity = state["projector"], state["projector_velocity"]


def contrastive_loss(groups: Tensor, temperature: float) -> Tensor:
    """Each of these B x members x width unit vectors should pick its own group out of all the rest."""
    count, members, _ = groups.shape
    vectors = groups.flatten(0, 1)
    itself = torch.eye(len(vectors), dtype=torch.bool, device=groups.device)
    log_p = (vectors @ vectors.T / temperature).masked_fill(itself, -torch.inf).log_softmax(dim=1)
    group = torch.arange(count, device=groups.device).repeat_interleave(members)
    return -log_p[(group[:, None] == group) & ~itself].mean()


def _new_projector(dimensions: int, seed: int) -> Tensor:
    """Draw both layers as torch.nn.Linear does, side by side, each with its bias as a last column."""
    generator = torch.Generator().manual_seed(seed)
    layers = [
        (2 * torch.rand(_WIDTH, inputs + 1, generator=generator) - 1) / math.sqrt(inputs)
        for inputs in (dimensions, _WIDTH)
    ]
    return torch.cat(layers, dim=1)


def _project(embeddings: Tensor, projector: Tensor) -> Tensor:
    first, second = projector.split([embeddings.shape[-1] + 1, _WIDTH + 1], dim=1)
    hidden = linear(embeddings, first[:, :-1], first[:, -1]).relu()
    return normalize(linear(hidden, second[:, :-1], second[:, -1]), dim=-1)


METHOD = RMT
