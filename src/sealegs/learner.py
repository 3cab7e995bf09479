"""Drives a method. The learner feeds it batches, and the labeller asks it for probabilities."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sealegs.answers import NO_ANSWERS, Answers
from sealegs.batch import Batch
from sealegs.errors import SealegsError
from sealegs.inputs.classes import ClassSpec, classes_by_label
from sealegs.inputs.spool import Spool
from sealegs.methods.parts.method import LearningMethod, Method, TeachableMethod, copy_of
from sealegs.model.devices import own_torch_modes
from sealegs.result import Result
from sealegs.rows import Chunk, Progress, rechunk, reporting

_METHOD, _QUEUE, _IMAGES = "method.", "queue.", "labeller.images"


@dataclass(frozen=True)
class Labeller:
    """Turns a method's probabilities into a result."""

    classes: tuple[ClassSpec, ...]
    method_name: str
    method: Method[Any]
    class_of_column: NDArray[np.int64]
    """For each of the method's K columns, this is the class that gets its probability."""
    answers: Answers = NO_ANSWERS
    """These are the answers that apply to these classes."""

    @property
    def has_twin_classes(self) -> bool:
        return not np.array_equal(self.class_of_column, np.arange(len(self.classes)))

    @cached_property
    def class_of_label(self) -> dict[str | None, int]:
        return classes_by_label(self.classes)

    @own_torch_modes()
    def label(self, chunk: Chunk, queued: Batch | None = None, notes: dict[str, Any] | None = None) -> Result:
        """If the rows are a stream's, `queued` holds the earlier frames of their batch.

        If they will be labelled again after more answers, the same `notes` each time make that quicker.
        """
        probabilities = np.zeros((len(chunk), len(self.classes)), np.float32)
        zero_shot, method = np.full(len(chunk), -1, np.int64), self.method
        strangers: frozenset[int] = frozenset()
        taught: dict[int, int] = {}
        if readable := chunk.readable():
            # Joining copies the tensors. Any made in a caller's inference mode could not enter a graph.
            batch = Batch.join([chunk.batch]).to(method.model.device)
            earlier = None if queued is None else Batch.join([queued]).to(method.model.device)
            if notes is not None and isinstance(method, TeachableMethod):
                given, set_aside = method.judge_again(batch, notes)
            else:
                given, set_aside = method.judge(batch, earlier)
            taught = self._taught(chunk, {} if notes is None else notes)
            strangers = frozenset(compress(readable, set_aside.tolist())).difference(taught)
            probabilities[readable] = self._by_class(self._checked(given, len(batch)))
            zero_shot[readable] = self.class_of_column[method.zero_shot_logits(batch).argmax(dim=1).tolist()]
        for row, k in taught.items():
            if k >= 0:
                probabilities[row] = np.arange(len(self.classes)) == k
        names = self.classes, self.method_name, method.model.name
        return Result(
            chunk.rows,
            probabilities,
            zero_shot,
            *names,
            strangers=strangers,
            taught=taught,
            methods_warning=method.warning(),
        )

    @own_torch_modes()
    def unanswered(self, chunk: Chunk) -> Tensor:
        """Give the places of the images with no answer. Of several copies of one, it gives the last."""
        images = Answers.blank(chunk)
        return (images.last_of_their_images() & (self.answers.places_of(images) < 0)).nonzero()[:, 0]

    @own_torch_modes()
    def suggest(self, candidates: Batch, count: int) -> list[int]:
        assert isinstance(self.method, TeachableMethod)
        if not (count := min(count, len(candidates))):
            return []
        return self.method.suggest(candidates.to(self.method.model.device), count)

    def _taught(self, chunk: Chunk, notes: dict[str, Any]) -> dict[int, int]:
        if not self.answers:
            return {}
        notes[_IMAGES] = images = notes.get(_IMAGES) or Answers.blank(chunk)
        places = zip(chunk.readable(), self.answers.places_of(images).tolist(), strict=True)
        return {row: self.class_of_label[self.answers.labels[place]] for row, place in places if place >= 0}

    def _checked(self, given: torch.Tensor, count: int) -> NDArray[np.float32]:
        """These faults would otherwise pass as labels, since NumPy broadcasts and NaN wins an argmax."""
        probabilities = torch.as_tensor(given).detach().float().cpu().numpy()
        if probabilities.shape != (expected := (count, len(self.class_of_column))):
            raise SealegsError(
                f"the method gave probabilities of shape {probabilities.shape}, not {expected}"
            )
        if not np.isfinite(probabilities).all():
            raise SealegsError("the method gave probabilities that are not finite; lower its learning rate")
        if (probabilities < 0).any() or not np.allclose(probabilities.sum(axis=1), 1, atol=1e-3):
            raise SealegsError("the method gave rows that are not probabilities; take the softmax of logits")
        return probabilities

    def _by_class(self, columns: NDArray[np.float32]) -> NDArray[np.float32]:
        """A class that is listed twice must not split its confidence, nor count twice against the rest."""
        if not self.has_twin_classes:
            return columns
        merged = np.zeros((len(self.classes), len(columns)), np.float32)
        np.maximum.at(merged, self.class_of_column, columns.T)
        shares: NDArray[np.float32] = (merged / merged.sum(axis=0)).T
        return shares


class Learner:
    """Feeds a learning method. Frames queue until a batch has gathered. The queue is part of the state."""

    def __init__(self, method: LearningMethod[Any]) -> None:
        self.method = method
        self._queue = Batch({})
        self._start = copy_of(method.state())

    def announce(self, size: int | None) -> None:
        """Tell the method how many frames the stream has left: None if it is open."""
        batches = None if size is None else math.ceil((len(self._queue) + size) / self.method.batch_size)
        self.method.expect(batches)

    def follow(self, chunks: Iterable[Chunk], labeller: Labeller, *, flush: bool) -> Iterator[Result]:
        """Label a stream. By the time that a result is given, its batch's update has been made."""
        batch_size = self.method.batch_size
        for chunk in rechunk(chunks, batch_size, first=[batch_size - len(self._queue)]):
            earlier = self._queue
            result = labeller.label(chunk, earlier) if self.method.labels_first else None
            self._queue = Batch.join([earlier, chunk.batch])
            # Only the last chunk can leave the queue short.
            if flush or len(self._queue) >= batch_size:
                self._flush()
            yield labeller.label(chunk, earlier) if result is None else result
        if flush:
            self._flush()

    @own_torch_modes()
    def fit(self, spool: Spool, seed: int, progress: Progress | None) -> None:
        order = spool.learning_order(seed)
        self.method.expect(math.ceil(len(order) / self.method.batch_size) + bool(len(self._queue)))
        self._flush()
        self.method.fit(_Passes(spool, order, self.method, progress))

    def reset(self) -> None:
        self.method.restore(copy_of(self._start))
        self.method.dropped_updates = 0
        self._queue = Batch({})

    def state(self) -> dict[str, Tensor]:
        parts = {_METHOD: self.method.state(), _QUEUE: self._queue.tensors}
        return {prefix + name: tensor for prefix, part in parts.items() for name, tensor in part.items()}

    def restore(self, state: Mapping[str, Tensor], *, of_other_classes: bool = False) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}

        learned = {name: t.to(self.method.model.device) for name, t in part(_METHOD).items()}
        if of_other_classes:
            assert isinstance(self.method, TeachableMethod)
            self.method.carry_over(learned)
        else:
            self.method.restore(learned)
        self._queue = Batch(part(_QUEUE))

    @own_torch_modes()
    def _flush(self) -> None:
        # Joining copies the tensors. Any made in a caller's inference mode could not enter a graph.
        batch, self._queue = Batch.join([self._queue]), Batch({})
        if len(batch):
            self.method.learn_if_finite(batch.to(self.method.model.device))


@dataclass(frozen=True)
class _Passes:
    """A spool's batches in learning order, read from disk each time that they are gone through."""

    spool: Spool
    order: NDArray[np.intp]
    method: LearningMethod[Any]
    progress: Progress | None

    def __iter__(self) -> Iterator[Batch]:
        size, device = self.method.batch_size, self.method.model.device
        batches = (
            self.spool.take(self.order[i : i + size]).to(device) for i in range(0, len(self.order), size)
        )
        return reporting(batches, self.progress, "Learning", len(self.order))
