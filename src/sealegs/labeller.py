"""From a method's probabilities to rows with labels."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sealegs.errors import quoted
from sealegs.inputs.classes import ClassSpec
from sealegs.inputs.rows import Rows
from sealegs.methods.parts.method import Method
from sealegs.model.devices import own_torch_modes
from sealegs.result import Result


class Labeller:
    def __init__(self, classes: Sequence[ClassSpec], method: Method[Any]) -> None:
        self._classes = classes
        self._method = method
        # Classes with the same tokens tie, and rounding must not be what breaks the tie.
        first_with: dict[frozenset[tuple[int, ...]], int] = {}
        firsts = [
            first_with.setdefault(frozenset(map(method.model.text.word_tokens, spec.wordings)), index)
            for index, spec in enumerate(classes)
        ]
        self._index_of_winner = np.array([-1 if classes[first].background else first for first in firsts])
        if twins := [quoted(classes[index].label) for index, first in enumerate(firsts) if first != index]:
            listed = ", ".join(twins[:5]) + (f" and {len(twins) - 5} more" if len(twins) > 5 else "")
            warnings.warn(
                f"the model cannot tell {listed} from an earlier class, which wins the tie", stacklevel=3
            )

    @own_torch_modes()
    def label(self, rows: Rows) -> Result:
        probabilities = np.zeros((len(rows), len(self._classes)), np.float32)
        indices, zero_shot = np.full((2, len(rows)), -1, np.int64)
        if readable := rows.readable():
            batch = rows.batch.to(self._method.model.device)
            probabilities[readable] = self._method.predict(batch).cpu().numpy()
            indices[readable] = self._index_of_winner[probabilities[readable].argmax(axis=1)]
            zero_shot[readable] = self._index_of_winner[self._method.zero_shot(batch).argmax(dim=1).tolist()]
        return Result(
            rows.paths, self._names(indices), indices, probabilities, self._names(zero_shot), rows.errors
        )

    def _names(self, indices: NDArray[np.int64]) -> list[str | None]:
        return [None if index < 0 else self._classes[index].label for index in indices]
