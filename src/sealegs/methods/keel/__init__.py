from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.methods.keel.consensus import Consensus
from sealegs.methods.keel.large_sets import Exemplars, SeenImages
from sealegs.methods.keel.memory import RecentImages, twins
from sealegs.methods.keel.sequence import along_sequence
from sealegs.methods.keel.strangers import Gate, Rivals
from sealegs.methods.keel.warning import weak_match
from sealegs.methods.parts.method import LearningMethod
from sealegs.methods.parts.options import FewTemplatesOptions
from sealegs.methods.parts.templates import Wordings
from sealegs.model.backbones import DEFAULT_MODEL
from sealegs.model.clip import Model

_FRAMES_IN_A_CHAIN = 100
# Fewer give too poor a whitening to keep, and are quick to fit again with the queue.
_LEAST_FOR_A_BASE = 100
_IMAGES_FOR_THE_GATE = 1024
_LATEST, _SEEN = "latest.", "seen"


class KeelOptions(FewTemplatesOptions):
    set_aside: bool = True
    """An image of none of the classes gets no label, and teaches nothing. Turn it off if there are none."""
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
    size_weight: float = Field(0.7, ge=0, le=100)
    """The weight of the pull towards the size that a class is expected to have."""
    rounds: int = Field(6, ge=1, le=100)
    """How often the remembered images are assigned again."""
    batch_size: int = Field(100, ge=1, le=4096)
    """Images to an update."""


class Keel(LearningMethod[KeelOptions]):
    """Corrects zero-shot by what the latest images show, and only as far as they give reason to.

    Ours. It remembers embeddings and no labels, so a mistake does not outlive its update.

    Cost: for each batch with a new image, all pairs of remembered images are compared.
    """

    options_type = KeelOptions
    default_model = DEFAULT_MODEL
    keeps_twin_classes = False

    def __init__(self, model: Model, classes: Wordings, options: KeelOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self.rows_together = _FRAMES_IN_A_CHAIN if options.sequence else 1
        self._rivals = Rivals.of(model, self.class_embeddings) if options.set_aside else None
        self._memory, self._seen = self._empty(options.memory), SeenImages(options.memory)
        self._latest = self._empty(min(options.memory, _IMAGES_FOR_THE_GATE) if self._rivals else 0)
        """The gate's sample holds strangers too, which the memory does not."""
        self._consensus: Consensus | None = None
        self._gate: Gate | None = None

    def features(self) -> Mapping[str, Feature]:
        name = self.options.second_encoder
        return self.model.features_with(None if name == "none" else name)

    def learn(self, batch: Batch) -> None:
        self._show_gate(batch)
        if self._memory.add(self._known(self._memory.unseen(batch))):
            self._consensus = None

    def fit(self, batches: Iterable[Batch]) -> None:
        """The batches come in a random order, so the first are a fair sample of all."""
        batches = iter(batches)
        if not (first := list(islice(batches, max(self._latest.capacity // self.batch_size, 1)))):
            return
        self._show_gate(Batch.join(first))
        sample, seen = self._empty(self._memory.capacity), SeenImages(self._memory.capacity)
        exemplars = Exemplars(sample.capacity, len(self.class_embeddings), self.zero_shot_logits)
        for batch in chain(first, batches):
            seen.add(batch)
            exemplars.consider(batch)
            if len(sample.images) < sample.capacity:
                sample.add(self._known(batch))
        chosen = sample.images
        if len(chosen) < sample.capacity:
            # Part of the old memory stays, and still speaks for the images that it was drawn from.
            seen.merge(self._seen)
        elif len(surest := self._known(exemplars.images())):
            others = chosen[~twins(chosen.embeddings, surest.embeddings).any(dim=1)]
            chosen = Batch.join([others, surest])[-sample.capacity :]
        self._memory.add(chosen)
        self._seen, self._consensus = seen, None

    def predict(self, batch: Batch) -> Tensor:
        return self._probabilities(self._of_memory(), batch, self._seen.holds(batch))

    def predict_queued(self, earlier: Batch, frames: Batch) -> Tensor:
        """The queue counts at once. Left out, a new class would lose its frames to those already seen."""
        queue, consensus = Batch.join([earlier, frames]), self._of_memory()
        if len(unseen := self._known(self._memory.unseen(queue), queue)):
            if consensus and len(self._memory.images) >= _LEAST_FOR_A_BASE:
                consensus = self._fitted(unseen, consensus)
            else:
                consensus = self._fitted(Batch.join([self._memory.images, unseen]))
        return self._probabilities(consensus, queue if self.options.sequence else frames)[-len(frames) :]

    def strangers(self, frames: Batch, earlier: Batch | None = None) -> Tensor:
        gate = self._gate_with(None if earlier is None else Batch.join([earlier, frames]))
        return gate.strangers(frames, self.zero_shot_logits(frames)) if gate else super().strangers(frames)

    def warning(self) -> str | None:
        return weak_match(self._of_memory())

    def state(self) -> dict[str, Tensor]:
        latest = {_LATEST + name: tensor for name, tensor in self._latest.state().items()}
        return {**self._memory.state(), **latest, _SEEN: self._seen.state()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """A state of 0.1.0 holds the memory alone, whose latest images then serve the gate."""
        self._memory.restore(state)
        if latest := {name.removeprefix(_LATEST): t for name, t in state.items() if name.startswith(_LATEST)}:
            self._latest.restore(latest)
        else:
            first = max(len(self._memory.images) - self._latest.capacity, 0)
            self._latest.images = self._memory.images[first:]
        self._seen = SeenImages(self._memory.capacity, state.get(_SEEN))
        self._consensus = self._gate = None

    def _empty(self, capacity: int) -> RecentImages:
        widths = {name: feature.width or 0 for name, feature in self.features().items()}
        return RecentImages(capacity, widths, self.model.device)

    def _show_gate(self, batch: Batch) -> None:
        if self._rivals and self._latest.add(batch):
            self._gate = None

    def _gate_with(self, queue: Batch | None) -> Gate | None:
        """Queued frames count only while the gate has few images of its own."""
        if self._rivals is None:
            return None
        images = self._latest.images
        if queue and len(images) < _LEAST_FOR_A_BASE and len(new := self._latest.unseen(queue)):
            return Gate(self._rivals, images := Batch.join([images, new]), self.zero_shot_logits(images))
        self._gate = self._gate or Gate(self._rivals, images, self.zero_shot_logits(images))
        return self._gate

    def _known(self, batch: Batch, queue: Batch | None = None) -> Batch:
        """Leave the strangers out."""
        gate = self._gate_with(queue) if len(batch) else None
        return batch[~gate.strangers(batch, self.zero_shot_logits(batch))] if gate else batch

    def _of_memory(self) -> Consensus | None:
        if self._consensus is None and len(self._memory.images):
            self._consensus = self._fitted(self._memory.images)
        return self._consensus

    def _fitted(self, images: Batch, base: Consensus | None = None) -> Consensus | None:
        """If all the names read alike, there is one class, and nothing to choose between."""
        logits = self.zero_shot_logits(images)
        return Consensus(images, logits, self.options, base) if logits.shape[1] > 1 else None

    def _probabilities(self, consensus: Consensus | None, batch: Batch, seen: Tensor | None = None) -> Tensor:
        logits = self.zero_shot_logits(batch)
        if consensus is None:
            return logits.softmax(dim=1)
        probabilities = consensus.probabilities(batch, logits, seen)
        if not self.options.sequence:
            return probabilities
        scores = probabilities.clamp(min=torch.finfo().tiny).log()
        return along_sequence(scores, consensus.graph.likeness(batch)).softmax(dim=1)


METHOD = Keel
