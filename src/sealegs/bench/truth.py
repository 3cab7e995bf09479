"""A user's true labels for some of a source's images: finding their rows, and scoring a run on them."""

import os
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sealegs.bench.metrics import Hits, accuracy, accuracy_interval, gain_interval
from sealegs.errors import SealegsError, quoted
from sealegs.inputs.classes import ClassSpec
from sealegs.inputs.folder import Folder
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import Item, digest
from sealegs.inputs.sheets import read_sheet, read_text
from sealegs.inputs.source import Source
from sealegs.outputs.summary import count
from sealegs.outputs.tally import FAILED, Tally
from sealegs.outputs.tree import UNSURE_FOLDER, folder_names
from sealegs.outputs.verdict import Estimate, Verdict

MAX_FILE_MEBIBYTES = 64

_NONE_OF_THESE = ("none", "none of these", "(none)", "(background)")
_HOW_TO_SAY_NONE = "for an image of none of them, write `none`"
_PATH_HEADINGS = ("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "photo")
_TABLES_OWN_HEADINGS = re.compile(r"path|(label|confidence)\d*|zeroshotlabel|error")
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
    code: int
    file: Path | None = None


def read_truth(path: Path, source: Source, classes: Sequence[ClassSpec]) -> dict[int, int]:
    """From the number of each row that has a true label, to that label's code in a `Tally`."""
    try:
        codes = _Codes(classes)
        known = _from_folders(path, codes) if path.is_dir() else _from_csv(path, codes)
        if path.is_dir() and isinstance(source, ImageSource):
            rows = _by_content(known, source)
        else:
            rows = _by_path(known, source)
        if not rows:
            example = f", such as {quoted(known[0].path)}" if known else ""
            raise SealegsError(f"none of its {len(known):,} images is in the source{example}")
        truth: dict[int, int] = {}
        for place, row in rows.items():
            if truth.setdefault(row, known[place].code) != known[place].code:
                raise SealegsError(f"{quoted(known[place].path)} has two different labels")
    except SealegsError as error:
        raise SealegsError(f"cannot use the true labels in {path}: {error}") from error
    if absent := [each.path for place, each in enumerate(known) if place not in rows]:
        warnings.warn(
            f"{len(absent):,} of the images in {path} are not in the source, such as {quoted(absent[0])}",
            stacklevel=1,
        )
    return truth


class _Codes:
    """A label as the table or a class folder gives it, or else whatever its letter case and underscores."""

    def __init__(self, classes: Sequence[ClassSpec]) -> None:
        tally = Tally(classes)
        self._exact = {name: code for code, name in enumerate(folder_names(tally.labels)[: tally.unsure])}
        self._exact |= {spec.label: tally.background for spec in classes if spec.background}
        self._exact |= {label: code for code, label in enumerate(tally.labels)}
        self._loose = dict.fromkeys(_NONE_OF_THESE, tally.background)
        self._loose |= {_loosely(name): code for name, code in reversed(self._exact.items())}

    def of(self, label: str) -> int:
        code = self._exact.get(label, self._loose.get(_loosely(label)))
        if code is None:
            raise SealegsError(f"{quoted(label)} is not one of the classes; {_HOW_TO_SAY_NONE}")
        return code


def _loosely(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).lstrip("'").replace("_", " ").casefold().split())


def _from_folders(folder: Path, codes: _Codes) -> list[_Known]:
    known = []
    for file in Folder(folder).files:
        name, inside, _ = file.partition("/")
        if inside and name != UNSURE_FOLDER:
            known.append(_Known(file, codes.of(name), folder / file))
    if not known:
        raise SealegsError("its images are not in class folders")
    return known


def _from_csv(path: Path, codes: _Codes) -> list[_Known]:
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
                known.append(_Known(cells[path_column], codes.of(cells[label_column])))
        except SealegsError as error:
            raise SealegsError(f"line {line}: {error}") from error
    if blank := len(sheet.rows) - len(known):
        warnings.warn(
            f"{count(blank, 'row')} of {path} with no label will not be scored; "
            "for an image of none of the classes, write `none`",
            stacklevel=1,
        )
    return known


def _parts(path: str) -> tuple[str, ...]:
    # A backslash is Windows's separator, unless it is the table's escape for a byte.
    parts = re.split(r"/|\\(?!x[89a-f][0-9a-f])", unicodedata.normalize("NFC", path))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _by_path(known: Sequence[_Known], source: Source) -> dict[int, int]:
    """From places in `known` to rows. A path is the table's, or else the end of just one image's."""
    places = defaultdict(list)
    for place, each in enumerate(known):
        places[_parts(each.path)].append(place)
    exact, ends = defaultdict(set), defaultdict(set)
    for row, (path, file) in enumerate(_paths_and_files(source)):
        if (own := _parts(path or "")) in places:
            exact[own].add(row)
        for parts in (own, _parts(os.path.abspath(file)) if file else ()):  # noqa: PTH100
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


def _paths_and_files(source: Source) -> Iterator[tuple[str | None, str | os.PathLike[str] | None]]:
    if isinstance(source, ImageSource):
        return ((item.path, item.file) for item in source.items())
    return ((path, None) for path in source.paths())


def _by_content(known: Sequence[_Known], source: ImageSource) -> dict[int, int]:
    """Class folders hold the source's own files, links to them, or copies under any name."""
    rows = {}
    same_file = defaultdict(list)
    for place, each in enumerate(known):
        same_file[os.path.realpath(each.file or "")].append(place)
    for row, item in enumerate(source.items() if source.loose else ()):
        with suppress(ValueError):
            rows.update(dict.fromkeys(same_file.pop(os.path.realpath(item.file or ""), ()), row))
    copies, sizes = defaultdict(list), set()
    for place in (place for places in same_file.values() for place in places):
        with suppress(OSError, SealegsError):
            content = _bytes(Item(None, known[place].file or ""))
            copies[digest(content)].append(place)
            sizes.add(len(content))
    found: dict[bytes, int] = {}
    for row, item in enumerate(source.items() if copies else ()):
        with suppress(Exception):  # its own row will give the cause
            if item.size() in sizes and copies.get(key := digest(_bytes(item))):
                rows[copies[key].pop()] = found[key] = row
    return rows | {place: row for key, row in found.items() for place in copies[key]}


def _bytes(item: Item) -> bytes:
    content = item.load()
    assert isinstance(content, bytes)
    return content


def judge(truth: Mapping[int, int], tally: Tally, method: str) -> Verdict | None:
    """Labels count before any is withheld for its confidence. None if all those images failed."""
    rows, true = np.array([*truth]), np.array([*truth.values()])
    if not (read := tally.adapted[rows] != FAILED).any():
        return None
    rows, true = rows[read], true[read]
    hits, baseline = tally.adapted[rows] == true, tally.zero_shot[rows] == true
    sure = hits[tally.final()[rows] < tally.background]
    return Verdict(
        method=method,
        images=len(rows),
        zero_shot=_estimate(baseline),
        adapted=_estimate(hits),
        gain=Estimate(accuracy(hits) - accuracy(baseline), *gain_interval([(hits, baseline)])),
        kept=(len(sure), accuracy(sure)) if tally.min_confidence and len(sure) else None,
        names=tally.names,
        confusion=Counter(zip(true.tolist(), tally.adapted[rows].tolist(), strict=True)),
    )


def _estimate(hits: Hits) -> Estimate:
    return Estimate(accuracy(hits), *accuracy_interval(hits))
