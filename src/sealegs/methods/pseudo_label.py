from pydantic import Field
from torch import Tensor

from sealegs.batch import Batch
from sealegs.methods.parts.descent import Descent, DescentOptions, TunedPrompt
from sealegs.methods.parts.losses import entropy, pseudo_label_loss
from sealegs.methods.parts.templates import Wordings
from sealegs.model.clip import Model


class PseudoLabelOptions(DescentOptions):
    lr: float = Field(1e-4, ge=0)
    """The learning rate of SGD."""
    alpha: float = Field(1.0, ge=0)
    """An image is accepted only if its entropy is below this, in nats."""
    min_confidence: float = Field(0.0, ge=0, lt=1)
    """And only if its highest probability is above this."""


class PseudoLabel(Descent[PseudoLabelOptions]):
    """Tunes the prompt on its own confident predictions, taken as true labels.

    Lee, "Pseudo-Label: The Simple and Efficient Semi-Supervised Learning Method for Deep Neural
    Networks", ICML workshop 2013.

    Cost: one text pass, forward and backward, a batch.

    Images are accepted by SCP's gate. The learning rate comes from our own search.
    """

    options_type = PseudoLabelOptions

    def __init__(self, model: Model, classes: Wordings, options: PseudoLabelOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self.tune(TunedPrompt(model, classes), options.lr)

    def learn(self, batch: Batch) -> None:
        if (gradient := self._gradient(batch)) is not None:
            self.descend(gradient)

    def _gradient(self, batch: Batch) -> Tensor | None:
        logits = self.tuned.logits(batch)
        sure = logits.softmax(dim=1).amax(dim=1) > self.options.min_confidence
        accepted = logits[sure & (entropy(logits) < self.options.alpha)]
        return self.tuned.gradient(pseudo_label_loss(accepted)) if len(accepted) else None


METHOD = PseudoLabel
