"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sealegs.errors import SealegsError


def _target(path: Path) -> Path:
    # Path.resolve raises RuntimeError on a link loop.
    return Path(os.path.realpath(path))


def check_writable(path: Path) -> None:
    target = _target(path)
    if not target.parent.is_dir():
        raise SealegsError(f"cannot write {path}: no such folder: {target.parent}")
    # The rename would replace a device or a pipe, not write to it.
    if os.path.lexists(target) and not target.is_file():
        raise SealegsError(f"cannot write {path}: it is not a regular file")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise SealegsError(f"cannot write {path}: permission denied")


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename at the end. After any failure, what was at `path` is still there."""
    check_writable(path)
    target = _target(path)
    draft = target.with_name(f".sealegs-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
