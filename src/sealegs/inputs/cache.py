"""Encoded images, kept on disk by their bytes, so that no image is encoded twice."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from sealegs.errors import SealegsError, brief

if TYPE_CHECKING:
    from sealegs.batch import Feature
    from sealegs.model.clip import Model

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

FOLDER_VARIABLE = "SEALEGS_CACHE"
_FILE_NAME = "embeddings-v1.sqlite"
# Raise it when `decode` gives other pixels for the same bytes.
_DECODING = 1
_SECONDS_TO_WAIT_FOR_ANOTHER_RUN = 600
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
        self.folder = Path(folder or os.environ.get(FOLDER_VARIABLE) or user_cache_path("sealegs", False))
        self.file = self.folder / _FILE_NAME
        self.reused = 0
        """How many images it has spared the encoder."""

    def contents(self) -> list[tuple[str, str, str, int]]:
        """Each model, precision and recipe, with its number of images."""
        if not self.file.exists():
            return []
        with self._connect() as database:
            return database.execute(
                "SELECT model, precision, recipe, (SELECT count(*) FROM features WHERE kind = id) AS images "
                "FROM kinds WHERE images ORDER BY id"
            ).fetchall()

    def clear(self) -> None:
        """Delete its own files, and nothing else in the folder."""
        for name in (_FILE_NAME, f"{_FILE_NAME}-journal"):
            (self.folder / name).unlink(missing_ok=True)

    @contextmanager
    def shelf(self, model: "Model", features: Mapping[str, "Feature"]) -> Iterator["Shelf"]:
        """For those of the features that have a recipe."""
        with self._connect() as database:
            kinds = {name: _kind(database, model, f.recipe) for name, f in features.items() if f.recipe}
            yield Shelf(database, kinds)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            # Embeddings tell much about private photos.
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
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


def _kind(database: sqlite3.Connection, model: "Model", recipe: str) -> int:
    settings = repr((model.fingerprint, model.precision, model.image.settings, recipe, _DECODING))
    name = model.name.encode(errors="replace").decode()
    with database:
        database.execute(
            "INSERT OR IGNORE INTO kinds VALUES (NULL, ?, ?, ?, ?)", (settings, name, model.precision, recipe)
        )
    return int(database.execute("SELECT id FROM kinds WHERE settings = ?", (settings,)).fetchone()[0])


class Shelf:
    """Features are found by a digest of the file's bytes. Its stamp finds the digest with no reading."""

    def __init__(self, database: sqlite3.Connection, kinds: Mapping[str, int]) -> None:
        self._database = database
        self._kinds = kinds

    def digest_of(self, stamp: bytes) -> bytes | None:
        found = self._database.execute("SELECT digest FROM stamps WHERE stamp = ?", (stamp,)).fetchone()
        return found[0] if found else None

    def get(self, digest: bytes) -> dict[str, NDArray[Any]]:
        arrays = {}
        query = "SELECT layout, content FROM features WHERE kind = ? AND digest = ?"
        for name, kind in self._kinds.items():
            for layout, content in self._database.execute(query, (kind, digest)):
                dtype, *shape = layout.split()
                arrays[name] = np.frombuffer(content, dtype).reshape([*map(int, shape)])
        return arrays

    def put(self, stamps: Iterable[tuple[bytes, bytes]], encoded: Iterable[tuple[bytes, Arrays]]) -> None:
        """All or none."""
        rows = (
            (self._kinds[name], digest, " ".join(map(str, (array.dtype.str, *array.shape))), array.tobytes())
            for digest, arrays in encoded
            for name, array in arrays.items()
            if name in self._kinds
        )
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?, ?, ?)", rows)
            self._database.executemany("INSERT OR REPLACE INTO stamps VALUES (?, ?)", stamps)
