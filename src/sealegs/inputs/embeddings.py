"""Embeddings that the user already has."""

from collections.abc import Collection, Iterator, Mapping, Sequence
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
    """An N x d array of image embeddings from the classifier's own model, of unit length or not.

    A second encoder's features of the same images go under its name: `Embeddings(array, dinov2=features)`.
    """

    def __init__(self, array: ArrayLike | torch.Tensor, **others: ArrayLike | torch.Tensor) -> None:
        self.array = _as_matrix(array)
        self.size = len(self.array)
        self._arrays = {**{name: _as_matrix(other) for name, other in others.items()}, EMBEDDING: self.array}
        for name, other in self._arrays.items():
            if len(other) != self.size:
                raise SealegsError(f"there are {self.size} embeddings, and {len(other)} rows of {name}")

    def __len__(self) -> int:
        return len(self.array)

    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        widths = stored_widths(features, self._arrays.keys())
        for name, width in widths.items():
            check_width(name, self._arrays[name].shape[1], width, model)
        for start in range(0, len(self), ROWS_AT_A_TIME):
            vectors = {name: self._arrays[name][start : start + ROWS_AT_A_TIME] for name in widths}
            blanks: list[str | None] = [None] * len(vectors[EMBEDDING])
            yield embedded_rows(blanks, blanks, vectors)


def _as_matrix(array: ArrayLike | torch.Tensor) -> NDArray[Any]:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().float()
    try:
        matrix = np.asarray(array)
    except ValueError as error:
        raise SealegsError(f"Embeddings needs an N x d array of numbers: {brief(error)}") from error
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiu":
        raise SealegsError(
            f"Embeddings needs an N x d array of numbers, not {matrix.dtype} of shape {matrix.shape}"
        )
    return matrix


def stored_widths(features: Mapping[str, Feature], stored: Collection[str]) -> dict[str, int]:
    """Each feature's width, if all are among those stored."""
    widths = {name: feature.width for name, feature in features.items() if feature.width}
    if pixels := sorted(features.keys() - widths.keys()):
        raise SealegsError(
            f"this method needs the images themselves (for {', '.join(pixels)}), not embeddings"
        )
    if missing := min(widths.keys() - set(stored), default=None):
        raise SealegsError(
            f"these embeddings have no {missing} features; give the images, or store both kinds with "
            f"sealegs embed --second-encoder {missing}"
        )
    return widths


def check_width(name: str, found: int, width: int, model: Model) -> None:
    if found != width:
        what, maker = ("embeddings", model.name) if name == EMBEDDING else (f"{name} features", name)
        raise SealegsError(
            f"the {what} come from another model: they have {found} dimensions, and {maker!r} makes {width}"
        )


def embedded_rows(
    paths: list[str | None], causes: Sequence[str | None], vectors: Mapping[str, NDArray[Any]]
) -> Rows:
    """Scale vectors to unit length. One with no direction fails, with its stored cause if it has one."""
    with np.errstate(over="ignore"):
        lengths = np.stack([np.linalg.norm(rows.astype(np.float64), axis=1) for rows in vectors.values()])
    usable = (np.isfinite(lengths) & (lengths > 0)).all(axis=0)
    # Unit vectors keep every bit, so that stored embeddings give just what their images give.
    lengths[abs(lengths - 1) < 1e-6] = 1
    units = {
        name: torch.from_numpy((rows[usable] / own[usable, None]).astype(np.float32))
        for (name, rows), own in zip(vectors.items(), lengths, strict=True)
    }
    errors = [
        None if ok else cause or "the embedding is missing, zero or not finite"
        for ok, cause in zip(usable, causes, strict=True)
    ]
    return Rows(paths, errors, Batch(units))
