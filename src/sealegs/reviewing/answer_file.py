"""A CSV of labels that is saved at each change, and that the user may edit too."""

import csv
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock, Timeout

from sealegs.answers import check_answer_count
from sealegs.atomic import real_path, remove_drafts, write_atomically
from sealegs.errors import SealegsError, brief
from sealegs.inputs.sheets import read_text
from sealegs.inputs.source import Source
from sealegs.inputs.spellings import Spellings
from sealegs.outputs.destinations import check_file
from sealegs.outputs.questions import encoding_for, path_cell
from sealegs.outputs.table import as_text
from sealegs.scoring.label_files import MAX_FILE_MEBIBYTES, known_in, label_sheet
from sealegs.scoring.truth import rows_in


class NoAnswer(Enum):
    """None is an answer: "none of these"."""

    UNANSWERED = "unanswered"


UNANSWERED = NoAnswer.UNANSWERED
Answer: TypeAlias = str | NoAnswer | None


@dataclass(frozen=True)
class _Line:
    cells: list[str]
    row: int | None = None
    """A line with no label has none."""
    label: str | None = None


class AnswerFile:
    """It is locked while open, or two reviews would overwrite each other."""

    def __init__(self, path: Path, source: Source) -> None:
        check_file(path, [".csv"], source.containers)
        self.path, self._source, real = path, source, real_path(path)
        self._lock = FileLock(real.with_name(f".{real.name}.lock"), thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise SealegsError(f"another review is using {path}; use its page, or stop it first") from None
        remove_drafts(path)
        self._head, self._delimiter, self._columns, self._width = "path,label\r\n", ",", (0, 1), 2
        self._lines: list[_Line] = []
        self._stamp: tuple[int, ...] | None = None
        self.labels: dict[int, str | None] = {}
        """This has each answered row's label, with the latest last. It is replaced whole at a change."""

    def close(self) -> None:
        self._lock.release()

    def refresh(self, spellings: Spellings) -> None:
        """Read the file if it has changed. If it is gone, its answers stay, for the next change to save."""
        if (stamp := self._current_stamp()) in (None, self._stamp):
            return
        try:
            text = read_text(self.path, MAX_FILE_MEBIBYTES) if self.path.stat().st_size else self._head
            sheet, *columns = label_sheet(text)
            known = known_in(sheet, columns[0], columns[1], spellings)
            rows = rows_in(self._source, known) if known else {}
            check_answer_count(len({*rows.values()}))
        except SealegsError as error:
            raise SealegsError(f"cannot use the answers in {self.path}: {error}") from error
        found = {each.line: (rows[place], each.label) for place, each in enumerate(known)}
        self._head = "".join(io.StringIO(text, newline="").readlines()[: sheet.header_line])
        self._delimiter, self._columns, self._width = (
            sheet.delimiter,
            (columns[0], columns[1]),
            len(sheet.headings),
        )
        self._take([_Line(cells, *found.get(line, ())) for line, cells in sheet.rows], stamp)

    def change(
        self, answers: Mapping[int, Answer], path_of: Callable[[int], str], spellings: Spellings
    ) -> None:
        """An image's line keeps its other cells, and moves to the end, where the latest answer belongs."""
        path_column, label_column = self._columns
        row_at = {path_cell(path_of(row)): row for row in answers}
        lines, own = list[_Line](), dict[int, list[_Line]]()
        for line in self._lines:
            row = row_at.get(line.cells[path_column]) if line.row is None else line.row
            (own.setdefault(row, []) if row is not None and row in answers else lines).append(line)
        for path, row in row_at.items():
            blank = _Line([path if column == path_column else "" for column in range(self._width)])
            for line in own.get(row, [blank]):
                if (answer := answers[row]) is not UNANSWERED:
                    lines.append(
                        self._labelled(replace(line, row=row), spellings.label_for(answer), spellings)
                    )
                elif any(cell for column, cell in enumerate(line.cells) if column not in self._columns):
                    lines.append(_Line([*line.cells[:label_column], "", *line.cells[label_column + 1 :]]))
        check_answer_count(len({line.row for line in lines} - {None}))
        self._save(lines)

    def rename(self, old: str, new: str, spellings: Spellings) -> None:
        if any(line.label == old for line in self._lines):
            self._save(
                [self._labelled(line, new, spellings) if line.label == old else line for line in self._lines]
            )

    def _labelled(self, line: _Line, label: str | None, spellings: Spellings) -> _Line:
        cells = list(line.cells)
        cells[self._columns[1]] = as_text(spellings.text_for(label))
        return _Line(cells, line.row, label)

    def _save(self, lines: list[_Line]) -> None:
        ending = "\n" if self._head.endswith("\n") and not self._head.endswith("\r\n") else "\r\n"
        text = io.StringIO()
        text.write(self._head.rstrip("\r\n") + ending)
        csv.writer(text, delimiter=self._delimiter, lineterminator=ending).writerows(
            line.cells for line in lines
        )
        try:
            with write_atomically(self.path) as file:
                file.write((content := text.getvalue()).encode(encoding_for([content])))
        except OSError as error:
            raise SealegsError(f"cannot write {self.path}: {brief(error)}") from error
        self._take(lines, self._current_stamp())

    def _take(self, lines: list[_Line], stamp: tuple[int, ...] | None) -> None:
        labels: dict[int, str | None] = {}
        for line in lines:
            if line.row is not None:
                labels.pop(line.row, None)
                labels[line.row] = line.label
        self._lines, self._stamp, self.labels = lines, stamp, labels

    def _current_stamp(self) -> tuple[int, ...] | None:
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns
