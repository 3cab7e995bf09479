from typing import Literal

from pydantic import NonNegativeFloat

from sealegs.batch import Batch
from sealegs.methods.parts.descent import Descent, PromptOrNormOptions, TunedNorms, TunedPrompt
from sealegs.methods.parts.losses import entropy
from sealegs.methods.parts.templates import Wordings
from sealegs.model.clip import Model

_AUTO_RATES = {"prompt": 3e-5, "norm": 2.5e-4}


class TentOptions(PromptOrNormOptions):
    lr: NonNegativeFloat | Literal["auto"] = "auto"
    """The learning rate of SGD. auto is 3e-5 for the prompt, and 2.5e-4 for norm layers."""


class Tent(Descent[TentOptions]):
    """Lowers the entropy of its own predictions, one step a batch.

    Wang, Shelhamer, Liu, Olshausen and Darrell, "Tent: Fully Test-Time Adaptation by Entropy
    Minimization", ICLR 2021.

    Cost: one text pass, forward and backward, a batch. With tune=norm, instead, four image passes
    forward and one backward, an image.

    The original tunes norm layers. The prompt's learning rate comes from our own search.
    """

    options_type = TentOptions

    def __init__(self, model: Model, classes: Wordings, options: TentOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        lr = _AUTO_RATES[options.tune] if options.lr == "auto" else options.lr
        if options.tune == "norm":
            self.tune(TunedNorms(model, self.class_embeddings, skip_top=False), lr)
        else:
            self.tune(TunedPrompt(model, classes), lr)

    def learn(self, batch: Batch) -> None:
        self.descend(self.tuned.gradient(entropy(self.tuned.logits(batch)).mean()))


METHOD = Tent
