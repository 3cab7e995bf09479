"""A user's true labels for some of a source's images: reading them, and finding their rows."""

import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from sealegs.atomic import BACKGROUND_FOLDER, UNSURE_FOLDER, folder_names
from sealegs.errors import SealegsError, count, quoted
from sealegs.inputs.classes import ClassSpec, as_classes
from sealegs.inputs.loose_files import Folder
from sealegs.inputs.sheets import read_sheet, read_text
from sealegs.inputs.source import Inputs, Item, Source, as_source, digest

Truth: TypeAlias = str | os.PathLike[str] | Mapping[int, str | None] | Sequence[str | None]

MAX_FILE_MEBIBYTES = 64

_NONE_OF_THESE = ("none", "none of these", "(none)", "(none of these)", "(background)")
_HOW_TO_SAY_NONE = "for an image of none of them, write `none`"
_PATH_HEADINGS = ("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "photo")
_TABLES_OWN_HEADINGS = re.compile(r"path|(label|confidence)\d*|zeroshotlabel|error|status")
_LABEL_HEADINGS = (
    "truth",
    "truelabel",
    "trueclass",
    "groundtruth",
    "correctlabel",
    "actual",
    "label",
    "class",
    "classname",
    "category",
)


@dataclass(frozen=True)
class _Known:
    path: str
    label: str | None
    file: Path | None = None


def read_truth(
    path: str | os.PathLike[str], images: Inputs, classes: Iterable[str | ClassSpec]
) -> dict[int, str | None]:
    """Match true labels to the images. Unlike `score`, this can find mistakes before a run.

    Args:
        path: A CSV with `path` and `label` columns, or a folder of class folders.
        images: The list or source that is to be labelled.
        classes: The classifier's classes.

    Returns:
        The label of each row that has one, by the row's number from 0. None is "none of these".

    Raises:
        SealegsError: A label is not a class, a path fits several images, or no image is in the source.

    Example:
        >>> truth = read_truth("checked.csv", Folder("photos"), classifier.classes)
    """
    path, source, spellings = Path(path), as_source(images), Spellings(as_classes(classes))
    try:
        known = _from_folders(path, spellings) if path.is_dir() else _from_csv(path, spellings)
        if not known:
            raise SealegsError("no row has a label")
        rows = _by_content(known, source) if path.is_dir() and source.has_images else _by_path(known, source)
        if not rows:
            example = quoted(known[0].path)
            raise SealegsError(f"none of its {len(known):,} images is in the source, such as {example}")
        truth: dict[int, str | None] = {}
        for place, row in rows.items():
            if truth.setdefault(row, known[place].label) != known[place].label:
                raise SealegsError(f"{quoted(known[place].path)} has two different labels")
    except SealegsError as error:
        raise SealegsError(f"cannot use the true labels in {path}: {error}") from error
    if absent := [each.path for place, each in enumerate(known) if place not in rows]:
        warnings.warn(
            f"{len(absent):,} of the images in {path} are not in the source, such as {quoted(absent[0])}",
            stacklevel=2,
        )
    return truth


class Spellings:
    """Finds a label as a table or a class folder spells it, or else in any letter case."""

    def __init__(self, classes: Sequence[ClassSpec]) -> None:
        labels = [*dict.fromkeys(spec.label for spec in classes if not spec.background)]
        self._exact: dict[str, str | None] = dict(zip(folder_names(labels), labels, strict=False))
        self._exact |= dict.fromkeys(
            [BACKGROUND_FOLDER, *(spec.label for spec in classes if spec.background)]
        )
        self._exact |= {label: label for label in labels}
        self._loose: dict[str, str | None] = dict.fromkeys(_NONE_OF_THESE)
        self._loose |= {_loosely(name): label for name, label in reversed(self._exact.items())}

    def label_for(self, text: str) -> str | None:
        if text in self._exact:
            return self._exact[text]
        if not isinstance(text, str) or _loosely(text) not in self._loose:
            raise SealegsError(f"{quoted(str(text))} is not one of the classes; {_HOW_TO_SAY_NONE}")
        return self._loose[_loosely(text)]


def _loosely(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).lstrip("'").replace("_", " ").casefold().split())


def _from_folders(folder: Path, spellings: Spellings) -> list[_Known]:
    known = []
    for file in Folder(folder).files:
        name, inside, _ = file.partition("/")
        if inside and name != UNSURE_FOLDER:
            known.append(_Known(file, spellings.label_for(name), folder / file))
    if not known:
        raise SealegsError("its images are not in class folders")
    return known


def _from_csv(path: Path, spellings: Spellings) -> list[_Known]:
    def columns(headings: list[str]) -> list[int]:
        kinds = (_PATH_HEADINGS, _LABEL_HEADINGS)
        return [c for names in kinds for c in [headings.index(n) for n in names if n in headings][:1]]

    sheet = read_sheet(read_text(path, MAX_FILE_MEBIBYTES), lambda headings: len(columns(headings)) == 2)
    if sheet is None:
        raise SealegsError("it must be class folders, or a CSV file whose header has `path` and `label`")
    known, (path_column, label_column) = [], columns(sheet.headings)
    added = [name for name in sheet.headings if name and not _TABLES_OWN_HEADINGS.fullmatch(name)]
    if sheet.headings[label_column] == "label" and "zeroshotlabel" in sheet.headings and added:
        raise SealegsError(f"the true labels could be under label or {added[0]}; call their column `truth`")
    for line, cells in sheet.rows:
        try:
            if cells[label_column]:
                known.append(_Known(cells[path_column], spellings.label_for(cells[label_column])))
        except SealegsError as error:
            raise SealegsError(f"line {line}: {error}") from error
    if blank := len(sheet.rows) - len(known):
        warnings.warn(
            f"{count(blank, 'row')} of {path} with no label will not be scored; "
            "for an image of none of the classes, write `none`",
            stacklevel=3,
        )
    return known


def _parts(path: str) -> tuple[str, ...]:
    # A backslash is Windows's separator, unless it is the table's escape for a byte.
    parts = re.split(r"/|\\(?!x[89a-f][0-9a-f])", unicodedata.normalize("NFC", path))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _by_path(known: Sequence[_Known], source: Source) -> dict[int, int]:
    """Map places in `known` to rows. A path is the table's, or else the end of just one image's."""
    places = defaultdict(list)
    for place, each in enumerate(known):
        places[_parts(each.path)].append(place)
    exact, ends = defaultdict(set), defaultdict(set)
    for row, item in enumerate(source.items()):
        if (own := _parts(item.path or "")) in places:
            exact[own].add(row)
        for parts in (own, _parts(os.path.abspath(item.file)) if item.file else ()):  # noqa: PTH100
            for end in (parts[start:] for start in range(len(parts))):
                if end in places:
                    ends[end].add(row)
    rows = {}
    for parts, (row, *others) in (ends | exact).items():
        if others:
            raise SealegsError(
                f"{quoted('/'.join(parts))} fits several images; give its path as the table does"
            )
        rows.update(dict.fromkeys(places[parts], row))
    return rows


def _by_content(known: Sequence[_Known], source: Source) -> dict[int, int]:
    """Class folders hold the source's own files, links to them, or copies under any name."""
    rows = {}
    same_file = defaultdict(list)
    for place, each in enumerate(known):
        same_file[os.path.realpath(each.file or "")].append(place)
    for row, item in enumerate(source.items() if source.has_files else ()):
        with suppress(ValueError):
            rows.update(dict.fromkeys(same_file.pop(os.path.realpath(item.file or ""), ()), row))
    copies, sizes = defaultdict(list), set()
    for place in (place for places in same_file.values() for place in places):
        with suppress(SealegsError):
            content = Item.of_file("", known[place].file or Path()).load()
            assert isinstance(content, bytes)
            copies[digest(content)].append(place)
            sizes.add(len(content))
    found: dict[bytes, int] = {}
    for row, item in enumerate(source.items() if copies else ()):
        with suppress(SealegsError, OSError, ValueError):  # The image's own row gives the cause.
            content = item.load() if item.file is None or item.file.stat().st_size in sizes else b""
            if isinstance(content, bytes) and len(content) in sizes and copies.get(key := digest(content)):
                rows[copies[key].pop()] = found[key] = row
    return rows | {place: row for key, row in found.items() for place in copies[key]}
