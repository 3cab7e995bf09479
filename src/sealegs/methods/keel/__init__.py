from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import Field
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.methods.keel.consensus import Consensus, calibrating_temperature
from sealegs.methods.keel.memory import RecentImages
from sealegs.methods.keel.sequence import along_sequence
from sealegs.methods.parts.method import LearningMethod
from sealegs.methods.parts.options import FewTemplatesOptions
from sealegs.methods.parts.templates import Wordings
from sealegs.model.backbones import DEFAULT_MODEL
from sealegs.model.clip import Model

_FRAMES_IN_A_CHAIN = 100
# Fewer give too poor a whitening to keep, and are quick to fit again with the queue.
_LEAST_FOR_A_BASE = 100


class KeelOptions(FewTemplatesOptions):
    sequence: bool = False
    """Consecutive frames tend to show one class, as in video, so each may borrow from those beside it."""
    second_encoder: Literal["none", "dinov2"] = "none"
    """A self-supervised encoder whose features join the model's, as with a model named MODEL+dinov2."""
    memory: int = Field(4096, ge=2, le=65536)
    """The most images that it remembers. An update's time grows as the square of this."""
    bias_weight: float = Field(0.5, ge=0, le=1)
    """How much is taken off a class's logit of what it scores on other classes' images."""
    gaussian_weight: float = Field(0.3, ge=0, le=100)
    """The weight of the Gaussians' log-likelihood."""
    neighbour_weight: float = Field(4.0, ge=0, le=100)
    """The weight of the neighbours' votes."""
    rounds: int = Field(6, ge=1, le=100)
    """How often the remembered images are assigned again."""
    batch_size: int = Field(100, ge=1, le=4096)
    """Images to an update."""


@dataclass(frozen=True)
class _Fit:
    consensus: Consensus
    temperature: float


class Keel(LearningMethod[KeelOptions]):
    """Corrects zero-shot by what the latest images show: each class's bias, its Gaussian, and neighbours.

    Ours. It remembers embeddings and no labels, so a mistake does not outlive its update.

    Cost: for each batch with a new image, all pairs of remembered images are compared.
    """

    options_type = KeelOptions
    default_model = DEFAULT_MODEL
    keeps_twin_classes = False

    def __init__(self, model: Model, classes: Wordings, options: KeelOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self.rows_together = _FRAMES_IN_A_CHAIN if options.sequence else 1
        widths = {name: feature.width or 0 for name, feature in self.features().items()}
        self._memory = RecentImages(options.memory, widths, model.device)
        self._fit: _Fit | None = None

    def features(self) -> Mapping[str, Feature]:
        name = self.options.second_encoder
        return self.model.features_with(None if name == "none" else name)

    def learn(self, batch: Batch) -> None:
        if self._memory.add(batch):
            self._fit = None

    def fit(self, batches: Iterable[Batch]) -> None:
        """The batches come in a random order, so those that fill the memory are a fair sample of all."""
        room = self._memory.capacity
        for batch in batches:
            self._fit = None
            if (room := room - self._memory.add(batch)) <= 0:
                break

    def predict(self, batch: Batch) -> Tensor:
        return self._probabilities(self._of_memory(), batch)

    def predict_queued(self, earlier: Batch, frames: Batch) -> Tensor:
        """The queue counts at once. Left out, a new class would lose its frames to those already seen."""
        queue, fit = Batch.join([earlier, frames]), self._of_memory()
        if len(unseen := self._memory.unseen(queue)):
            if fit and len(self._memory.images) >= _LEAST_FOR_A_BASE:
                logits = self.zero_shot_logits(unseen)
                fit = _Fit(Consensus(unseen, logits, self.options, fit.consensus), fit.temperature)
            else:
                fit = self._fitted(Batch.join([self._memory.images, unseen]))
        return self._probabilities(fit, queue if self.options.sequence else frames)[-len(frames) :]

    def _of_memory(self) -> _Fit | None:
        if self._fit is None and len(self._memory.images):
            self._fit = self._fitted(self._memory.images)
        return self._fit

    def _fitted(self, images: Batch) -> _Fit:
        logits = self.zero_shot_logits(images)
        consensus = Consensus(images, logits, self.options)
        return _Fit(consensus, calibrating_temperature(consensus.own_scores, logits))

    def _probabilities(self, fit: _Fit | None, batch: Batch) -> Tensor:
        logits = self.zero_shot_logits(batch)
        if fit is None:
            return logits.softmax(dim=1)
        scores = fit.consensus.scores(batch, logits) / fit.temperature
        if self.options.sequence:
            scores = along_sequence(scores, fit.consensus.likeness(batch))
        return scores.softmax(dim=1)

    def state(self) -> dict[str, Tensor]:
        return self._memory.state()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._memory.restore(state)
        self._fit = None


METHOD = Keel
