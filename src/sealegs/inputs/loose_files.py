"""Loose image files, in a folder or named one by one, and how they are told from the clutter around them."""

import codecs
import io
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import IO

from sealegs.errors import SealegsError, brief
from sealegs.inputs.decoding import HEAD_BYTES, UNREADABLE_EXTENSIONS, extension_for
from sealegs.inputs.random_access import RandomAccess
from sealegs.inputs.source import Item, Source, printable_path
from sealegs.rows import VIDEO_EXTENSIONS, describe_skipped

_READABLE = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif", ".hif"),
}
PHOTO_EXTENSIONS = _READABLE | UNREADABLE_EXTENSIONS

# There is often one beside each photo, so these are not opened. A .thm is a video's thumbnail.
_SIDECARS = {".aae", ".cls", ".json", ".thm", ".txt", ".xml", ".xmp"}
# Bins, thumbnails and metadata that macOS, Windows and network drives keep among photos.
_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "#recycle"}
_ARCHIVE_ENDINGS = (".zip", ".parquet", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

HIDDEN = "hidden"
MAX_LINE_BYTES = 2**15
_PATHS_TRIED = 100


def extension(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122  # Path takes five times as long.


def is_archive(name: str) -> bool:
    return name.lower().endswith(_ARCHIVE_ENDINGS)


def is_clip(name: str) -> bool:
    return extension(name) in VIDEO_EXTENSIONS


def is_hidden(part: str) -> bool:
    return (part.startswith(".") and part not in (".", "..")) or part in _SYSTEM_FOLDERS


def clutter_kind(name: str, read: Callable[[int], bytes]) -> str | None:
    """A photo has no kind. `read` gives the file's first bytes, if its name does not tell."""
    if any(map(is_hidden, name.split("/"))):
        return HIDDEN
    if (suffix := extension(name)) in PHOTO_EXTENSIONS:
        return None
    if suffix in _SIDECARS:
        return suffix
    try:
        return None if extension_for(read(HEAD_BYTES)) else suffix[:12] or "with no extension"
    except Exception:  # With no extension it may be a photo, and its row will give the cause.
        return suffix[:12] or None


def read_head(file: Path, count: int) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as opened:
        return opened.read(count)


class Files(Source):
    """Files whose paths start from `root`."""

    has_files = True

    def __init__(
        self, root: Path, files: list[str], skipped: Mapping[str, int], container: Path | None
    ) -> None:
        self.root, self.files, self.skipped = root, files, skipped
        self.size = len(files)
        self.containers = [container] if container else []

    def items(self) -> Iterator[Item]:
        return self.items_at(range(len(self.files)))

    def items_at(self, rows: Sequence[int]) -> Iterator[Item]:
        return (Item.of_file(printable_path(self.files[row]), self.root / self.files[row]) for row in rows)

    def item(self, id: str) -> Item:
        return Item.of_file(id, self.root / self._file_of[id]) if id in self._file_of else super().item(id)

    def random_access(self) -> RandomAccess:
        return RandomAccess(len(self.files), lambda row: next(self.items_at([row])).read())

    @cached_property
    def _file_of(self) -> dict[str, str]:
        return {printable_path(file): file for file in self.files}


class Folder(Files):
    """Every image file under a folder, at any depth, sorted by path.

    Hidden files and files of other kinds are skipped. Links are followed, to each folder once. To read its
    video clips too, use `open_source(path, fps=1)`.

    Args:
        path: The folder. Each row's path starts below it.

    Raises:
        SealegsError: The folder is not there, cannot be listed or holds no image.

    Example:
        >>> result = classifier.fit_predict(Folder("photos"))
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        files, archives, clips, skipped = list_folder(path)
        self.path, self.name = Path(path), os.fspath(path)
        super().__init__(self.path, files, skipped + kinds_of([*archives, *clips]), self.path)
        check_not_empty(self, f"the folder {path}")


def check_not_empty(source: Source, description: str) -> None:
    if source.size == 0:
        others = f" (skipped: {describe_skipped(source.skipped)})" if source.skipped else ""
        raise SealegsError(f"no images in {description}{others}")


def kinds_of(archives: Iterable[str]) -> Counter[str]:
    return Counter(Path(name).suffix.lower() for name in archives)


def list_folder(path: str | os.PathLike[str]) -> tuple[list[str], list[str], list[str], Counter[str]]:
    """List the relative paths of a folder's images, archives and clips, and count each other kind of file."""
    if path == "":  # An unset shell variable gives this, and Path would make it the current folder.
        raise SealegsError("the folder's name is empty")
    if not (root := Path(path)).is_dir():
        raise SealegsError(f"{root} is not a folder" if root.exists() else f"no such folder: {path}")
    files, archives, clips, skipped = list[str](), list[str](), list[str](), Counter[str]()
    for name, is_file in _walk(root, skipped):
        if not (kind := is_file and clutter_kind(name, lambda count: read_head(root / name, count))):  # noqa: B023
            files.append(name)
        elif is_archive(name):
            archives.append(name)
        elif is_clip(name):
            clips.append(name)
        else:
            skipped[kind] += 1
    return sorted(files), sorted(archives), sorted(clips), skipped


def _walk(root: Path, skipped: Counter[str]) -> Iterator[tuple[str, bool]]:
    """Yield the relative path of each file with True, and of each folder that cannot be listed with False."""
    visited = set()
    # Links wait at the back, so that a folder goes by its own name where it has one.
    waiting = deque([""])
    while waiting:
        prefix = waiting.popleft()
        real = Path(os.path.realpath(root / prefix))
        above = prefix and Path(os.path.realpath((root / prefix).parent)).is_relative_to(real)
        if above or real in visited:
            skipped["linked to a folder again"] += 1
            continue
        visited.add(real)
        plain, linked = list[str](), list[str]()
        try:
            with os.scandir(root / prefix) as entries:
                for entry in entries:
                    if is_hidden(entry.name):
                        skipped[HIDDEN] += 1
                    elif _is_folder(entry):
                        (linked if entry.is_symlink() else plain).append(f"{prefix}{entry.name}/")
                    else:
                        yield prefix + entry.name, True
        except OSError as error:
            if not prefix:
                raise SealegsError(f"cannot list the folder {root}: {brief(error)}") from error
            yield prefix.removesuffix("/"), False
        waiting.extendleft(sorted(plain, reverse=True))
        waiting.extend(sorted(linked))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself raises this.
        return False


def listed_files(names: Iterable[str], listed_in: Path | None = None) -> tuple[Files, set[str]]:
    """Give the files in order, and which are clips. Folders and clutter that `find` lists are skipped."""
    names = list(names)
    root = _base_for(names, listed_in)
    names = [name if os.path.lexists(root / name) else _tidy(name) for name in names]
    # The folder that they share may be hidden, since the user chose it.
    shared = os.path.commonprefix([f"{name}/" for name in names]).rfind("/") + 1  # noqa: RUF071
    files, clips, skipped = [], set(), Counter[str]()
    for name in names:
        kind = HIDDEN if any(map(is_hidden, name[shared:].split("/"))) else _clutter_kind(root / name)
        if kind in VIDEO_EXTENSIONS:
            clips.add(name)
        elif kind:
            skipped[kind] += 1
            continue
        files.append(name)
    return Files(root, files, skipped, listed_in), clips


def _base_for(names: list[str], listed_in: Path | None) -> Path:
    """Paths start from the current folder, as in a shell, unless they lead somewhere only from the list's."""
    relative = [name for name in map(_tidy, names[:_PATHS_TRIED]) if not Path(name).is_absolute()]
    if listed_in and not any(map(os.path.isfile, relative)):
        return listed_in.parent
    return Path()


def _tidy(typed: str) -> str:
    return os.path.expanduser(typed.strip().strip('"'))  # noqa: PTH111, since Path's raises for an unknown user


def _clutter_kind(file: Path) -> str | None:
    # Unlike Path's, these do not raise for a name that is too long or out of reach.
    if os.path.isdir(file):  # noqa: PTH112
        return "folders"
    return clutter_kind(file.name, partial(read_head, file)) if os.path.lexists(file) else None


def read_paths(file: IO[bytes], what: str) -> Iterator[str]:
    """Read one path a line, or paths between NUL bytes as `find -print0` gives them."""
    rest = file.read(MAX_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
    if rest.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # Windows PowerShell's `>` writes UTF-16.
        file = io.BytesIO((rest + file.read()).decode("utf-16", "replace").encode())
        rest = file.read(MAX_LINE_BYTES)
    separator = re.compile(b"\0" if b"\0" in rest else b"[\r\n]")
    while rest:
        more = file.read(MAX_LINE_BYTES)
        lines = separator.split(rest)
        if max(map(len, lines)) > MAX_LINE_BYTES:
            raise SealegsError(f"{what} must hold one path a line, and has a line of over 32 KiB")
        rest = lines.pop() + more if more else b""
        yield from (os.fsdecode(line) for line in lines if line.strip())
