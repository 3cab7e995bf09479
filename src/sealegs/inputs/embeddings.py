"""Embeddings that the user already has."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from sealegs.batch import EMBEDDING, Batch, Feature
from sealegs.errors import SealegsError, brief
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model

ROWS_AT_A_TIME = 1024


class Embeddings(Source):
    """An N x d array of image embeddings from the classifier's own model, of unit length or not."""

    def __init__(self, array: ArrayLike | torch.Tensor) -> None:
        if isinstance(array, torch.Tensor):
            array = array.detach().cpu().float()
        try:
            self.array = np.asarray(array)
        except ValueError as error:
            raise SealegsError(f"Embeddings needs an N x d array of numbers: {brief(error)}") from error
        if self.array.ndim != 2 or self.array.dtype.kind not in "fiu":
            raise SealegsError(
                "Embeddings needs an N x d array of numbers, "
                f"not {self.array.dtype} of shape {self.array.shape}"
            )
        self.size = len(self.array)

    def __len__(self) -> int:
        return len(self.array)

    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        check_embeddings_suffice(features)
        check_dimensions(self.array.shape[1], model)
        for start in range(0, len(self), ROWS_AT_A_TIME):
            vectors = self.array[start : start + ROWS_AT_A_TIME]
            yield embedded_rows([None] * len(vectors), [None] * len(vectors), vectors)


def check_embeddings_suffice(features: Mapping[str, Feature]) -> None:
    if others := sorted(features.keys() - {EMBEDDING}):
        raise SealegsError(
            f"this method needs the images themselves (for {', '.join(others)}), not embeddings"
        )


def check_dimensions(dimensions: int, model: Model) -> None:
    if dimensions != model.dimensions:
        raise SealegsError(
            f"the embeddings come from another model: they have {dimensions} dimensions, "
            f"and {model.name!r} makes {model.dimensions}"
        )


def embedded_rows(paths: list[str | None], causes: Sequence[str | None], vectors: NDArray[Any]) -> Rows:
    """Scale vectors to unit length. One with no direction fails, with its stored cause if it has one."""
    with np.errstate(over="ignore"):
        lengths = np.linalg.norm(vectors.astype(np.float64), axis=1)
    usable = np.isfinite(lengths) & (lengths > 0)
    # Unit vectors keep every bit, so that stored embeddings give just what their images give.
    lengths[abs(lengths - 1) < 1e-6] = 1
    units = (vectors[usable] / lengths[usable, None]).astype(np.float32)
    errors = [
        None if ok else cause or "the embedding is missing, zero or not finite"
        for ok, cause in zip(usable, causes, strict=True)
    ]
    return Rows(paths, errors, Batch({EMBEDDING: torch.from_numpy(units)}))
