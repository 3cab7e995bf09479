"""Text files and tables that people type, or save from a spreadsheet."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sealegs.errors import SealegsError, brief

_DELIMITERS = ",;\t"
_MOST_TITLE_ROWS = 10


def read_text(path: Path, most_mebibytes: int) -> str:
    """Its errors, like the others here, leave it to the caller to name the file."""
    try:
        with path.open("rb") as file:
            content = file.read(most_mebibytes * 2**20 + 1)
        if len(content) > most_mebibytes * 2**20:
            raise SealegsError(f"it is over the limit of {most_mebibytes} MiB")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise SealegsError(brief(error)) from error
    except UnicodeDecodeError as error:
        raise SealegsError(f"it must be UTF-8 text: {brief(error)}") from error
    if "\0" in text:
        raise SealegsError("it must be UTF-8 text, and holds a NUL byte")
    return text


def heading(cell: str) -> str:
    """One spelling for `Class name`, `class_name` and `className`."""
    return re.sub(r"[\W_]", "", cell.casefold())


def filled_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, after its line's number."""
    tidy = re.sub(rf'" +(?={delimiter}|\r|$)', '"', text, flags=re.M)
    reader = csv.reader(
        io.StringIO(tidy, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise SealegsError(f"line {reader.line_num}: check its double quotes: {brief(error)}") from error


@dataclass(frozen=True)
class Sheet:
    headings: list[str]
    rows: list[tuple[int, list[str]]]
    """Each line's number, and a cell for each heading."""


def read_sheet(text: str, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """The table under the first row whose headings pass, with whichever delimiter makes one pass."""
    for delimiter in sorted(_DELIMITERS, key=lambda each: -text.count(each)):
        rows, widest = filled_rows(text, delimiter), 0
        try:
            for _, cells in islice(rows, _MOST_TITLE_ROWS):
                # A row above that is as wide as this one is no title, so this one may be data.
                if (width := sum(map(bool, cells))) > widest and is_header([*map(heading, cells)]):
                    break
                widest = max(widest, width)
            else:
                continue
        except SealegsError:
            continue
        headings = [*map(heading, cells)]
        return Sheet(headings, [(line, _fitted(line, row, len(headings))) for line, row in rows])
    return None


def _fitted(line: int, row: list[str], width: int) -> list[str]:
    if any(row[width:]):
        raise SealegsError(
            f"line {line} has more cells than the header; put text with a comma in double quotes"
        )
    return (row + [""] * width)[:width]
