"""The table of labels, as CSV, JSON Lines or Parquet."""

import codecs
import csv
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sealegs.atomic import write_atomically
from sealegs.errors import SealegsError
from sealegs.outputs.destinations import check_table
from sealegs.result import Result

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_CELLS_IN_A_ROW_GROUP = 200_000
_NO_ROWS = Result([], np.zeros((0, 1), np.float32), np.zeros(0, np.int64), (), "", "")


def write_table(result: Result, path: str | os.PathLike[str], *, top_k: int = 0) -> None:
    """Write a row for each image, as the command's `-o` does. For a result in pieces, use `TableWriter`.

    Args:
        result: What a classifier returned.
        path: A .csv, .jsonl or .parquet file. It appears whole or not at all.
        top_k: How many of each row's likeliest classes to add.

    Raises:
        SealegsError: The file has another extension, cannot be written, or holds images or embeddings.

    Example:
        >>> write_table(result, "labels.csv", top_k=3)
    """
    with TableWriter(path, top_k=top_k) as table:
        table.write(result)


class TableWriter:
    """Writes the table a piece at a time. The file appears when its `with` block ends without an error.

    Args:
        destination: A path, as for `write_table`, or an open binary file, which gets CSV.
        top_k: How many of each row's likeliest classes to add.

    Raises:
        SealegsError: As `write_table` does.

    Example:
        >>> with TableWriter("labels.csv") as table:
        ...     for piece in classifier.iter_fit_predict(images):
        ...         table.write(piece)
    """

    def __init__(self, destination: str | os.PathLike[str] | BinaryIO, *, top_k: int = 0) -> None:
        self._destination, self._top_k = destination, top_k
        self._format, self._is_new = "", True
        self._parquet: Any = None
        self._waiting: list[Any] = []
        self._waiting_cells = 0

    def __enter__(self) -> Self:
        self._open = ExitStack()
        if isinstance(self._destination, str | os.PathLike):
            check_table(path := Path(self._destination))
            self._file = self._open.enter_context(write_atomically(path))
            self._format = path.suffix.lower()
        else:
            self._file, self._format = self._destination, ".csv"
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0]:
            self._open.__exit__(*error)
            return
        with self._open:
            if self._is_new:
                self.write(_NO_ROWS)
            self._write_row_group()

    def write(self, result: Result) -> None:
        """Add the next rows."""
        if not self._format:
            raise SealegsError("use a TableWriter in a `with` block")
        if not isinstance(result, Result):
            raise SealegsError(
                f"a table needs a Result, not {type(result).__name__}; give each piece to a TableWriter"
            )
        if self._format == ".parquet":
            self._waiting.append(table := result.to_arrow(self._top_k))
            self._waiting_cells += table.num_rows * table.num_columns
            if self._waiting_cells >= _CELLS_IN_A_ROW_GROUP:
                self._write_row_group()
        elif self._format == ".jsonl":
            self._file.writelines(json.dumps(row).encode() + b"\n" for row in records(result, self._top_k))
        else:
            self._write_csv(result.to_columns(self._top_k))
        self._is_new = False

    def _write_csv(self, columns: dict[str, list[Any]]) -> None:
        columns.pop("time", None)  # The path has it.
        writer = csv.writer(codecs.getwriter("utf-8")(self._file))
        # The header waits for the first rows, so that a run that fails at its start prints no table.
        if self._is_new:
            writer.writerow(columns)
        writer.writerows(zip(*(_cells(name, values) for name, values in columns.items()), strict=True))
        self._file.flush()

    def _write_row_group(self) -> None:
        if self._waiting:
            group, self._waiting, self._waiting_cells = pa.concat_tables(self._waiting), [], 0
            self._parquet = self._parquet or self._open.enter_context(
                pq.ParquetWriter(self._file, group.schema)
            )
            self._parquet.write_table(group)


def records(result: Result, top_k: int = 0) -> Iterator[dict[str, Any]]:
    columns = result.to_columns(top_k)
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _cells(name: str, values: Iterable[Any]) -> Iterator[str]:
    if name.startswith("confidence"):
        return ("" if value is None else f"{value:.4f}" for value in values)
    return (as_text(value, "./" if name == "path" else "'") for value in values)


def as_text(cell: str | None, guard: str = "'") -> str:
    """Keep a spreadsheet from running a cell as a formula. A path's guard, `./`, leaves it a valid path."""
    if cell is None:
        return ""
    return guard + cell if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
