"""The folder in which sealegs keeps what it could compute again."""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from platformdirs import user_cache_path

from sealegs.atomic import write_atomically
from sealegs.errors import SealegsError, brief

if TYPE_CHECKING:
    from torch import Tensor

CacheChoice: TypeAlias = "bool | str | os.PathLike[str] | Cache | None"
"""True is the default folder, and False is no cache. None leaves the choice to the model."""

_FILE_NAME = "embeddings-v1.sqlite"
_TENSORS_FOLDER = "tensors-v1"
_CHECKSUM = "crc32"
_SECONDS_TO_WAIT_FOR_A_LOCK = 600
# The journal is SQLite's default, because a write-ahead log is unsafe where machines share a home folder.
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


class UnwritableCacheError(SealegsError):
    """The cache's folder cannot be made or written to."""


class Cache:
    """A folder of image embeddings, text embeddings and converted encoders. Any number of runs can share it.

    You need one only to list or empty the cache. Every `cache=` also takes True, False or a folder.

    Args:
        folder: The default is $SEALEGS_CACHE, or else `sealegs` in the user's cache folder.

    Raises:
        SealegsError: `contents` finds the cache damaged, or `clear` cannot delete a file.

    Example:
        >>> for model, precision, recipe, images in Cache().contents():
        ...     print(model, images)
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.is_default = not folder
        self.folder = Path(folder or os.environ.get("SEALEGS_CACHE") or user_cache_path("sealegs", False))
        self.file = self.folder / _FILE_NAME

    def __repr__(self) -> str:
        return f"Cache({str(self.folder)!r})"

    def contents(self) -> list[tuple[str, str, str, int]]:
        """List each model, precision and recipe, with its number of images."""
        if not self.file.exists():
            return []
        with self.explaining_errors(), closing(self.connect()) as database:
            return database.execute(
                "SELECT model, precision, recipe, count(*) FROM kinds JOIN features ON kind = id "
                "GROUP BY model, precision, recipe ORDER BY min(id)"
            ).fetchall()

    def files(self) -> list[Path]:
        """List the cache's own files, and nothing else in its folder."""
        patterns = (_FILE_NAME, f"{_FILE_NAME}-journal", f"{_TENSORS_FOLDER}/*")
        return [file for pattern in patterns for file in self.folder.glob(pattern) if file.is_file()]

    def clear(self) -> None:
        """Delete the cache's own files. A run that is using them goes on."""
        for file in self.files():
            try:
                file.unlink(missing_ok=True)
            except PermissionError as error:
                # Windows cannot delete a file that is open.
                raise SealegsError(f"cannot delete {file}: {brief(error)}; is a run using it?") from error
        with suppress(OSError):
            (self.folder / _TENSORS_FOLDER).rmdir()

    def connect(self) -> sqlite3.Connection:
        _make_private(self.folder)
        # A generator holds the connection, and threads may take turns to drive one.
        database = sqlite3.connect(self.file, _SECONDS_TO_WAIT_FOR_A_LOCK, check_same_thread=False)
        try:
            database.executescript(_SCHEMA)
        except BaseException:
            database.close()
            raise
        return database

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn a failure of the database into one line that names the cache and what to do."""
        try:
            yield
        # For some damage, sqlite3 raises the last two.
        except (sqlite3.Error, OSError, UnicodeDecodeError, MemoryError) as error:
            name, kind = getattr(error, "sqlite_errorname", ""), SealegsError
            if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                advice = (
                    "what it holds is kept, so free some space on its disk and run the same command again"
                )
            elif isinstance(error, OSError) or name.startswith(
                ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")
            ):
                advice, kind = (
                    "choose another folder with --cache, or none with --no-cache",
                    UnwritableCacheError,
                )
            else:
                flag = "" if self.is_default else f" --cache {self.folder}"
                advice = f"it is damaged, so empty it with sealegs cache clear{flag}"
            raise kind(f"cannot use the cache in {self.folder}: {brief(error)}; {advice}") from error


def choose_cache(choice: CacheChoice, otherwise: Cache | None) -> Cache | None:
    """Every `cache=` of the library goes through this."""
    if choice is None:
        return otherwise
    if isinstance(choice, bool):
        return Cache() if choice else None
    if not isinstance(choice, str | os.PathLike | Cache):
        raise SealegsError(f"cache must be True, False or a folder, not {type(choice).__name__}")
    return choice if isinstance(choice, Cache) else Cache(choice)


def get_or_compute(
    cache: Cache | None, kind: str, key: object, compute: Callable[[], dict[str, "Tensor"]]
) -> dict[str, "Tensor"]:
    """Keep tensors that are slow to make at start-up. The repr of `key` must settle what they are.

    A damaged or unwritable file costs only time. There is no lock: a file appears whole, and two runs that
    make the same one give it the same content.
    """
    import safetensors.torch
    import torch

    if cache is None:
        return compute()
    file = _file_for(cache, kind, key)
    with suppress(OSError, safetensors.SafetensorError, KeyError, RuntimeError):
        tensors = safetensors.torch.load(file.read_bytes())
        if torch.equal(tensors.pop(_CHECKSUM), torch.tensor(_checksum(tensors))):
            return tensors
    tensors = {name: tensor.cpu() for name, tensor in compute().items()}
    with suppress(OSError, SealegsError):
        _make_private(cache.folder)
        _make_private(file.parent)
        with write_atomically(file) as opened:
            opened.write(safetensors.torch.save({**tensors, _CHECKSUM: torch.tensor(_checksum(tensors))}))
    return tensors


def forget(cache: Cache | None, kind: str, key: object) -> None:
    """Delete what `get_or_compute` keeps under this key."""
    if cache:
        with suppress(OSError):
            _file_for(cache, kind, key).unlink()


def _file_for(cache: Cache, kind: str, key: object) -> Path:
    name = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
    return cache.folder / _TENSORS_FOLDER / f"{kind}-{name}.safetensors"


def _checksum(tensors: Mapping[str, "Tensor"]) -> int:
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {tensor.shape}".encode(), total)
        total = zlib.crc32(tensor.flatten().numpy().data, total)
    return total


def _make_private(folder: Path) -> None:
    # Embeddings tell much about private photos and class names.
    folder.mkdir(0o700, parents=True, exist_ok=True)
