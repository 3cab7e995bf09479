"""A bounded memory of the latest images, in which copies of one image count once."""

from collections.abc import Mapping

import torch
from torch import Tensor

from sealegs.batch import Batch
from sealegs.model.onednn import dot_products

_TWIN_COSINE = 0.995
_ROWS_AT_A_TIME = 512


def twins(embeddings: Tensor, others: Tensor) -> Tensor:
    """Mark the pairs that are one image, give or take a little noise."""
    return dot_products(embeddings, others) >= _TWIN_COSINE


class RecentImages:
    """The images are kept oldest first. When it is full, the oldest make way."""

    def __init__(self, capacity: int, widths: Mapping[str, int], device: torch.device) -> None:
        self.capacity = capacity
        self.images = Batch({name: torch.zeros(0, width, device=device) for name, width in widths.items()})

    def empty(self, capacity: int) -> "RecentImages":
        """Make a memory for the same features, with no images."""
        widths = {name: rows.shape[1] for name, rows in self.images.tensors.items()}
        return RecentImages(capacity, widths, self.images.embeddings.device)

    def unseen(self, batch: Batch) -> Batch:
        """The images with no twin in the memory, or earlier in the batch."""
        remembered = twins(batch.embeddings, self.images.embeddings).any(dim=1)
        repeated = twins(batch.embeddings, batch.embeddings).tril(-1).any(dim=1)
        return batch[~(remembered | repeated)]

    def add(self, batch: Batch) -> int:
        """Returns how many images were new."""
        added = 0
        for start in range(0, len(batch), _ROWS_AT_A_TIME):
            if len(new := self.unseen(batch[start : start + _ROWS_AT_A_TIME])):
                self.images = Batch.join([self.images, new])[-self.capacity :]
            added += len(new)
        return added

    def state(self) -> dict[str, Tensor]:
        """The images are padded to the capacity, so that a state file has one size from the start."""
        padding = (0, 0, 0, self.capacity - len(self.images))
        padded = {name: torch.nn.functional.pad(rows, padding) for name, rows in self.images.tensors.items()}
        return {**padded, "count": torch.tensor(len(self.images))}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.images = Batch({name: state[name] for name in self.images.tensors})[: int(state["count"])]
