from collections.abc import Mapping

from pydantic import Field
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.methods.parts.method import Method
from sealegs.methods.parts.options import FewTemplatesOptions
from sealegs.methods.parts.views import MOST_VIEWS, all_views, crop_features
from sealegs.model.backbones import DEFAULT_MODEL


class ZeroShotOptions(FewTemplatesOptions):
    views: int = Field(1, ge=1, le=MOST_VIEWS)
    """Above 1, the mean over the model's own view and the random crops that tpt, memo and zero see."""


class ZeroShot(Method[ZeroShotOptions]):
    """The model alone: each image takes the class whose text is nearest. Nothing is learned.

    Radford et al., "Learning Transferable Visual Models From Natural Language Supervision", 2021.

    Cost: one text pass a template, once.

    CLIP's own ensemble normalises each template's embedding before the mean. This one averages first,
    as SCP's teacher does, so that the two are the same classifier.
    """

    options_type = ZeroShotOptions
    default_model = DEFAULT_MODEL

    def features(self) -> Mapping[str, Feature]:
        return {**super().features(), **crop_features(self.model, self.options.views, self.seed)}

    def predict(self, batch: Batch) -> Tensor:
        return self.model.logits(all_views(batch), self.class_embeddings).softmax(dim=2).mean(dim=1)


METHOD = ZeroShot
