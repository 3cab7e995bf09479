from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from sealegs.batch import Batch
from sealegs.methods.parts.averaging import Average, BetaAverage, ExponentialAverage, GaussianAverage
from sealegs.methods.parts.losses import conjugate_loss, distillation_loss, entropy, pseudo_label_loss
from sealegs.methods.parts.method import LearningMethod
from sealegs.methods.parts.options import Options
from sealegs.methods.parts.prompt import LearnablePrompt
from sealegs.methods.parts.sgd import SGD
from sealegs.methods.parts.templates import Templates, Wordings, chosen_templates
from sealegs.model.clip import Model
from sealegs.model.devices import known_false


class SCPOptions(Options):
    prompt_length: int = Field(4, ge=1, le=64)
    """Learned tokens. Up to 4 start as the words of "a photo of a"; more start at random."""
    templates: Templates = 10
    """The teacher's fixed list: how many built-in templates (0 turns it off), or your own, joined by |."""
    alpha: float = Field(1.0, ge=0)
    """The gate: an image gives a pseudo-label if its entropy is below this, in nats."""
    averaging: Literal["gaussian", "ema", "bma", "none"] = "gaussian"
    """How the prompts of successive steps are averaged: gaussian, ema, bma or none."""
    sigma: float = Field(1.0, gt=0, le=100)
    """The width of the Gaussian average, in steps."""
    ema_decay: float = Field(0.5, ge=0, lt=1)
    """The share of the old average that ema keeps."""
    total_steps: int | None = Field(None, ge=1, le=10**9)
    """How many batches bma spans. A finite source supplies it; an open stream needs it."""
    ce_weight: float = Field(10.0, ge=0)
    """The weight of the pseudo-label loss."""
    grad_weight: float = Field(10.0, ge=0)
    """The weight of the gradient (conjugate pseudo-label) loss."""
    text_weight: float = Field(1000.0, ge=0)
    """The weight of the text (distillation) loss."""
    epsilon: float = Field(0.1, ge=0)
    """The Poly-1 coefficient of the gradient loss."""
    lr: NonNegativeFloat | Literal["auto"] = "auto"
    """The learning rate of SGD. auto is 1e-4 from six classes up, and falls to 2e-5 at two."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """The momentum of SGD."""
    weight_decay: float = Field(1e-4, ge=0)
    """The weight decay of SGD."""
    max_grad_norm: float = Field(500.0, ge=0)
    """A longer gradient is scaled down to this length (0 turns that off). It keeps few classes stable."""
    batch_size: int = Field(100, ge=1)
    """Images to a step."""

    def fixed_templates(self) -> tuple[str, ...]:
        # With the teacher off, they serve only as the zero-shot baseline.
        return chosen_templates(self.templates) or super().fixed_templates()


class SCP(LearningMethod[SCPOptions]):
    """Tunes a short prompt on its own confident predictions, held close to a teacher of fixed prompts.

    Wang, Zuo, Fang and Lu, "Towards Robustness Prompt Tuning with Fully Test-Time Adaptation for CLIP's
    Zero-Shot Generalization", ACM MM 2024, doi:10.1145/3664647.3681213.

    Cost: one packed text pass, forward and backward, a batch. The image encoder is never trained.

    It follows the supplement's Algorithm 1. The learning rate, the cap on the gradient, the weight of
    the gradient loss, the Gaussian's formula and the choice of templates are ours: docs/scp.md gives the
    source of each part.
    """

    options_type = SCPOptions

    def __init__(self, model: Model, classes: Wordings, options: SCPOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self.prompt = LearnablePrompt(model, classes, options.prompt_length, seed)
        lr = _stable_rate(len(classes)) if options.lr == "auto" else options.lr
        self._sgd = SGD(self.prompt.context, lr, options.momentum, nesterov=False)
        self._average = _average(options, self.prompt.context)

    def learn(self, batch: Batch) -> None:
        context, velocity = self.prompt.context, self._sgd.velocity
        student = self.model.logits(batch.embeddings, self.prompt.class_embeddings())
        confident = entropy(student) < self.options.alpha
        if not known_false(any_confident := confident.any()):
            gradient = self._gradient(batch, student, confident)
            stepped = self._sgd.step(context, gradient + self.options.weight_decay * context)
            context = torch.where(any_confident, stepped, context)
            self._sgd.velocity = torch.where(any_confident, self._sgd.velocity, velocity)
        # Its graph would otherwise outlive the next forward pass: see LearnablePrompt.gradient.
        del student
        self.prompt.move_to(self._average.add(context))

    def rest(self) -> None:
        self.prompt.drop_graph()

    def _gradient(self, batch: Batch, student: Tensor, confident: Tensor) -> Tensor:
        """The gradient of equation 16, within its cap."""
        options = self.options
        loss = options.ce_weight * pseudo_label_loss(student, confident)
        loss = loss + options.grad_weight * conjugate_loss(student, options.epsilon, confident)
        if options.templates:
            loss = loss + options.text_weight * distillation_loss(student, self.zero_shot_logits(batch))
        gradient = self.prompt.gradient(loss)
        if options.max_grad_norm:
            gradient = gradient * (options.max_grad_norm / gradient.norm()).clamp(max=1)
        return gradient

    @torch.no_grad()
    def predict(self, batch: Batch) -> Tensor:
        return self.model.probabilities(batch.embeddings, self.prompt.class_embeddings())

    def expect(self, batches: int | None) -> None:
        self._average.expect(batches, self.prompt.context)

    def state(self) -> dict[str, Tensor]:
        return {"prompt": self.prompt.context, "velocity": self._sgd.velocity, **self._average.state()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.prompt.context = state["prompt"]
        self._sgd.velocity = state["velocity"]
        self._average.restore(state)


def _stable_rate(class_count: int) -> float:
    """The text loss steepens as 1 / K. With few classes, steps at the full rate overshoot and diverge."""
    return 1e-4 * min(1, (class_count - 1) / 5)


def _average(options: SCPOptions, start: Tensor) -> Average:
    match options.averaging:
        case "gaussian":
            return GaussianAverage(start, options.sigma)
        case "ema":
            return ExponentialAverage(start, options.ema_decay)
        case "bma":
            return BetaAverage(start, options.total_steps)
        case "none":
            return Average()


METHOD = SCP
