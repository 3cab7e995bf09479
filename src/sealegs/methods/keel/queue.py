"""The frames of a stream that wait for their batch. Each call labels its own beside all of them."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from sealegs.batch import Batch
from sealegs.methods.keel.graph import Graph, Nearest

_FRAMES_IN_A_BLOCK = 32


class _Measured(NamedTuple):
    embeddings: Tensor
    margins: Tensor
    nearest: Nearest


class Queue:
    """Keeps each frame's margin and its nearest images in one graph, which take most of a call's time.

    A product's rounding depends on its size. So frames are measured in full blocks and then one by one,
    and a stream that is loaded from a file gets the same bits as one that never stopped.
    """

    def __init__(self, graph: Graph, margins_of: Callable[[Batch], Tensor]) -> None:
        self._graph, self._margins_of = graph, margins_of
        self._measured: dict[tuple[int, int], _Measured] = {}

    def measure(self, frames: Batch) -> tuple[Tensor, Nearest]:
        in_blocks = len(frames) - len(frames) % _FRAMES_IN_A_BLOCK
        cuts = [*range(0, in_blocks, _FRAMES_IN_A_BLOCK), *range(in_blocks, len(frames) + 1)]
        self._measured = {span: self._of(span, frames[slice(*span)]) for span in pairwise(cuts)}
        _, margins, nearest = zip(*self._measured.values(), strict=True)
        return torch.cat(margins), Nearest.join(nearest)

    def _of(self, span: tuple[int, int], frames: Batch) -> _Measured:
        if (known := self._measured.get(span)) and torch.equal(known.embeddings, frames.embeddings):
            return known
        # A slice would keep the whole queue of its call alive.
        frames = Batch.join([frames])
        return _Measured(frames.embeddings, self._margins_of(frames), self._graph.nearest(frames))
