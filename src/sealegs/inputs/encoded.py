"""Inputs whose features have been computed already."""

from collections.abc import Iterator, Mapping, Sequence

from sealegs.batch import Feature
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model


class Encoded(Source):
    """They must be the features that its reader will ask for."""

    def __init__(self, runs: Sequence[Rows]) -> None:
        self._runs = runs
        self.size = sum(map(len, runs))

    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        return iter(self._runs)
