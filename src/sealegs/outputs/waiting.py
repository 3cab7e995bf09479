"""Results that wait on disk, since their table cannot be written until all of them are known."""

import json
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from sealegs.result import Result
from sealegs.rows import Row


class WaitingResults:
    """Of each row's probabilities, only the highest are kept, which is all that a table or a tally reads."""

    def __init__(self, results: Iterable[Result], top_k: int = 0) -> None:
        self._file, self._kept = tempfile.TemporaryFile(), max(top_k, 1)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for result in results:
            self._add(result)

    def _add(self, result: Result) -> None:
        remaining, rows, best = result.probabilities.copy(), np.arange(len(result)), []
        for _ in range(min(self._kept, len(result.classes))):
            best.append(columns := remaining.argmax(axis=1))
            remaining[rows, columns] = -1
        places = np.stack(best, axis=1)
        arrays = (places, np.take_along_axis(result.probabilities, places, axis=1), result.zero_shot_indices)
        record = [result.rows, [*result.strangers], [*result.taught.items()], *(a.tolist() for a in arrays)]
        self._file.write(json.dumps(record).encode() + b"\n")
        self._latest = result

    def __iter__(self) -> Iterator[Result]:
        self._file.seek(0)
        for rows, strangers, taught, places, highest, zero_shot in map(json.loads, self._file):
            probabilities = np.zeros((len(rows), len(self._latest.classes)), np.float32)
            np.put_along_axis(probabilities, np.array(places), highest, axis=1)
            yield replace(
                self._latest,
                rows=[*map(Row._make, rows)],
                probabilities=probabilities,
                zero_shot_indices=np.array(zero_shot),
                strangers=frozenset(strangers),
                taught=dict(taught),
            )
