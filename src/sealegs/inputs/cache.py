"""Encoded images, kept on disk by their bytes, so that no image is encoded twice."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sealegs.cache_folder import TENSORS_FOLDER, cache_folder, make_private
from sealegs.errors import SealegsError, brief

if TYPE_CHECKING:
    from sealegs.batch import Feature
    from sealegs.model.clip import Model

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

_FILE_NAME = "embeddings-v1.sqlite"
# Raise it when `decode` gives other pixels for the same bytes.
_DECODING = 1
_SECONDS_TO_WAIT_FOR_ANOTHER_RUN = 600
# Each commit waits for the disk. A killed run loses what came after the last.
_SECONDS_BETWEEN_COMMITS = 0.5
# The journal is SQLite's default: a write-ahead log is unsafe where machines share a home folder.
_SCHEMA = """
PRAGMA page_size = 16384;
CREATE TABLE IF NOT EXISTS stamps (stamp BLOB PRIMARY KEY, digest BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS kinds (
    id INTEGER PRIMARY KEY, settings TEXT UNIQUE, model TEXT, precision TEXT, recipe TEXT
);
CREATE TABLE IF NOT EXISTS features (
    kind INTEGER, digest BLOB, layout TEXT, content BLOB, UNIQUE (kind, digest)
);
"""


class Cache:
    """A folder that any number of runs can share. The default is $SEALEGS_CACHE, or the user's cache."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = cache_folder(folder)
        self.file = self.folder / _FILE_NAME
        self.reused = 0
        """How many images it has spared the encoder."""

    @staticmethod
    def chosen(choice: Path | bool) -> "Cache | None":
        """True is the default folder, and False is no cache."""
        return Cache(None if choice is True else choice) if choice else None

    def contents(self) -> list[tuple[str, str, str, int]]:
        """Each model, precision and recipe, with its number of images."""
        if not self.file.exists():
            return []
        with self._connect() as database:
            return database.execute(
                "SELECT model, precision, recipe, (SELECT count(*) FROM features WHERE kind = id) AS images "
                "FROM kinds WHERE images ORDER BY id"
            ).fetchall()

    def files(self) -> list[Path]:
        """With the converted encoders and text embeddings that models keep in the same folder."""
        patterns = (_FILE_NAME, f"{_FILE_NAME}-journal", f"{TENSORS_FOLDER}/*")
        return [file for pattern in patterns for file in self.folder.glob(pattern) if file.is_file()]

    def clear(self) -> None:
        """Delete its own files, and nothing else in the folder."""
        for file in self.files():
            file.unlink(missing_ok=True)
        with suppress(OSError):
            (self.folder / TENSORS_FOLDER).rmdir()

    @contextmanager
    def shelf(self, model: "Model", features: Mapping[str, "Feature"]) -> Iterator["Shelf"]:
        """For those of the features that have a recipe."""
        with self._connect() as database:
            kinds = {name: _kind(database, model, f) for name, f in features.items() if f.recipe}
            shelf = Shelf(self, database, kinds)
            try:
                yield shelf
            finally:
                shelf.commit()

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            make_private(self.folder)
        except OSError as error:
            raise self._unusable(error) from error
        try:
            with closing(sqlite3.connect(self.file, _SECONDS_TO_WAIT_FOR_ANOTHER_RUN)) as database:
                database.executescript(_SCHEMA)
                yield database
        except sqlite3.Error as error:
            raise self._unusable(error) from error

    def _unusable(self, error: Exception) -> SealegsError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            advice = "empty it with sealegs cache clear"
        elif name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            advice = "what it holds is kept, so free some space on its disk and run the same command again"
        else:
            advice = "choose another folder with --cache, or none with --no-cache"
        return SealegsError(f"cannot use the cache in {self.folder}: {brief(error)}; {advice}")


def _kind(database: sqlite3.Connection, model: "Model", feature: "Feature") -> int:
    recipe, pixels = feature.recipe, (model.image.settings, feature.least_side, _DECODING)
    settings = repr((model.cache_key, model.precision, recipe, *pixels))
    name = model.name.encode(errors="replace").decode()
    with database:
        database.execute(
            "INSERT OR IGNORE INTO kinds VALUES (NULL, ?, ?, ?, ?)", (settings, name, model.precision, recipe)
        )
    return int(database.execute("SELECT id FROM kinds WHERE settings = ?", (settings,)).fetchone()[0])


class Shelf:
    """Features are found by a digest of the file's bytes. Its stamp finds the digest with no reading."""

    def __init__(self, cache: Cache, database: sqlite3.Connection, kinds: Mapping[str, int]) -> None:
        self._cache, self._database, self._kinds = cache, database, kinds
        # They wait here, and not in an open transaction, which would lock other runs out.
        self._new_stamps: dict[bytes, bytes] = {}
        self._new_arrays: dict[bytes, Arrays] = {}
        self._committed_at = time.monotonic()

    def digest_of(self, stamp: bytes) -> bytes | None:
        found = self._database.execute("SELECT digest FROM stamps WHERE stamp = ?", (stamp,)).fetchone()
        return found[0] if found else None

    def get(self, digest: bytes) -> dict[str, NDArray[Any]]:
        if digest in self._new_arrays:
            return dict(self._new_arrays[digest])
        arrays = {}
        query = "SELECT layout, content FROM features WHERE kind = ? AND digest = ?"
        for name, kind in self._kinds.items():
            for layout, content in self._database.execute(query, (kind, digest)):
                dtype, *shape = layout.split()
                arrays[name] = np.frombuffer(content, dtype).reshape([*map(int, shape)])
        return arrays

    def put(
        self, stamps: Iterable[tuple[bytes, bytes]], encoded: Iterable[tuple[bytes, Arrays]], *, reused: int
    ) -> None:
        self._cache.reused += reused
        self._new_stamps.update(stamps)
        for digest, arrays in encoded:
            self._new_arrays[digest] = {name: arrays[name] for name in self._kinds}
        if time.monotonic() - self._committed_at >= _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def commit(self) -> None:
        """All or none."""
        stamps, encoded = self._new_stamps.items(), self._new_arrays.items()
        self._new_stamps, self._new_arrays, self._committed_at = {}, {}, time.monotonic()
        rows = (
            (self._kinds[name], digest, " ".join(map(str, (array.dtype.str, *array.shape))), array.tobytes())
            for digest, arrays in encoded
            for name, array in arrays.items()
        )
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?, ?, ?)", rows)
            self._database.executemany("INSERT OR REPLACE INTO stamps VALUES (?, ?)", stamps)
