"""A user's labels as they are saved: a CSV file, or class folders."""

import re
from dataclasses import dataclass
from pathlib import Path

from sealegs.atomic import UNSURE_FOLDER
from sealegs.errors import SealegsError
from sealegs.inputs.loose_files import Folder
from sealegs.inputs.sheets import Sheet, read_sheet, read_text
from sealegs.inputs.spellings import Spellings

MAX_FILE_MEBIBYTES = 64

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
class Known:
    """One image with its label. One from a CSV has its line, and one from a class folder its file."""

    path: str
    label: str | None
    line: int | None = None
    file: Path | None = None

    @property
    def where(self) -> str:
        return f"line {self.line}: " if self.line else ""


def read_labels(path: Path, spellings: Spellings, *, as_answers: bool) -> tuple[list[Known], int]:
    """Give the labelled images, and the number of rows with no label. The caller names the file in errors."""
    if path.is_dir():
        return _from_folders(path, spellings), 0
    sheet, path_column, label_column = label_sheet(read_text(path, MAX_FILE_MEBIBYTES), as_answers=as_answers)
    known = known_in(sheet, path_column, label_column, spellings)
    return known, len(sheet.rows) - len(known)


def questions_left_blank(path: Path) -> list[Known]:
    """Give the images of a file of questions that the user could not answer."""
    if path.is_dir():
        return []
    sheet, path_column, label_column = label_sheet(read_text(path, MAX_FILE_MEBIBYTES))
    rows = sheet.rows if "guess" in sheet.headings else []
    return [Known(cells[path_column], None, line) for line, cells in rows if not cells[label_column]]


def known_in(sheet: Sheet, path_column: int, label_column: int, spellings: Spellings) -> list[Known]:
    known = []
    for line, cells in sheet.rows:
        try:
            if cells[label_column]:
                known.append(Known(cells[path_column], spellings.label_for(cells[label_column]), line))
        except SealegsError as error:
            raise SealegsError(f"line {line}: {error}") from error
    return known


def label_sheet(text: str, *, as_answers: bool = True) -> tuple[Sheet, int, int]:
    """Give the table, with the places of its columns of paths and of labels."""

    def columns(headings: list[str]) -> list[int]:
        kinds = (_PATH_HEADINGS, _LABEL_HEADINGS)
        return [c for names in kinds for c in [headings.index(n) for n in names if n in headings][:1]]

    sheet = read_sheet(text, lambda headings: len(columns(headings)) == 2)
    if sheet is None:
        raise SealegsError("it must be class folders, or a CSV file whose header has `path` and `label`")
    path_column, label_column = columns(sheet.headings)
    added = [name for name in sheet.headings if name and not _TABLES_OWN_HEADINGS.fullmatch(name)]
    is_own_table = sheet.headings[label_column] == "label" and "zeroshotlabel" in sheet.headings
    if is_own_table and as_answers and not added:
        raise SealegsError(
            "it is a table of sealegs's own labels, and every guess in it would become an answer; "
            "put your answers in a new column `truth`"
        )
    if is_own_table and added:
        raise SealegsError(f"the true labels could be under label or {added[0]}; call their column `truth`")
    return sheet, path_column, label_column


def _from_folders(folder: Path, spellings: Spellings) -> list[Known]:
    known = []
    for file in Folder(folder).files:
        name, inside, _ = file.partition("/")
        if inside and name != UNSURE_FOLDER:
            known.append(Known(file, spellings.label_for(name), file=folder / file))
    if not known:
        raise SealegsError("its images are not in class folders")
    return known
