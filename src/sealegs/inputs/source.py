"""A source lists items, and an item can read one image. Neither knows how images are encoded."""

import hashlib
import io
import os
import re
import stat
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from pathlib import Path, PurePath
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from PIL.Image import Image
from torch import Tensor

from sealegs.batch import Feature
from sealegs.cache import CacheChoice
from sealegs.errors import SealegsError, UnreadableImageError, brief, count, quoted
from sealegs.inputs.decoding import Content, read_image_file
from sealegs.inputs.random_access import Copies, RandomAccess
from sealegs.model.backbones import RecordedModel
from sealegs.model.clip import Model
from sealegs.rows import Chunk

Inputs: TypeAlias = "Source | Iterable[str | os.PathLike[str] | Content | Item]"

# The coarsest clock of a common file system, FAT's, ticks every two seconds.
_SETTLED_NANOSECONDS = 2 * 10**9
# Most paths need no tidying, and parsing each would cost a tenth of a run from the cache.
_PLAIN_PATH = re.compile(r"(/?\w[\w .()-]*+)++")
# This stands between a clip's path and a frame's time, as in a browser's address for that moment.
TIME_MARK = "#t="


class Frame(NamedTuple):
    """A frame stands for the seconds of its clip from `time` to `end`. A stored embedding has only those."""

    time: float
    end: float
    clip: Path | None = None
    digest: bytes | None = None
    """This settles the picture, so the cache finds it undecoded."""


def _no_stamp() -> None:
    return None


@dataclass(frozen=True)
class Item:
    """One image of a source, which has not been read yet.

    Args:
        id: A name that no other image of the source has, and that stays the same from run to run. It is
            the row's `path`, and `Source.item` finds the image by it.
        read: A function that gives the file's bytes, a PIL image or a uint8 array. If it raises an error,
            the row fails with that cause. Bytes are kept in the cache, by their content.
        file: The image's own file, if it has one. `Item.of_file` sets it.
        stamp: A function whose bytes or text change whenever the image does, such as its address with its
            ETag. The cache then need not read the image again. If it raises an error, the image is read.
        has_path: If this is false, the row's `path` is None.
        is_cached: If this is false, the image is neither looked up in the cache nor kept there.
        frame: The place in its clip, for a frame that `open_source` took from one.

    Raises:
        SealegsError: `id` is not text.

    Example:
        >>> Item("cat.jpg", lambda: bucket.download("cat.jpg"))
    """

    id: str
    read: Callable[[], Content]
    file: Path | None = field(default=None, kw_only=True)
    stamp: Callable[[], bytes | str | None] = field(default=_no_stamp, kw_only=True)
    has_path: bool = field(default=True, kw_only=True)
    is_cached: bool = field(default=True, kw_only=True)
    frame: Frame | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.id, str):
            raise SealegsError(f"an item's id must be a str, not {type(self.id).__name__}")

    @property
    def path(self) -> str | None:
        return self.id if self.has_path else None

    @staticmethod
    def of_file(id: str, file: str | os.PathLike[str]) -> "Item":
        """Make the item of an image file, which class folders can link to."""
        file = file if isinstance(file, Path) else Path(file)
        return Item(id, partial(_read_file, file), file=file, stamp=partial(file_stamp, file))

    @staticmethod
    def of_bytes(id: str, content: bytes, *, is_cached: bool = True) -> "Item":
        """Make the item of an image file that is in memory."""
        opener = partial(io.BytesIO, content)
        return Item(id, partial(read_image_file, id, len(content), opener), is_cached=is_cached)

    @staticmethod
    def failed(id: str, cause: str) -> "Item":
        """Make an item whose row fails with this cause."""
        return Item(id, partial(_fail, cause))

    def load(self) -> Content:
        """Read it, and raise any failure as an UnreadableImageError."""
        try:
            content = self.read()
        except Exception as error:  # Each kind of source raises its own types.
            raise UnreadableImageError(brief(error)) from error
        if isinstance(content, str | os.PathLike):
            raise UnreadableImageError("the item's function gave a path, not an image; use Item.of_file")
        return content

    def as_file(self) -> Content:
        """Read it as `load` does, but give a clip's frame as the bytes of a JPEG."""
        if isinstance(content := self.load(), Image) and self.frame:
            content.save(file := io.BytesIO(), "JPEG", quality=95)
            return file.getvalue()
        return content

    def current_stamp(self) -> bytes | None:
        """The stamp is hashed with the id. So the cache holds no address, and no two images share a stamp."""
        try:
            stamp = self.stamp()
        except Exception:  # If the image is gone, reading it gives the cause.
            return None
        return digest(ascii((self.id, stamp)).encode()) if stamp else None

    def detached(self) -> "Item":
        """An archive's item can be read only while it is open. This copy can be read at any time."""
        if self.file or self.frame:
            return self
        read: Callable[[], Content]
        try:
            read = partial(_given, self.load())
        except SealegsError as error:
            read = partial(_fail, str(error))
        return Item(self.id, read, has_path=self.has_path, is_cached=self.is_cached)

    def check_unchanged(self, version: int, content: Content | None = None) -> None:
        """Raise unless it is still what was encoded. Its bytes are read only if its stamp has changed."""
        stamp, of_bytes = divmod(version, 2**32)
        if not version or (stamp and stamp == version_of(self.current_stamp(), None) >> 32):
            return
        now = self.frame and self.frame.digest
        if not now and isinstance(content := self.load() if content is None else content, bytes):
            now = digest(content)
        if not now or of_bytes != version_of(None, now):
            raise SealegsError("it has changed since it was labelled")


class Source(ABC):
    """A collection of images in a fixed order. To add a kind of source, subclass it and define `items`.

    A source is gone through again for a report, class folders or a score, so `items` must start afresh at
    each call. An error that `items` raises ends the run. To fail one row alone, raise in that item's `read`.

    Example:
        >>> class Bucket(Source):
        ...     def items(self):
        ...         for key in sorted(bucket.keys()):
        ...             yield Item(key, partial(bucket.download, key))
        >>> result = classifier.fit_predict(Bucket())
    """

    size: int | None = None
    """The exact number of items, if it is known before they are read."""
    name: str = "Images"
    """A report takes this as its title."""
    skipped: Mapping[str, int] = Counter()
    """The number of files of each kind that were passed over. A tar knows its own once it has been read."""
    containers: Sequence[Path] = ()
    """The folders and files that hold or list the images. No output may replace one."""
    cache: CacheChoice = None
    """None leaves the choice of a cache to the classifier."""
    has_files = False
    """Whether each image is a file of its own or a frame of one, and so can be read at any time."""
    has_times = False
    """Whether some of its images are frames of clips."""
    has_images = True
    """If this is false, `stored_chunks` gives the features, and the items have only their paths."""
    recorded_model: RecordedModel | None = None
    """The model that made its stored features, if it knows. A classifier that was given none takes this."""
    is_live = False
    """Whether the next image may not exist yet, so that those before it should not wait for it."""

    def __repr__(self) -> str:
        size = "" if self.size is None else f" of {count(self.size, 'image')}"
        return f"<{type(self).__name__} {quoted(self.name)}{size}>"

    @abstractmethod
    def items(self) -> Iterator[Item]:
        """Yield every item, in order."""

    def item(self, id: str) -> Item:
        """Find an item again by its id. A subclass may know a quicker way than to go through all."""
        for item in self.items():
            if item.id == id:
                return item.detached()
        raise SealegsError(f"{self.name} has no image {quoted(id)}")

    def items_at(self, rows: Sequence[int]) -> Iterator[Item]:
        """Yield the items of some rows, whose numbers rise. A subclass may know a quicker way."""
        wanted = set(rows)
        return (item for row, item in enumerate(self.items()) if row in wanted)

    def random_access(self) -> RandomAccess:
        """Make ready to read any row. By default, an image with no file of its own is copied to the disk."""
        copies, readers = None, list[Callable[[], Content]]()
        for item in map(Item.detached, self.items()):
            read = item.read
            with suppress(SealegsError):
                if not item.file and isinstance(content := item.load(), bytes):
                    copies = copies or Copies()
                    read = partial(copies.read, copies.add(content))
            readers.append(read)
        return RandomAccess.of(readers)

    def stored_chunks(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Chunk]:
        raise SealegsError(f"{self.name} holds no embeddings")

    def parts(self) -> Sequence["Source"]:
        """Sources that can be read apart from each other, and that together give the same items."""
        return [self]


class Images(Source):
    """An iterable of paths, bytes, PIL images, arrays or items. With no path, an image's id is its place."""

    has_files = True

    def __init__(self, images: Iterable[Any]) -> None:
        if isinstance(images, str | os.PathLike):
            raise SealegsError(
                "images must be a list: pass [path] for one image, or Folder(path) for a folder"
            )
        if isinstance(images, np.ndarray | Tensor) and images.ndim == 2 and images.dtype != np.uint8:
            raise SealegsError("an N x d array of embeddings must be passed as Embeddings(array)")
        one_array = isinstance(images, np.ndarray) and (
            images.ndim == 2 or images.shape[2:] in ((1,), (3,), (4,))
        )
        if one_array or isinstance(images, bytes | bytearray | Image) or not isinstance(images, Iterable):
            raise SealegsError(f"images must be a list, not one {type(images).__name__}: pass [image]")
        self._images = images
        self.size = len(images) if isinstance(images, Sized) else None
        self.is_live = self.size is None
        self.has_times = isinstance(images, list) and any(isinstance(i, Item) and i.frame for i in images)

    def items(self) -> Iterator[Item]:
        for place, image in enumerate(self._images):
            if isinstance(image, str | os.PathLike):
                yield Item.of_file(printable_path(image), image)
            elif isinstance(image, Item):
                yield image
            else:
                # A camera's frames are never seen twice, and would fill the cache.
                yield Item(str(place), partial(_given, image), has_path=False, is_cached=False)


def as_source(images: Inputs) -> Source:
    source = images if isinstance(images, Source) else Images(images)
    if not isinstance(source.size, Integral | None):
        raise SealegsError(
            f"a source's size must be a whole number or None, not {type(source.size).__name__}"
        )
    return source


def as_repeatable_source(images: Inputs) -> Source:
    if (source := as_source(images)).is_live:
        raise SealegsError("the images are read again, so give a list or a source, not an iterator")
    return source


def _given(content: Content) -> Content:
    return content


def _fail(cause: str) -> NoReturn:
    raise SealegsError(cause)


def _read_file(file: Path) -> bytes:
    return read_image_file(file.name, regular_size(file), lambda: file.open("rb"))


def regular_size(file: Path) -> int:
    """Refuse anything but a file. Opening a named pipe would wait for ever, and a device may have no end."""
    found = file.stat()
    if stat.S_ISDIR(found.st_mode):
        os.scandir(file).close()  # This gives the cause, if the folder cannot be listed.
        raise SealegsError("a folder, not a file")
    if not stat.S_ISREG(found.st_mode):
        raise SealegsError("a pipe or a device, not a file")
    return found.st_size


def file_stamp(file: Path) -> bytes | None:
    """A stamp changes when its file does. There is none while a change could fall in the same clock tick."""
    if sys.platform == "win32":
        return None  # Its ctime is when the file was made, so an edit that puts mtime back would not show.
    try:
        found = file.stat()
    except (OSError, ValueError):
        return None
    if abs(time.time_ns() - found.st_ctime_ns) < _SETTLED_NANOSECONDS:
        return None
    # Many tools put mtime back after an edit. None can put back ctime.
    name = os.path.abspath(file)  # noqa: PTH100  # Path.absolute takes longer than the stat.
    facts = (name, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return ascii(facts).encode()


def digest(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def version_of(stamp: bytes | None, of_bytes: bytes | None) -> int:
    """64 bits that tell later whether an item is still what was encoded. With neither part, they are 0."""
    return int.from_bytes((stamp or bytes(4))[:4] + (of_bytes or bytes(4))[:4])


def printable_path(path: str | os.PathLike[str]) -> str:
    """Use forward slashes, and escape bytes that are not UTF-8, so that any table can hold the path."""
    if isinstance(path, str) and _PLAIN_PATH.fullmatch(path):
        return path
    return os.fsencode(PurePath(path).as_posix()).decode("utf-8", "backslashreplace")
