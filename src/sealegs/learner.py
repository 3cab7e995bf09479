"""Feeds a learning method: whole batches from a stream, or a finite set in a seeded order."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sealegs.batch import Batch
from sealegs.inputs.rows import Rows, regroup
from sealegs.inputs.spool import Spool
from sealegs.labeller import Labeller
from sealegs.methods.parts.method import LearningMethod, copy_of
from sealegs.model.devices import own_torch_modes
from sealegs.progress import Progress, reporting
from sealegs.result import Result

_METHOD, _QUEUE = "method.", "queue."


class Learner:
    """Frames queue until a batch has gathered. The queue is part of the state."""

    def __init__(self, method: LearningMethod[Any]) -> None:
        self.method = method
        self._queue = Batch({})
        self._start = copy_of(method.state())

    def announce(self, size: int | None) -> None:
        """Tell the method how many frames the stream has left: None if it is open."""
        batches = None if size is None else math.ceil((len(self._queue) + size) / self.method.batch_size)
        self.method.expect(batches)

    def follow(self, runs: Iterable[Rows], labeller: Labeller, *, flush: bool) -> Iterator[Result]:
        """Label a stream. By the time that a result is given, its batch's update has been made."""
        batch_size = self.method.batch_size
        for rows in regroup(runs, batch_size - len(self._queue), batch_size):
            earlier = self._queue
            result = labeller.label(rows, earlier) if self.method.labels_first else None
            self._queue = Batch.join([earlier, rows.batch])
            # Only the last run can leave the queue short.
            if flush or len(self._queue) >= batch_size:
                self._flush()
            yield labeller.label(rows, earlier) if result is None else result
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

    def restore(self, state: Mapping[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}

        self.method.restore({name: t.to(self.method.model.device) for name, t in part(_METHOD).items()})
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
