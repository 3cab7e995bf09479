"""A finite source's rows, kept on disk so that they can be gone through again in any order."""

import hashlib
import json
import math
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray

from sealegs.batch import Batch
from sealegs.errors import SealegsError, brief
from sealegs.rows import Chunk, FileCounts, Row, rechunk

_MOST_ROWS = 1024
_MOST_BYTES = 64 * 2**20


@contextmanager
def spooled(chunks: Iterable[Chunk]) -> Iterator["Spool"]:
    with _temporary_file() as features, _temporary_file() as names:
        yield Spool(chunks, features, names)


@contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        # On a full disk, closing fails as the last write did, and would hide that error.
        with suppress(OSError):
            file.close()


class Spool:
    def __init__(self, chunks: Iterable[Chunk], features: IO[bytes], names: IO[bytes]) -> None:
        self._features, self._names = features, names
        self._record: np.dtype[Any] = np.dtype([])
        self.counts = FileCounts()
        for chunk in chunks:
            self.counts.add(chunk.rows)
            try:
                self._write(chunk)
            except OSError as error:
                raise SealegsError(
                    f"cannot write a temporary file in {tempfile.gettempdir()}: {brief(error)}; "
                    "free some space there, or set TMPDIR to another folder"
                ) from error

    def learning_order(self, seed: int) -> NDArray[np.intp]:
        return learning_order(lambda: (row.path for row in self.rows() if not row.error), seed)

    def rows(self) -> Iterator[Row]:
        return (row for rows in self._rows() for row in rows)

    def take(self, images: Iterable[int]) -> Batch:
        """Read the features of images, which are numbered by their place among the readable rows."""
        # These are plain reads, because the pages of a memory map would count towards the process's memory.
        content = bytearray()
        for image in images:
            self._features.seek(image * self._record.itemsize)
            content += self._features.read(self._record.itemsize)
        if not content:
            return Batch({})
        records = np.frombuffer(content, self._record)
        return Batch({name: torch.from_numpy(records[name].copy()) for name in self._record.names or ()})

    def in_input_order(self) -> Iterator[Chunk]:
        step = min(_MOST_ROWS, math.ceil(_MOST_BYTES / max(self._record.itemsize, 1)))
        return rechunk(self._as_written(), step)

    def _as_written(self) -> Iterator[Chunk]:
        images = range(0)
        for rows in self._rows():
            images = range(images.stop, images.stop + sum(row.error is None for row in rows))
            yield Chunk(rows, self.take(images))

    def _rows(self) -> Iterator[list[Row]]:
        self._names.seek(0)
        return (list(map(Row._make, json.loads(line))) for line in self._names)

    def _write(self, chunk: Chunk) -> None:
        self._names.write(json.dumps(chunk.rows).encode() + b"\n")
        self._names.flush()
        if len(chunk.batch):
            arrays = {name: tensor.numpy() for name, tensor in chunk.batch.tensors.items()}
            self._record = np.dtype([(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])
            records = np.empty(len(chunk.batch), self._record)
            for name, array in arrays.items():
                records[name] = array
            self._features.write(records.tobytes())
            self._features.flush()


def learning_order(paths: Callable[[], Iterable[str | None]], seed: int) -> NDArray[np.intp]:
    """Sort by a seeded hash of each path below the folder that they share.

    So the order does not depend on how the files were listed, nor on where their folder is. Inputs with
    the same path, or with none, are told apart by how many such came before.
    """
    common = None
    for path in paths():
        if path is not None and (common is None or not path.startswith(common)):
            # commonpath would refuse a mix of absolute and relative paths.
            common = path if common is None else os.path.commonprefix([common, path])  # noqa: RUF071
    shared = (common or "").rfind("/") + 1

    def key(path: str | None, earlier: int) -> int:
        name = f"{seed}/{earlier}/{(path or '')[shared:]}"
        return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest())

    keys = np.fromiter((key(path, 0) for path in paths()), np.uint64)
    _, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if (repeated := counts[group] > 1).any():
        seen = Counter[str | None]()
        for place, path in enumerate(paths()):
            if repeated[place]:
                keys[place] = key(path, seen[path])
                seen[path] += 1
    return keys.argsort(kind="stable")
