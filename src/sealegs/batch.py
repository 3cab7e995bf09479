"""What a method sees of images: named tensors with one row an image, and never a path or a label."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import NamedTuple

import torch
from PIL.Image import Image
from torch import Tensor

EMBEDDING = "embedding"


def embedding_name(part: int) -> str:
    """Name the embedding of a join's part, counted from 0. Stored files hold these names."""
    return f"{EMBEDDING}_{part + 1}" if part else EMBEDDING


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    """Join the unit vectors of several models into unit vectors, whose cosine is the mean of theirs."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=-1) / len(parts) ** 0.5


class Maker(NamedTuple):
    """An image encoder, as the cache lists it and tells it from others."""

    name: str
    precision: str
    weights: str
    arithmetic: str
    preprocessing: str


@dataclass(frozen=True)
class Feature:
    """Says how to compute one tensor of a `Batch` from pixels.

    Most methods need only the embedding. One that needs more (augmented views, pixels to take
    gradients through, a second encoder's output) names a further Feature. The pipeline computes,
    queues and saves it without knowing what it is.

    Args:
        prepare: It turns one RGB image into a tensor of fixed shape. The full-size image is then let go.
        encode: It turns a stack of prepared images into a row for each.
        recipe: Words that settle the result, given the model and the image. The cache keeps such a feature
            for all methods that give the same words. Without them it is made anew each time.
        width: Give it if each row is a unit vector of this length. Stored embeddings can then carry it.
        least_side: If it is given, `prepare` may get a large JPEG at a reduced size, with no shorter side.
        thread_safe: Whether both functions may run on several threads at once, ahead of the method.
            `prepare` must not then call the image encoder, whose threads wait for it.
        maker: The encoder under which the cache keeps it. By default, that is the classifier's model.

    Example:
        >>> image = model.image
        >>> Feature(lambda picture: image.crop(picture).flip(2), image.embed, "the mirrored centre crop")
    """

    prepare: Callable[[Image], Tensor]
    encode: Callable[[Tensor], Tensor]
    recipe: str | None = None
    width: int | None = None
    least_side: int | None = None
    thread_safe: bool = False
    maker: Maker | None = None


@dataclass(frozen=True)
class Batch:
    """The features of B images. It can be indexed by a slice, a mask or a tensor of row numbers.

    Args:
        tensors: One tensor for each of the method's features, under the feature's name.

    Example:
        >>> confident = batch[entropies < 1].embeddings
    """

    tensors: Mapping[str, Tensor]

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        filled = [batch for batch in batches if len(batch)]
        names = filled[0].tensors if filled else ()
        return Batch({name: torch.cat([batch.tensors[name] for batch in filled]) for name in names})

    @property
    def embeddings(self) -> Tensor:
        """The B x d image embeddings, of unit length. A joined model's parts stand side by side in them."""
        names = takewhile(self.tensors.__contains__, map(embedding_name, count(1)))
        return side_by_side([self.tensors[name] for name in (EMBEDDING, *names)])

    def __len__(self) -> int:
        return len(next(iter(self.tensors.values()), ()))

    def __getitem__(self, rows: slice | Tensor) -> "Batch":
        return Batch({name: tensor[rows] for name, tensor in self.tensors.items()})

    def to(self, device: torch.device | str) -> "Batch":
        return Batch({name: tensor.to(device) for name, tensor in self.tensors.items()})
