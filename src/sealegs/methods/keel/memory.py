"""A bounded memory of the latest images, in which copies of one image count once."""

from collections.abc import Mapping

import torch
from torch import Tensor

from sealegs.batch import Batch
from sealegs.model.onednn import dot_products

TWIN_COSINE = 0.995
_ROWS_AT_A_TIME = 512


def twins(embeddings: Tensor, others: Tensor) -> Tensor:
    """Mark the pairs that are one image, give or take a little noise."""
    return dot_products(embeddings, others) >= TWIN_COSINE


def has_twin(embeddings: Tensor, others: Tensor) -> Tensor:
    """This is many times quicker than to look through the marks of `twins`."""
    if not len(others):
        return embeddings.new_zeros(len(embeddings), dtype=torch.bool)
    return dot_products(embeddings, others).amax(dim=1) >= TWIN_COSINE


def repeated(embeddings: Tensor) -> Tensor:
    """Mark the images that have a twin before them."""
    return twins(embeddings, embeddings).tril(-1).any(dim=1)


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
        return batch[~(has_twin(batch.embeddings, self.images.embeddings) | repeated(batch.embeddings))]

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
