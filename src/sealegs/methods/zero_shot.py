from pydantic import field_validator
from torch import Tensor

from sealegs.batch import Batch
from sealegs.methods.parts.method import Method, Wordings
from sealegs.methods.parts.options import Options
from sealegs.methods.parts.templates import Templates, chosen_templates, embed_classes
from sealegs.model.clip import Model


class ZeroShotOptions(Options):
    templates: Templates = 10
    """How many built-in templates to average (1 is "a photo of a {}."), or your own, joined by |."""

    @field_validator("templates")
    @classmethod
    def _at_least_one(cls, templates: Templates) -> Templates:
        if not templates:
            raise ValueError("zero-shot needs at least one")
        return templates


class ZeroShot(Method[ZeroShotOptions]):
    """Plain CLIP: each image takes the class whose text is nearest. Nothing is learned.

    Radford et al., "Learning Transferable Visual Models From Natural Language Supervision", 2021.

    Cost: one text pass a template, once.

    CLIP's own ensemble normalises each template's embedding before the mean. This one averages first,
    as SCP's teacher does, so that the two are the same classifier.
    """

    options_type = ZeroShotOptions

    def __init__(self, model: Model, classes: Wordings, options: ZeroShotOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self._classes = embed_classes(model, classes, chosen_templates(options.templates))

    def predict(self, batch: Batch) -> Tensor:
        return self.zero_shot(batch)

    def zero_shot(self, batch: Batch) -> Tensor:
        return self.model.probabilities(batch.embeddings, self._classes)


METHOD = ZeroShot
