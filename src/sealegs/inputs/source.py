"""What every source of images or embeddings provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from sealegs.batch import Feature
from sealegs.inputs.rows import Rows
from sealegs.model.clip import Model


class Source(ABC):
    size: int | None
    """How many inputs it holds, if that is known before they are read."""

    skipped = 0
    """How many files it passed over as not images."""

    @abstractmethod
    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        """Every input in order, with these features or with an error. The tensors are on the CPU."""
