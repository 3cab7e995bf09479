"""The images under a folder."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from sealegs.batch import Feature
from sealegs.errors import SealegsError, brief
from sealegs.inputs.images import encode_images, printable_path
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model

# HEIC cannot be decoded. It is listed so that a phone's photos get a row with an error, not silence.
IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif"),
)


class Folder(Source):
    """Every image file at any depth, sorted by relative path. Links are followed.

    `skipped` counts what was passed over: hidden files and folders, and files of other kinds.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if path == "":  # as from an unset shell variable; Path would make it the current folder
            raise SealegsError("the folder's name is empty")
        if not self.path.is_dir():
            raise SealegsError(
                f"{self.path} is not a folder" if self.path.exists() else f"no such folder: {path}"
            )
        try:
            self.files = sorted(self._walk("", frozenset()))
        except OSError as error:
            raise SealegsError(f"cannot list the folder {self.path}: {brief(error)}") from error
        self.size = len(self.files)
        if not self.files:
            others = f" ({self.skipped} hidden or other files skipped)" if self.skipped else ""
            raise SealegsError(f"no images in the folder {self.path}{others}")

    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        return encode_images(
            ((printable_path(file), self.path / file) for file in self.files), model, features
        )

    def _walk(self, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
        folder = (self.path / prefix).resolve()
        if folder in ancestors:  # a link loop
            return
        with os.scandir(folder) as listing:
            entries = list(listing)
        for entry in entries:
            name = prefix + entry.name
            try:
                if entry.name.startswith("."):
                    self.skipped += 1
                elif entry.is_dir():
                    yield from self._walk(f"{name}/", ancestors | {folder})
                elif entry.name.lower().endswith(IMAGE_EXTENSIONS):
                    yield name
                else:
                    self.skipped += 1
            except OSError:
                # Listed as a file, a folder that cannot be opened costs one row with the cause.
                yield name
