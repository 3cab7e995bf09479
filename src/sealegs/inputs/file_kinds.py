"""Which files are photos, and which are the clutter around them."""

from collections.abc import Callable, Mapping
from pathlib import PurePosixPath

from sealegs.inputs.decode import HEAD_BYTES, extension_for

_READABLE = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif", ".hif"),
}
# These are photos all the same, so each gets a row with an error and not silence.
UNREADABLE = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"),
    *(".jxl", ".psd"),
}
PHOTO_EXTENSIONS = _READABLE | UNREADABLE

# There is often one beside each photo, so these are not opened. A .thm is a video's thumbnail.
_SIDECARS = {".aae", ".cls", ".json", ".thm", ".txt", ".xml", ".xmp"}
# Bins, thumbnails and metadata that macOS, Windows and network drives keep among photos.
_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "#recycle"}
_ARCHIVE_ENDINGS = (".zip", ".parquet", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_KINDS_SHOWN = 4

HIDDEN = "hidden"


def extension(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def is_archive(name: str) -> bool:
    return name.lower().endswith(_ARCHIVE_ENDINGS)


def is_hidden(part: str) -> bool:
    return (part.startswith(".") and part not in (".", "..")) or part in _SYSTEM_FOLDERS


def clutter_kind(name: str, read: Callable[[int], bytes]) -> str | None:
    """None for a photo. `read` gives a file's first bytes, and is called if its name does not tell."""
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


def describe_skipped(skipped: Mapping[str, int]) -> str:
    """As in "5 .xmp, 2 hidden"."""
    kinds = sorted(skipped, key=lambda kind: (-skipped[kind], kind))
    others = sum(skipped[kind] for kind in kinds[_KINDS_SHOWN:])
    parts = [f"{skipped[kind]:,} {kind}" for kind in kinds[:_KINDS_SHOWN]]
    return ", ".join([*parts, f"{others:,} of other kinds"] if others else parts)
