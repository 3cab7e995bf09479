"""A finite source's features, kept on disk so that they can be gone through again in any order."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import torch

from sealegs.batch import Batch
from sealegs.inputs.rows import Rows

_MOST_ROWS = 1024
_MOST_BYTES = 64 * 2**20


class Spool:
    """Only paths and errors stay in memory."""

    def __init__(self, runs: Iterable[Rows], file: IO[bytes]) -> None:
        self._file = file
        self._paths: list[str | None] = []
        self.errors: list[str | None] = []
        self._record: np.dtype[Any] = np.dtype([])
        for rows in runs:
            self._paths += rows.paths
            self.errors += rows.errors
            if len(rows.batch):
                self._write(rows.batch)

    def __len__(self) -> int:
        return len(self._paths)

    def learning_order(self, seed: int) -> list[int]:
        return learning_order([p for p, e in zip(self._paths, self.errors, strict=True) if e is None], seed)

    def take(self, images: Sequence[int]) -> Batch:
        """Readable inputs, by their place among the readable ones."""
        # Plain reads: the pages of a memory map would count towards the process's memory.
        content = bytearray()
        for image in images:
            self._file.seek(image * self._record.itemsize)
            content += self._file.read(self._record.itemsize)
        if not content:
            return Batch({})
        records = np.frombuffer(content, self._record)
        return Batch({name: torch.from_numpy(records[name].copy()) for name in self._record.names or ()})

    def in_input_order(self) -> Iterator[Rows]:
        images = range(0)
        step = min(_MOST_ROWS, math.ceil(_MOST_BYTES / max(self._record.itemsize, 1)))
        for start in range(0, len(self), step):
            errors = self.errors[start : start + step]
            images = range(images.stop, images.stop + errors.count(None))
            yield Rows(self._paths[start : start + step], errors, self.take(images))

    def _write(self, batch: Batch) -> None:
        arrays = {name: tensor.numpy() for name, tensor in batch.tensors.items()}
        self._record = np.dtype([(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])
        records = np.empty(len(batch), self._record)
        for name, array in arrays.items():
            records[name] = array
        self._file.write(records.tobytes())


def learning_order(paths: Sequence[str | None], seed: int) -> list[int]:
    """Sort by a seeded hash of each path below the folder that they share.

    So the order does not depend on how the files were listed, nor on where their folder is. Inputs with
    the same path, or with none, are told apart by how many such came before.
    """
    # Not commonpath, which refuses a mix of absolute and relative paths.
    common = os.path.commonprefix([path for path in paths if path is not None])  # noqa: RUF071
    shared = common.rfind("/") + 1
    seen = Counter[str | None]()
    keys = []
    for path in paths:
        name = f"{seed}/{seen[path]}/{(path or '')[shared:]}"
        keys.append(hashlib.blake2b(name.encode(), digest_size=8).digest())
        seen[path] += 1
    return sorted(range(len(paths)), key=keys.__getitem__)
