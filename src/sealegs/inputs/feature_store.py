"""The cache's table of image features, so that no file is encoded twice."""

import sqlite3
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sealegs.batch import Feature
from sealegs.cache import Cache, UnwritableCacheError
from sealegs.model.backbones import SECOND_ENCODERS
from sealegs.model.clip import Model
from sealegs.model.preprocessing import CENTRE_CROP, WHOLE_PICTURE

Arrays: TypeAlias = dict[str, NDArray[Any]]

# Raise the version when decoding gives other pixels for the same bytes.
_VERSION, _UNCHECKED_VERSION = 2, 1
_UNIT_LENGTH_TOLERANCE = 1e-6
# Each commit waits for the disk. A killed run loses what came after the last one.
_SECONDS_BETWEEN_COMMITS = 0.5
_TRIES_WHILE_BEING_CLEARED = 5


class FeatureStore:
    """Finds one model's features by a digest of a file's bytes, and that digest by the file's stamp.

    An entry that fails its check counts as missing, and is replaced. The file is opened at first use.
    """

    def __init__(self, cache: Cache, model: Model, features: Mapping[str, Feature]) -> None:
        self._cache, self._model = cache, model
        self._features = {name: feature for name, feature in features.items() if feature.recipe}
        self._keys = {name: self._settings(name, _VERSION).encode() for name in self._features}
        self._kinds: dict[int, dict[str, int]] = {}
        self._database: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._given_up = False
        # New entries wait here, because an open transaction would lock other runs out.
        self._new_stamps: dict[bytes, bytes] = {}
        self._new_arrays: dict[bytes, Arrays] = {}
        self._committed_at = time.monotonic()

    def digest_of(self, stamp: bytes) -> bytes | None:
        query = "SELECT CAST(digest AS BLOB) FROM stamps WHERE stamp = ?"
        found = self._use(lambda database: database.execute(query, (stamp,)).fetchall())
        return _unsealed(stamp, found[0][0]) if found else None

    def get(self, digest: bytes) -> Arrays:
        if digest in self._new_arrays:
            return dict(self._new_arrays[digest])
        return {
            name: _array(layout, content)
            for name, layout, sealed in self._select(_VERSION, digest)
            if (content := _unsealed(self._keys[name] + digest + layout, sealed)) is not None
        }

    def get_unchecked(self, digest: bytes) -> Arrays:
        """Entries of version 1 have no checksum, so only those that are still unit vectors are given."""
        arrays = {}
        for name, layout, content in self._select(_UNCHECKED_VERSION, digest):
            with suppress(ValueError, TypeError), np.errstate(all="ignore"):
                array = _array(b"<f4" + layout.removeprefix(b"<f4"), content)
                if (abs(np.linalg.norm(array, axis=-1) - 1) < _UNIT_LENGTH_TOLERANCE).all():
                    arrays[name] = array
        return arrays

    def put(self, digest: bytes, stamp: bytes | None, arrays: Arrays | None) -> None:
        if stamp:
            self._new_stamps[stamp] = digest
        if arrays:
            self._new_arrays[digest] = {name: arrays[name] for name in self._features}
        if time.monotonic() - self._committed_at >= _SECONDS_BETWEEN_COMMITS:
            self._commit()

    def close(self) -> None:
        try:
            self._commit()
        finally:
            if self._database:
                self._database.close()

    def _select(self, version: int, digest: bytes) -> list[tuple[str, bytes, bytes]]:
        # The casts keep a damaged row from coming back as text or a number.
        query = (
            "SELECT CAST(layout AS BLOB), CAST(content AS BLOB) FROM features WHERE kind = ? AND digest = ?"
        )
        return self._use(
            lambda database: [
                (name, layout or b"", content or b"")
                for name, kind in self._kinds[version].items()
                for layout, content in database.execute(query, (kind, digest))
            ]
        )

    def _commit(self) -> None:
        stamps, encoded = self._new_stamps, self._new_arrays
        self._new_stamps, self._new_arrays, self._committed_at = {}, {}, time.monotonic()

        def entries() -> Iterator[tuple[int, bytes, str, bytes]]:
            for digest, arrays in encoded.items():
                for name, array in arrays.items():
                    layout = " ".join(map(str, (array.dtype.str, *array.shape)))
                    key = self._keys[name] + digest + layout.encode()
                    yield self._kinds[_VERSION][name], digest, layout, _sealed(key, array.tobytes())

        def write(database: sqlite3.Connection) -> list[None]:
            with database:
                replaced = (
                    (kind, digest) for kind in self._kinds[_UNCHECKED_VERSION].values() for digest in encoded
                )
                database.executemany("DELETE FROM features WHERE kind = ? AND digest = ?", replaced)
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?, ?)", entries())
                sealed = ((stamp, _sealed(stamp, digest)) for stamp, digest in stamps.items())
                database.executemany("INSERT OR REPLACE INTO stamps VALUES (?, ?)", sealed)
            return []

        if stamps or encoded:
            self._use(write)

    def _use(self, operation: Callable[[sqlite3.Connection], list[Any]]) -> list[Any]:
        if self._given_up:
            return []
        try:
            with self._cache.explaining_errors():
                for _ in range(_TRIES_WHILE_BEING_CLEARED):
                    try:
                        return operation(self._current_database())
                    except sqlite3.Error:
                        if self._database and self._is_current():
                            raise
                return operation(self._current_database())
        except UnwritableCacheError as error:
            # Nobody asked for the default cache, so a read-only home folder must not stop the work.
            if not self._cache.is_default:
                raise
            warnings.warn(f"going on with no cache: {error}", stacklevel=1)
            self._given_up = True
            return []

    def _current_database(self) -> sqlite3.Connection:
        """If the cache was emptied meanwhile, the run goes on in a new file."""
        if self._database and self._is_current():
            return self._database
        if self._database:
            self._database.close()
            self._database = None
        self._database = database = self._cache.connect()
        self._inode = self._current_inode()
        self._kinds = {_VERSION: {}, _UNCHECKED_VERSION: {}}
        for name, feature in self._features.items():
            maker = feature.maker or self._model.maker
            model_name = maker.name.encode(errors="replace").decode()
            kind = (self._settings(name, _VERSION), model_name, maker.precision, feature.recipe)
            with database:
                database.execute("INSERT OR IGNORE INTO kinds VALUES (NULL, ?, ?, ?, ?)", kind)
            for version, kinds in self._kinds.items():
                query = "SELECT id FROM kinds WHERE settings = ?"
                kinds.update(
                    (name, found) for (found,) in database.execute(query, (self._settings(name, version),))
                )
            if name not in self._kinds[_VERSION]:
                raise sqlite3.DatabaseError("its file is malformed")
        return database

    def _is_current(self) -> bool:
        return self._inode is not None and self._inode == self._current_inode()

    def _current_inode(self) -> int | None:
        try:
            return self._cache.file.stat().st_ino
        except OSError:
            return None

    def _settings(self, name: str, version: int) -> str:
        feature = self._features[name]
        maker, recipe = feature.maker or self._model.maker, feature.recipe
        if version == _UNCHECKED_VERSION:
            # Version 1 kept a second encoder's features under the model, and had one name for every view.
            maker = self._model.maker if name in SECOND_ENCODERS else maker
            recipe = CENTRE_CROP if recipe == WHOLE_PICTURE else recipe
        return repr(
            (maker.weights, maker.arithmetic, recipe, maker.preprocessing, feature.least_side, version)
        )


def _sealed(key: bytes, content: bytes) -> bytes:
    """SQLite has no checksums. This one covers the key too, which a damaged index could mix up."""
    return content + zlib.crc32(content, zlib.crc32(key)).to_bytes(4)


def _unsealed(key: bytes, sealed: bytes | None) -> bytes | None:
    return sealed[:-4] if sealed and _sealed(key, sealed[:-4]) == sealed else None


def _array(layout: bytes, content: bytes) -> NDArray[Any]:
    dtype, *shape = layout.decode().split()
    return np.frombuffer(content, dtype).reshape([*map(int, shape)])
