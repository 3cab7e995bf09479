"""What a method sees of images: named tensors with one row an image, and never a path or a label."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from PIL.Image import Image
from torch import Tensor

EMBEDDING = "embedding"


@dataclass(frozen=True)
class Feature:
    """How to compute one tensor of a `Batch` from pixels.

    Most methods need only the embedding. One that needs more (augmented views, pixels to take
    gradients through, a second encoder's output) names a further Feature. The pipeline computes,
    queues and saves it without knowing what it is.
    """

    prepare: Callable[[Image], Tensor]
    """From one RGB image to a tensor of fixed shape. The full-size image is let go after this."""

    encode: Callable[[Tensor], Tensor]
    """From stacked prepared images to one row an image."""

    recipe: str | None = None
    """Words that settle the result, given the model and the image. The cache and the benchmark store such
    a feature, for all methods that give the same words. Without them it is made anew each run."""

    width: int | None = None
    """Given if each row is a unit vector of this length. Stored embeddings can then carry the feature."""

    least_side: int | None = None
    """If given, `prepare` may get a large JPEG at a half, a quarter or an eighth, with no side below this."""

    thread_safe: bool = False
    """Whether both functions may run on several threads at once, ahead of the method. `prepare` must not
    then call the image encoder, whose threads wait for it."""


@dataclass(frozen=True)
class Batch:
    tensors: Mapping[str, Tensor]

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        filled = [batch for batch in batches if len(batch)]
        names = filled[0].tensors if filled else ()
        return Batch({name: torch.cat([batch.tensors[name] for batch in filled]) for name in names})

    @property
    def embeddings(self) -> Tensor:
        """Unit image embeddings, B x d."""
        return self.tensors[EMBEDDING]

    def __len__(self) -> int:
        return len(next(iter(self.tensors.values()), ()))

    def __getitem__(self, rows: slice | Tensor) -> "Batch":
        return Batch({name: tensor[rows] for name, tensor in self.tensors.items()})

    def to(self, device: torch.device | str) -> "Batch":
        return Batch({name: tensor.to(device) for name, tensor in self.tensors.items()})
