"""What keel keeps of a set that is larger than its memory."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sealegs.batch import Batch

_MOST_OF_A_CLASS = 32
_SHARE_OF_THE_MEMORY = 0.25
_ROWS_BETWEEN_CUTS = 4096
_BITS_FOR_A_REMEMBERED_IMAGE = 2048
_HASHES, _COORDINATES_HASHED = 3, 24
# Another batch or thread count changes an embedding's last digits, which must not count.
_STEPS_IN_A_UNIT = 256


def ranks_in_class(labels: Tensor) -> Tensor:
    """Count, for each row, the earlier rows with its label."""
    ordered, places = labels.sort(stable=True)
    ranks = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered)
    return ranks.scatter(0, places, ranks)


class Exemplars:
    """The images that zero-shot is surest of for each class. A random sample would miss a rare class."""

    def __init__(self, memory: int, classes: int, logits_of: Callable[[Batch], Tensor]) -> None:
        self._room, self._logits_of = int(_SHARE_OF_THE_MEMORY * memory), logits_of
        self._of_a_class = min(max(self._room // classes, 1), _MOST_OF_A_CLASS)
        self._waiting: list[Batch] = []

    def consider(self, batch: Batch) -> None:
        self._waiting.append(batch)
        if sum(map(len, self._waiting)) >= self._room + _ROWS_BETWEEN_CUTS:
            self._waiting = [self.images()]

    def images(self) -> Batch:
        images = Batch.join(self._waiting)
        logits = self._logits_of(images)
        logits, labels = logits.topk(min(2, logits.shape[1]), dim=1)
        order = (logits[:, -1] - logits[:, 0]).argsort(stable=True)
        return images[order[ranks_in_class(labels[order, 0]) < self._of_a_class][: self._room]]


class SeenImages:
    """A Bloom filter. With a million images in it, it takes 3% of all others for seen too."""

    def __init__(self, memory: int, stored: Tensor | None = None) -> None:
        empty = np.zeros(memory * _BITS_FOR_A_REMEMBERED_IMAGE // 8, np.uint8)
        self._bytes = empty if stored is None else stored.cpu().numpy()

    def merge(self, other: "SeenImages") -> None:
        self._bytes |= other._bytes

    def add(self, batch: Batch) -> None:
        np.bitwise_or.at(self._bytes, *self._places(batch))

    def holds(self, batch: Batch) -> Tensor:
        places, bits = self._places(batch)
        return torch.from_numpy((self._bytes[places] & bits).all(axis=1)).to(batch.embeddings.device)

    def state(self) -> Tensor:
        return torch.from_numpy(self._bytes)

    def _places(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Saved states rest on this hash, so it must not change."""
        steps = (_STEPS_IN_A_UNIT * batch.embeddings[:, :_COORDINATES_HASHED]).round().long()
        words = steps.cpu().numpy().astype(np.uint64)
        hashes = np.tile(np.arange(1, _HASHES + 1, dtype=np.uint64), (len(words), 1))
        for word in words.T:
            hashes = (hashes ^ word[:, None]) * np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
        places, bits = np.divmod(hashes % np.uint64(8 * len(self._bytes)), 8)
        return places, np.left_shift(1, bits).astype(np.uint8)
