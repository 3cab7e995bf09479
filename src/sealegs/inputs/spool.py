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
from sealegs.inputs.rows import Rows, regroup

_MOST_ROWS = 1024
_MOST_BYTES = 64 * 2**20


@contextmanager
def spooled(runs: Iterable[Rows]) -> Iterator["Spool"]:
    with _temporary_file() as features, _temporary_file() as names:
        yield Spool(runs, features, names)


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
    def __init__(self, runs: Iterable[Rows], features: IO[bytes], names: IO[bytes]) -> None:
        self._features, self._names = features, names
        self._record: np.dtype[Any] = np.dtype([])
        self.size = self.failed = 0
        self.first_error: str | None = None
        for rows in runs:
            self.size += len(rows)
            self.failed += len(rows) - len(rows.batch)
            self.first_error = self.first_error or next(filter(None, rows.errors), None)
            try:
                self._write(rows)
            except OSError as error:
                raise SealegsError(
                    f"cannot write a temporary file in {tempfile.gettempdir()}: {brief(error)}; "
                    "free some space there, or set TMPDIR to another folder"
                ) from error

    def learning_order(self, seed: int) -> NDArray[np.intp]:
        def readable_paths() -> Iterator[str | None]:
            return (
                p for paths, errors, _ in self._texts() for p, e in zip(paths, errors, strict=True) if not e
            )

        return learning_order(readable_paths, seed)

    def take(self, images: Iterable[int]) -> Batch:
        """Readable inputs, by their place among the readable ones."""
        # Plain reads: the pages of a memory map would count towards the process's memory.
        content = bytearray()
        for image in images:
            self._features.seek(image * self._record.itemsize)
            content += self._features.read(self._record.itemsize)
        if not content:
            return Batch({})
        records = np.frombuffer(content, self._record)
        return Batch({name: torch.from_numpy(records[name].copy()) for name in self._record.names or ()})

    def in_input_order(self) -> Iterator[Rows]:
        step = min(_MOST_ROWS, math.ceil(_MOST_BYTES / max(self._record.itemsize, 1)))
        return regroup(self._as_written(), step, step)

    def _as_written(self) -> Iterator[Rows]:
        images = range(0)
        for paths, errors, versions in self._texts():
            images = range(images.stop, images.stop + errors.count(None))
            yield Rows(paths, errors, self.take(images), versions)

    def _texts(self) -> Iterator[list[list[Any]]]:
        self._names.seek(0)
        return map(json.loads, self._names)

    def _write(self, rows: Rows) -> None:
        self._names.write(json.dumps([rows.paths, rows.errors, rows.versions]).encode() + b"\n")
        self._names.flush()
        if len(rows.batch):
            arrays = {name: tensor.numpy() for name, tensor in rows.batch.tensors.items()}
            self._record = np.dtype([(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])
            records = np.empty(len(rows.batch), self._record)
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
            # Not commonpath, which refuses a mix of absolute and relative paths.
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
