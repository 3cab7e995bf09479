"""From a method's probabilities to rows with labels."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sealegs.batch import Batch
from sealegs.errors import SealegsError, quoted
from sealegs.inputs.classes import ClassSpec
from sealegs.inputs.rows import Rows
from sealegs.methods.parts.method import LearningMethod, Method
from sealegs.model.clip import Model
from sealegs.model.devices import own_torch_modes
from sealegs.result import Result


def first_twins(classes: Sequence[ClassSpec], model: Model) -> list[int]:
    """For each class, the first one with the same tokens, which is nearly always itself."""
    first_with: dict[frozenset[tuple[int, ...]], int] = {}
    firsts = [
        first_with.setdefault(frozenset(map(model.text.word_tokens, spec.wordings)), index)
        for index, spec in enumerate(classes)
    ]
    if twins := [quoted(classes[index].label) for index, first in enumerate(firsts) if first != index]:
        listed = ", ".join(twins[:5]) + (f" and {len(twins) - 5} more" if len(twins) > 5 else "")
        warnings.warn(
            f"the model cannot tell {listed} from an earlier class, which wins the tie", stacklevel=3
        )
    return firsts


class Labeller:
    def __init__(
        self, classes: Sequence[ClassSpec], method: Method[Any], class_of_column: Sequence[int]
    ) -> None:
        self._classes = classes
        self._method = method
        self._class_of_column = np.array(class_of_column)
        self._has_twins = len(set(class_of_column)) < len(classes)
        self._index_of_class = np.array([-1 if spec.background else k for k, spec in enumerate(classes)])

    @own_torch_modes()
    def label(self, rows: Rows, earlier: Batch | None = None) -> Result:
        """`earlier` holds the queued frames of the same batch, if these rows are a stream's."""
        probabilities = np.zeros((len(rows), len(self._classes)), np.float32)
        indices, zero_shot = np.full((2, len(rows)), -1, np.int64)
        if readable := rows.readable():
            device = self._method.model.device
            # Joining copies the tensors. Any made in a caller's inference mode could not enter a graph.
            batch = Batch.join([rows.batch]).to(device)
            if earlier is not None and isinstance(self._method, LearningMethod):
                given = self._method.predict_queued(Batch.join([earlier]).to(device), batch)
            else:
                given = self._method.predict(batch)
            probabilities[readable] = self._by_class(self._checked(given, len(batch)))
            indices[readable] = self._index_of_class[probabilities[readable].argmax(axis=1)]
            plain = self._method.zero_shot_logits(batch)
            zero_shot[readable] = self._index_of_class[self._class_of_column[plain.argmax(dim=1).tolist()]]
        return Result(
            rows.paths,
            self._names(indices),
            indices,
            probabilities,
            self._names(zero_shot),
            rows.errors,
            rows.versions,
        )

    def _checked(self, given: torch.Tensor, count: int) -> NDArray[np.float32]:
        """What is checked here would otherwise pass as labels: NumPy broadcasts, and NaN wins an argmax."""
        probabilities = torch.as_tensor(given).detach().float().cpu().numpy()
        if probabilities.shape != (expected := (count, len(self._class_of_column))):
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
        if not self._has_twins:
            return columns
        merged = np.zeros((len(self._classes), len(columns)), np.float32)
        np.maximum.at(merged, self._class_of_column, columns.T)
        shares: NDArray[np.float32] = (merged / merged.sum(axis=0)).T
        return shares

    def _names(self, indices: NDArray[np.int64]) -> list[str | None]:
        return [None if index < 0 else self._classes[index].label for index in indices]
