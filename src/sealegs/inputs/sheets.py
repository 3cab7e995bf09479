"""Text files and tables that people type, or save from a spreadsheet."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sealegs.errors import SealegsError, brief

_DELIMITERS = ",;\t"
_MOST_TITLE_ROWS = 10
# Excel and Notepad save in these. Each rarer one would take some short files for its own.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "cp949", "gb18030", "big5"),
)
_FENCED = re.compile(r"\A(\s*+)```\w*+ *+([\r\n].*)```\s*+\Z", re.S)


def read_text(path: Path, most_mebibytes: int) -> str:
    """The errors of this module leave it to the caller to name the file."""
    import chardet

    try:
        with path.open("rb") as file:
            content = file.read(most_mebibytes * 2**20 + 1)
    except OSError as error:
        raise SealegsError(brief(error)) from error
    if len(content) > most_mebibytes * 2**20:
        raise SealegsError(f"it is over the limit of {most_mebibytes} MiB")
    encoding = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, no_match_encoding=None
    )["encoding"]
    if not encoding or {"\0", "\ufffd"} & {*(text := content.decode(encoding, "replace"))}:
        raise SealegsError("it is not text, or some of its letters are damaged; save it as UTF-8")
    if not encoding.lower().startswith(("utf", "ascii")):
        warnings.warn(f"{path} is read as {encoding}; if a name looks wrong, save it as UTF-8", stacklevel=1)
    # Text that is copied from a chat comes in a code fence. Its lines keep their numbers.
    return _FENCED.sub(r"\1\2", text)


def heading(cell: str) -> str:
    """Give one spelling for `Class name`, `class_name` and `className`."""
    return re.sub(r"[\W_]", "", cell.casefold())


def filled_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, after its line's number."""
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
    """Each has its line's number, and a cell for each heading."""
    delimiter: str
    header_line: int


def read_sheet(text: str, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """Find the table under the first row whose headings pass, with whichever delimiter makes one pass."""
    for delimiter in sorted(_DELIMITERS, key=lambda each: -text.count(each)):
        rows, widest = filled_rows(text, delimiter), 0
        try:
            for header_line, cells in islice(rows, _MOST_TITLE_ROWS):  # noqa: B007
                # A row above that is as wide as this one is no title, so this one may be data.
                if (width := sum(map(bool, cells))) > widest and is_header([*map(heading, cells)]):
                    break
                widest = max(widest, width)
            else:
                continue
        except SealegsError:
            continue
        headings = [*map(heading, cells)]
        filled = [(line, _fitted(line, row, len(headings))) for line, row in rows]
        return Sheet(headings, filled, delimiter, header_line)
    return None


def _fitted(line: int, row: list[str], width: int) -> list[str]:
    if any(row[width:]):
        raise SealegsError(
            f"line {line} has more cells than the header; put text with a comma in double quotes"
        )
    return (row + [""] * width)[:width]
