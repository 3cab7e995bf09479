"""Encoded images, kept on disk by their bytes, so that no image is encoded twice."""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from sealegs.cache_folder import TENSORS_FOLDER, cache_folder, make_private
from sealegs.errors import SealegsError, brief

if TYPE_CHECKING:
    from sealegs.batch import Feature
    from sealegs.model.clip import Model

Arrays: TypeAlias = Mapping[str, NDArray[Any]]
T = TypeVar("T")

_FILE_NAME = "embeddings-v1.sqlite"
# Raise it when `decode` gives other pixels for the same bytes.
_DECODING = 2
_UNIT_LENGTH_TOLERANCE = 1e-5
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
        with self._explaining_errors(), closing(self._connect()) as database:
            return database.execute(
                "SELECT model, precision, recipe, count(*) FROM kinds JOIN features ON kind = id "
                "GROUP BY model, precision, recipe ORDER BY min(id)"
            ).fetchall()

    def files(self) -> list[Path]:
        """With the converted encoders and text embeddings that models keep in the same folder."""
        patterns = (_FILE_NAME, f"{_FILE_NAME}-journal", f"{TENSORS_FOLDER}/*")
        return [file for pattern in patterns for file in self.folder.glob(pattern) if file.is_file()]

    def clear(self) -> None:
        """Delete its own files, and nothing else in the folder. A run that is using them goes on."""
        for file in self.files():
            try:
                file.unlink(missing_ok=True)
            except PermissionError as error:
                # Windows cannot delete a file that is open.
                raise SealegsError(f"cannot delete {file}: {brief(error)}; is a run using it?") from error
        with suppress(OSError):
            (self.folder / TENSORS_FOLDER).rmdir()

    @contextmanager
    def shelf(self, model: "Model", features: Mapping[str, "Feature"]) -> Iterator["Shelf"]:
        """For those of the features that have a recipe."""
        with self._explaining_errors(), closing(Shelf(self, model, features)) as shelf:
            yield shelf

    def _connect(self) -> sqlite3.Connection:
        try:
            make_private(self.folder)
        except OSError as error:
            raise self._unusable(error) from error
        database = sqlite3.connect(self.file, _SECONDS_TO_WAIT_FOR_ANOTHER_RUN)
        try:
            database.executescript(_SCHEMA)
        except BaseException:
            database.close()
            raise
        return database

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._unusable(error) from error

    def _unusable(self, error: Exception) -> SealegsError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            advice = "what it holds is kept, so free some space on its disk and run the same command again"
        elif isinstance(error, OSError) or name.startswith(
            ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")
        ):
            advice = "choose another folder with --cache, or none with --no-cache"
        else:
            flag = "" if self.folder == cache_folder() else f" --cache {self.folder}"
            advice = f"it is damaged, so empty it with sealegs cache clear{flag}"
        return SealegsError(f"cannot use the cache in {self.folder}: {brief(error)}; {advice}")


def _sealed(key: bytes, content: bytes) -> bytes:
    """SQLite has no checksums. This one covers the key too, which a damaged index could mix up."""
    return content + zlib.crc32(content, zlib.crc32(key)).to_bytes(4)


def _unsealed(key: bytes, sealed: bytes | None) -> bytes | None:
    return sealed[:-4] if sealed and _sealed(key, sealed[:-4]) == sealed else None


def _array(layout: bytes, content: bytes) -> NDArray[Any]:
    dtype, *shape = layout.decode().split()
    return np.frombuffer(content, dtype).reshape([*map(int, shape)])


class Shelf:
    """Features are found by a digest of the file's bytes. Its stamp finds the digest with no reading.

    An entry that fails its check counts as missing, and is replaced.
    """

    def __init__(self, cache: Cache, model: "Model", features: Mapping[str, "Feature"]) -> None:
        self._cache, self._model = cache, model
        self._features = {name: feature for name, feature in features.items() if feature.recipe}
        # They wait here, and not in an open transaction, which would lock other runs out.
        self._new_stamps: dict[bytes, bytes] = {}
        self._new_arrays: dict[bytes, Arrays] = {}
        self._committed_at = time.monotonic()
        self._database: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._kinds: dict[str, int] = {}
        self._first_kinds: dict[str, int] = {}
        self._keys = {name: self._settings(name, _DECODING).encode() for name in self._features}

    def digest_of(self, stamp: bytes) -> bytes | None:
        query = "SELECT CAST(digest AS BLOB) FROM stamps WHERE stamp = ?"
        found = self._use(lambda database: database.execute(query, (stamp,)).fetchone())
        return _unsealed(stamp, found[0]) if found else None

    def get(self, digest: bytes) -> dict[str, NDArray[Any]]:
        if digest in self._new_arrays:
            return dict(self._new_arrays[digest])
        return {
            name: _array(layout, content)
            for name, layout, sealed in self._use(lambda database: _select(database, self._kinds, digest))
            if (content := _unsealed(self._keys[name] + digest + layout, sealed)) is not None
        }

    def get_unchecked(self, digest: bytes) -> dict[str, NDArray[Any]]:
        """What format 1 holds for these bytes. It had no checksums, so only unit vectors are taken."""
        arrays = {}
        for name, layout, content in self._use(lambda database: _select(database, self._first_kinds, digest)):
            with suppress(ValueError, TypeError), np.errstate(all="ignore"):
                array = _array(b"<f4" + layout.removeprefix(b"<f4"), content)
                if (abs(np.linalg.norm(array, axis=-1) - 1) < _UNIT_LENGTH_TOLERANCE).all():
                    arrays[name] = array
        return arrays

    def put(
        self, stamps: Iterable[tuple[bytes, bytes]], encoded: Iterable[tuple[bytes, Arrays]], *, reused: int
    ) -> None:
        self._cache.reused += reused
        self._new_stamps.update(stamps)
        for digest, arrays in encoded:
            self._new_arrays[digest] = {name: arrays[name] for name in self._features}
        if time.monotonic() - self._committed_at >= _SECONDS_BETWEEN_COMMITS:
            self._commit()

    def close(self) -> None:
        try:
            self._commit()
        finally:
            if self._database:
                self._database.close()

    def _commit(self) -> None:
        stamps, encoded = self._new_stamps, self._new_arrays
        self._new_stamps, self._new_arrays, self._committed_at = {}, {}, time.monotonic()

        def rows() -> Iterator[tuple[int, bytes, str, bytes]]:
            for digest, arrays in encoded.items():
                for name, array in arrays.items():
                    layout = " ".join(map(str, (array.dtype.str, *array.shape)))
                    key = self._keys[name] + digest + layout.encode()
                    yield self._kinds[name], digest, layout, _sealed(key, array.tobytes())

        def write(database: sqlite3.Connection) -> None:
            with database:
                replaced = ((kind, digest) for kind in self._first_kinds.values() for digest in encoded)
                database.executemany("DELETE FROM features WHERE kind = ? AND digest = ?", replaced)
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?, ?)", rows())
                sealed = ((stamp, _sealed(stamp, digest)) for stamp, digest in stamps.items())
                database.executemany("INSERT OR REPLACE INTO stamps VALUES (?, ?)", sealed)

        if stamps or encoded:
            self._use(write)

    def _use(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        """If the cache is emptied meanwhile, the run goes on in a new file."""
        for last_try in (False, True):
            try:
                if self._database is None or self._inode != self._current_inode():
                    self._open()
                assert self._database
                return operation(self._database)
            except (UnicodeDecodeError, MemoryError) as error:  # sqlite3 raises these for some damage.
                raise sqlite3.DatabaseError("its file is malformed") from error
            except sqlite3.Error:
                if last_try or (self._database and self._inode == self._current_inode()):
                    raise
        raise AssertionError

    def _open(self) -> None:
        if self._database:
            self._database.close()
            self._database = None
        self._database = database = self._cache._connect()
        self._inode = self._current_inode()
        model_name = self._model.name.encode(errors="replace").decode()
        with database:
            for name, feature in self._features.items():
                kind = (self._settings(name, _DECODING), model_name, self._model.precision, feature.recipe)
                database.execute("INSERT OR IGNORE INTO kinds VALUES (NULL, ?, ?, ?, ?)", kind)
        self._kinds, self._first_kinds = (
            {
                name: kind
                for name in self._features
                for (kind,) in database.execute(
                    "SELECT id FROM kinds WHERE settings = ?", (self._settings(name, decoding),)
                )
            }
            for decoding in (_DECODING, 1)
        )
        if self._kinds.keys() != self._features.keys():
            raise sqlite3.DatabaseError("its file is malformed")

    def _current_inode(self) -> int | None:
        with suppress(OSError):
            return self._cache.file.stat().st_ino
        return None

    def _settings(self, name: str, decoding: int) -> str:
        model, feature = self._model, self._features[name]
        pixels = (model.image.settings, feature.least_side, decoding)
        return repr((model.cache_key, model.image.arithmetic, feature.recipe, *pixels))


def _select(
    database: sqlite3.Connection, kinds: Mapping[str, int], digest: bytes
) -> list[tuple[str, bytes, bytes]]:
    # The casts keep a damaged row from coming back as text or a number.
    query = "SELECT CAST(layout AS BLOB), CAST(content AS BLOB) FROM features WHERE kind = ? AND digest = ?"
    return [
        (name, layout or b"", content or b"")
        for name, kind in kinds.items()
        for layout, content in database.execute(query, (kind, digest))
    ]
