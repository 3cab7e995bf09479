"""Files and folders that appear whole or not at all, under names that are safe on any system."""

import errno
import hashlib
import os
import re
import secrets
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sealegs.errors import SealegsError, brief

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

BACKGROUND_FOLDER, UNSURE_FOLDER = "_background", "_unsure"

_MOST_NAME_BYTES = 200
# Windows's rules hold everywhere, since the disk may be a memory card or a share.
UNSAFE_CHARACTERS = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^[. -]|[. ]$')
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)


def safe_name(text: str) -> str:
    """Make text into one part of a path, which is neither hidden nor a command's flag."""
    name = UNSAFE_CHARACTERS.sub("_", text.encode()[:_MOST_NAME_BYTES].decode(errors="ignore"))
    return f"_{name}" if not name or _DEVICE_NAME.fullmatch(name) else name


def folder_names(labels: Sequence[str]) -> list[str]:
    """Name a folder for each label, and two for withheld images. They differ in more than letter case."""
    taken, names = {BACKGROUND_FOLDER, UNSURE_FOLDER}, []
    for number, label in enumerate(labels, start=1):
        name = safe_name(label)
        while (key := unicodedata.normalize("NFD", name).casefold()) in taken:
            name += f" ({number})"
        taken.add(key)
        names.append(name)
    return [*names, BACKGROUND_FOLDER, UNSURE_FOLDER]


def real_path(path: str | os.PathLike[str]) -> Path:
    # Path.resolve raises RuntimeError on a link loop.
    return Path(os.path.realpath(path))


def _draft_prefix(target: Path) -> str:
    return f".sealegs-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-"


def _new_draft(target: Path) -> Path:
    return target.with_name(f"{_draft_prefix(target)}{secrets.token_hex(4)}.tmp")


def remove_drafts(path: Path) -> None:
    """Delete the drafts of this output that a killed run left behind."""
    target = real_path(path)
    for draft in target.parent.glob(f"{_draft_prefix(target)}*.tmp"):
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


def _check_parent(path: Path) -> None:
    if not (parent := real_path(path).parent).is_dir():
        raise SealegsError(f"cannot write {path}: no such folder: {parent}")
    if not os.access(parent, os.W_OK):
        raise SealegsError(f"cannot write {path}: permission denied")


def check_writable(path: Path) -> None:
    _check_parent(path)
    # The rename would replace a device or a pipe, not write to it.
    if os.path.lexists(target := real_path(path)) and not target.is_file():
        raise SealegsError(f"cannot write {path}: it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise SealegsError(f"cannot write {path}: permission denied")


def check_new_folder(path: Path) -> None:
    _check_parent(path)
    if os.path.lexists(target := real_path(path)) and not (target.is_dir() and not any(target.iterdir())):
        raise SealegsError(f"{path} is already there; name a new or empty folder")
    # Path.is_mount raises on Windows before Python 3.12.
    if os.path.ismount(target) or target == Path.cwd():
        raise SealegsError(f"{path} cannot be replaced whole; name a new folder in it")


def check_can_link(path: Path) -> None:
    """Windows allows links only in Developer Mode, and the disks of cameras not at all."""
    try:
        (probe := _new_draft(real_path(path))).symlink_to(path.name)
        probe.unlink()
    except OSError as error:
        raise SealegsError(f"cannot make links in {path}: {brief(error)}; use --copy-into") from error


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename at the end. After any failure, what was at `path` is still there."""
    check_writable(path)
    draft = _new_draft(target := real_path(path))
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not draft.exists():
            raise SealegsError(f"cannot write {path}: a later run is writing it too")
        draft.replace(target)
    except OSError as error:
        if error.errno in _NO_ROOM:
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def fill_atomically(path: Path) -> Iterator[Path]:
    """Fill a folder beside `path` and rename it at the end."""
    check_new_folder(path)
    draft = _new_draft(target := real_path(path))
    try:
        draft.mkdir()
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
            target.rmdir()
        draft.rename(target)
    except OSError as error:
        raise SealegsError(f"cannot write {path}: {brief(error)}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
