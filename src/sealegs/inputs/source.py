"""What every source of images or embeddings provides."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path

from sealegs.batch import Feature
from sealegs.errors import SealegsError
from sealegs.inputs.file_kinds import describe_skipped
from sealegs.inputs.rows import Rows
from sealegs.model.clip import Model


class Source(ABC):
    size: int | None
    """How many inputs it holds, if that is known before they are read."""

    skipped: Mapping[str, int] = Counter()
    """How many files of each kind it passed over as not images. A tar's are known once it is read."""

    containers: Sequence[Path] = ()
    """The files that hold or list its inputs."""

    live = False
    """Whether the next input may not exist yet, so that those before it should not wait for it."""

    @abstractmethod
    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        """Every input in order, with these features or with an error. The tensors are on the CPU."""

    def paths(self) -> Iterator[str | None]:
        """Every input's path, as its row gives it."""
        return repeat(None, self.size or 0)

    def check_not_empty(self, name: str) -> None:
        if self.size == 0:
            others = f" (skipped: {describe_skipped(self.skipped)})" if self.skipped else ""
            raise SealegsError(f"no images in {name}{others}")
