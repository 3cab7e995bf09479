from collections.abc import Iterable, Mapping
from copy import copy
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.methods.keel.consensus import Consensus
from sealegs.methods.keel.graph import Extension, Graph, Rows, linked
from sealegs.methods.keel.large_sets import Exemplars, SeenImages
from sealegs.methods.keel.memory import RecentImages, has_twin, repeated
from sealegs.methods.keel.queue import Queue
from sealegs.methods.keel.sequence import along_sequence
from sealegs.methods.keel.strangers import Gate, Rivals
from sealegs.methods.keel.taught.guests import guests_for
from sealegs.methods.keel.taught.lesson import Answered, Lesson
from sealegs.methods.keel.taught.outsiders import gates_log_odds
from sealegs.methods.keel.taught.questions import MOST_IMAGES, doubts_of, most_telling
from sealegs.methods.keel.taught.scene import Scene, Sight
from sealegs.methods.keel.warning import weak_match
from sealegs.methods.parts.method import TeachableMethod
from sealegs.methods.parts.options import FewTemplatesOptions
from sealegs.methods.parts.templates import Wordings
from sealegs.model.backbones import DEFAULT_MODEL
from sealegs.model.clip import Model

_FRAMES_IN_A_CHAIN = 100
# Fewer give too poor a whitening to keep, and are quick to fit again with the queue.
_LEAST_FOR_A_BASE = 100
_IMAGES_FOR_THE_GATE = 1024
_ROWS_AT_A_TIME = 2048
# With no gate, every image counts as one that a class fits well.
_MARGIN_WITH_NO_GATE = 5.0
_SHARE_THAT_ENDS_THE_WARNING, _SHARE_TURNED_AWAY_FOR_DOUBT = 0.5, 0.1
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


class _View(NamedTuple):
    """Images' rows in the consensus that labels them, and in the memory's own if those are at hand."""

    consensus: Consensus
    rows: Rows
    rows_in_memory: Rows | None


class Keel(TeachableMethod[KeelOptions]):
    """Corrects zero-shot by what the latest images show, and only as far as they give reason to.

    Ours. It remembers embeddings and none of its own labels, so a mistake does not outlive its update.
    It can be taught.

    Cost: for each batch with a new image, all pairs of remembered images are compared.
    """

    options_type = KeelOptions
    default_model = DEFAULT_MODEL
    keeps_twin_classes = False

    def __init__(self, model: Model, classes: Wordings, options: KeelOptions, seed: int) -> None:
        super().__init__(model, classes, options, seed)
        self.rows_together = _FRAMES_IN_A_CHAIN if options.sequence else 1
        self._rivals = Rivals.of(model, self.class_embeddings) if options.set_aside else None
        widths = {name: feature.width or 0 for name, feature in self.features().items()}
        self._memory, self._seen = (
            RecentImages(options.memory, widths, model.device),
            SeenImages(options.memory),
        )
        self._latest = self._memory.empty(min(options.memory, _IMAGES_FOR_THE_GATE) if self._rivals else 0)
        """The gate's sample holds strangers too, which the memory does not."""
        self._answers: tuple[Batch, Tensor] | None = None
        self._guests = Batch({})
        # Each of these is worked out when it is first needed, from the memory, the sample and the answers.
        self._gate: Gate | None = None
        self._consensus: Consensus | None = None
        self._scene: Scene | None = None
        self._lesson: Lesson | None = None
        self._queue: tuple[tuple[Consensus, Gate | None], Queue] | None = None

    def features(self) -> Mapping[str, Feature]:
        name = self.options.second_encoder
        return self.model.features_with(None if name == "none" else name)

    def learn(self, batch: Batch) -> None:
        self._show_gate(batch)
        if self._memory.add(self._known(self._memory.unseen(batch))):
            self._consensus = self._scene = self._lesson = None

    def fit(self, batches: Iterable[Batch]) -> None:
        """The batches come in a random order, so the first are a fair sample of all."""
        batches = iter(batches)
        if not (first := list(islice(batches, max(self._latest.capacity // self.batch_size, 1)))):
            return
        self._show_gate(Batch.join(first))
        sample, seen = self._memory.empty(self._memory.capacity), SeenImages(self._memory.capacity)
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
            others = chosen[~has_twin(chosen.embeddings, surest.embeddings)]
            chosen = Batch.join([others, surest])[-sample.capacity :]
        self._memory.add(chosen)
        self._seen = seen
        self._consensus = self._scene = self._lesson = None

    def teach(self, images: Batch, classes: Tensor) -> None:
        self._answers, self._lesson = (images, classes) if len(images) else None, None
        if self._answers is None:
            self._invite(Batch({}))

    def predict(self, batch: Batch) -> Tensor:
        return self.judge(batch)[0]

    def predict_queued(self, earlier: Batch, frames: Batch) -> Tensor:
        return self.judge(frames, earlier)[0]

    def judge(self, frames: Batch, earlier: Batch | None = None) -> tuple[Tensor, Tensor]:
        queue = None if earlier is None else Batch.join([earlier, frames])
        lesson, batch = self._of_answers(), queue if queue and self.options.sequence else frames
        logits = self.zero_shot_logits(batch)
        margins, view = self._view(batch, logits, queue)
        probabilities, strangers = logits.softmax(dim=1), margins < 0
        if view:
            consensus, rows, rows_in_memory = view
            scores, probabilities = consensus.verdict(rows, None if queue else self._seen.holds(batch))
            if lesson:
                sight = lesson.scene.sight(batch, rows_in_memory or lesson.scene.rows(batch), scores, margins)
                probabilities, strangers = self._taught(lesson, sight, probabilities)
            if self.options.sequence:
                scores = probabilities.clamp(min=torch.finfo().tiny).log()
                probabilities = along_sequence(scores, consensus.graph.likeness(rows.features)).softmax(dim=1)
        return probabilities[-len(frames) :], strangers[-len(frames) :]

    def judge_again(self, batch: Batch, notes: dict[str, Any]) -> tuple[Tensor, Tensor]:
        lesson, scene = self._of_answers(), self._of_scene()
        if scene is None or self.options.sequence:
            return self.judge(batch)
        if notes.get("scene") is not scene:
            notes.update(scene=scene, seen=self._sight(scene, batch, self._seen.holds(batch)))
        sight, probabilities = notes["seen"]
        return self._taught(lesson, sight, probabilities) if lesson else (probabilities, sight.margins < 0)

    def _sight(self, scene: Scene, images: Batch, seen: Tensor | None = None) -> tuple[Sight, Tensor]:
        scores, probabilities = scene.consensus.verdict(rows := scene.rows(images), seen)
        return scene.sight(images, rows, scores, self._margins(images)), probabilities

    def _taught(self, lesson: Lesson, sight: Sight, unlabelled: Tensor) -> tuple[Tensor, Tensor]:
        probabilities, log_odds = lesson.judge(sight, unlabelled)
        return probabilities, (log_odds > 0) & self.options.set_aside

    def suggest(self, candidates: Batch, count: int) -> list[int]:
        """A shallow copy learns from the candidates that are new, so this one does not change."""
        trial = copy(self)
        trial._memory, trial._latest = copy(self._memory), copy(self._latest)
        if len(new := self._memory.unseen(candidates[~self._seen.holds(candidates)])):
            trial.learn(new)
        if not len(trial._memory.images) or trial._doubts_gate(candidates):
            trial._rivals = trial._consensus = trial._scene = trial._lesson = None
            trial._memory.add(candidates)
        elif not len(new):
            # This one keeps the scene and the lesson, which its next answer or label needs too.
            return self._suggest(candidates, count)
        return trial._suggest(candidates, count)

    def _doubts_gate(self, candidates: Batch) -> bool:
        """Many strangers may in truth be of a class whose name says nothing, until an answer shows one."""
        if self._answers and bool((self._answers[1] < 0).any()):
            return False
        sample = candidates[:_IMAGES_FOR_THE_GATE]
        return float((self._margins(sample) < 0).float().mean()) > _SHARE_TURNED_AWAY_FOR_DOUBT

    def _suggest(self, candidates: Batch, count: int) -> list[int]:
        """The scene's other images count too, as far as there is room beside the candidates."""
        lesson = self._of_answers()
        if (scene := self._of_scene()) is None:
            return list(range(count))
        others = scene.images[: max(MOST_IMAGES - len(candidates), 0)]
        images = Batch.join([candidates, others[~has_twin(others.embeddings, candidates.embeddings)]])
        sight, probabilities = self._sight(scene, images)
        judged = (
            lesson.judge(sight, probabilities) if lesson else (probabilities, gates_log_odds(sight.margins))
        )
        answered = lesson.answered if lesson else sight.looks.around[:0]
        return most_telling(sight.looks.around, doubts_of(*judged), answered, len(candidates), count)

    def warning(self) -> str | None:
        lesson = self._of_answers()
        return (
            None if lesson and lesson.share >= _SHARE_THAT_ENDS_THE_WARNING else weak_match(self._of_memory())
        )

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
        self._gate = self._consensus = self._scene = self._lesson = None

    def carry_over(self, state: Mapping[str, Tensor]) -> None:
        """The sample's images of a class that was added were strangers, and now join the memory."""
        self.restore(state)
        self._memory.add(self._known(self._memory.unseen(self._latest.images)))

    def _show_gate(self, batch: Batch) -> None:
        if self._rivals and self._latest.add(batch):
            self._gate = self._scene = self._lesson = None

    def _gate_with(self, queue: Batch | None) -> Gate | None:
        """Queued frames count only while the gate has few images of its own."""
        if self._rivals is None:
            return None
        images = self._latest.images
        if queue and len(images) < _LEAST_FOR_A_BASE and len(new := self._latest.unseen(queue)):
            return Gate(self._rivals, images := Batch.join([images, new]), self.zero_shot_logits(images))
        self._gate = self._gate or Gate(self._rivals, images, self.zero_shot_logits(images))
        return self._gate

    def _margins(self, images: Batch, gate: Gate | None = None) -> Tensor:
        if not len(images) or (gate := gate or self._gate_with(None)) is None:
            return torch.full([len(images)], _MARGIN_WITH_NO_GATE, device=self.model.device)
        parts = (images[start : start + _ROWS_AT_A_TIME] for start in range(0, len(images), _ROWS_AT_A_TIME))
        return torch.cat([gate.margins(part, self.zero_shot_logits(part)) for part in parts])

    def _known(self, batch: Batch, gate: Gate | None = None) -> Batch:
        """Leave the strangers out."""
        return batch[self._margins(batch, gate) >= 0]

    def _images(self) -> Batch:
        return Batch.join([self._memory.images, self._guests]) if len(self._guests) else self._memory.images

    def _of_memory(self) -> Consensus | None:
        if self._consensus is None and len(images := self._images()):
            self._consensus = self._fitted(images)
        return self._consensus

    def _view(self, batch: Batch, logits: Tensor, queue: Batch | None) -> tuple[Tensor, _View | None]:
        """The queue counts at once. Left out, a new class would lose its frames to those already seen."""
        consensus = of_memory = self._of_memory()
        if queue and of_memory and len(of_memory.own_scores) >= _LEAST_FOR_A_BASE:
            return self._beside_queue(of_memory, logits, queue)
        gate = self._gate_with(queue)
        if queue and len(unseen := self._known(self._memory.unseen(queue), gate)):
            consensus = self._fitted(Batch.join([self._images(), unseen]))
        margins = self._margins(batch, gate)
        if consensus is None:
            return margins, None
        rows = consensus.graph.rows(batch, logits)
        return margins, _View(consensus, rows, rows if consensus is of_memory else None)

    def _beside_queue(self, base: Consensus, logits: Tensor, queue: Batch) -> tuple[Tensor, _View]:
        """`logits` are those of the queue's last frames, which are to be labelled."""
        if self._queue is None or self._queue[0] != (base, self._gate):
            self._queue = (base, self._gate_with(None)), Queue(base.graph, self._margins)
        (margins, nearest), last = self._queue[1].measure(queue), slice(-len(logits), None)
        in_memory = linked(logits, nearest.at(last), base.graph.radii)
        if not (new := (margins >= 0) & ~nearest.has_twin & ~repeated(queue.embeddings)).any():
            return margins[last], _View(base, in_memory, in_memory)
        joining = Extension(
            base.graph, queue.embeddings[new], self.zero_shot_logits(queue[new]), nearest.at(new)
        )
        rows = joining.rows(queue.embeddings[last], logits, nearest.at(last))
        return margins[last], _View(Consensus(base.graph, self.options, base, joining.own), rows, in_memory)

    def _of_scene(self) -> Scene | None:
        if self._scene is None and (consensus := self._of_memory()):
            self._scene = Scene(consensus, self._images(), self.zero_shot_logits, self._margins)
        return self._scene

    def _of_answers(self) -> Lesson | None:
        if self._lesson is None and self._answers:
            answers = Answered(*self._answers, self._margins(self._answers[0]))
            self._invite(guests_for(answers, self._memory, self._latest.images))
            if scene := self._of_scene():
                self._lesson = Lesson(scene, answers)
        return self._lesson

    def _invite(self, guests: Batch) -> None:
        same = len(guests) == len(self._guests)
        if not same or (len(guests) and not torch.equal(guests.embeddings, self._guests.embeddings)):
            self._guests, self._consensus, self._scene = guests, None, None

    def _fitted(self, images: Batch) -> Consensus | None:
        """If all the names read alike, there is one class, and nothing to choose between."""
        logits = self.zero_shot_logits(images)
        return Consensus(Graph(images, logits), self.options) if logits.shape[1] > 1 else None


METHOD = Keel
