"""The table of labels, as CSV, JSON Lines or Parquet."""

import codecs
import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sealegs.result import Result

Columns: TypeAlias = dict[str, list[Any]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_CELLS_IN_A_ROW_GROUP = 200_000


def write_table(
    results: Iterable[Result], file: BinaryIO, suffix: str, class_labels: Sequence[str], top_k: int = 0
) -> None:
    _WRITERS[suffix.lower()]((_columns(result, class_labels, top_k) for result in results), file)


def table_rows(result: Result) -> Iterator[dict[str, Any]]:
    return _rows(_columns(result, (), 0))


def _rows(columns: Columns) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _columns(result: Result, class_labels: Sequence[str], top_k: int) -> Columns:
    def unless_failed(values: Iterable[Any]) -> list[Any]:
        return [None if error else value for value, error in zip(values, result.errors, strict=True)]

    def rounded(values: Any) -> list[Any]:
        return unless_failed(round(value, 4) for value in values.tolist())

    columns: Columns = {
        "path": result.paths,
        "label": result.labels,
        "confidence": rounded(result.confidences),
        "zero_shot_label": result.zero_shot_labels,
        "error": result.errors,
    }
    remaining, rows = result.probabilities.copy() if top_k else result.probabilities, np.arange(len(result))
    for rank in range(1, top_k + 1):
        best = remaining.argmax(axis=1)
        columns[f"label_{rank}"] = unless_failed(class_labels[index] for index in best)
        columns[f"confidence_{rank}"] = rounded(remaining[rows, best])
        remaining[rows, best] = -1
    return columns


def _write_csv(pieces: Iterable[Columns], file: BinaryIO) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(file))
    for number, columns in enumerate(pieces):
        # Not before there is a row: a run that fails at its start prints no table.
        if number == 0:
            writer.writerow(columns)
        writer.writerows(zip(*(_cells(name, values) for name, values in columns.items()), strict=True))
        file.flush()


def _cells(name: str, values: list[Any]) -> Iterator[str]:
    if name.startswith("confidence"):
        return ("" if value is None else f"{value:.4f}" for value in values)
    return (as_text(value, "./" if name == "path" else "'") for value in values)


def as_text(cell: str | None, guard: str = "'") -> str:
    """Keep a spreadsheet from running a cell as a formula. A path's guard, `./`, leaves it a valid path."""
    if cell is None:
        return ""
    return guard + cell if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def _write_json_lines(pieces: Iterable[Columns], file: BinaryIO) -> None:
    for columns in pieces:
        file.writelines(json.dumps(row).encode() + b"\n" for row in _rows(columns))


def _write_parquet(pieces: Iterable[Columns], file: BinaryIO) -> None:
    groups = _row_groups(pieces)
    first = next(groups)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)


def _row_groups(pieces: Iterable[Columns]) -> Iterator[Any]:
    waiting, cells = [], 0
    for columns in pieces:
        types = {name: pa.float64() if name.startswith("confidence") else pa.string() for name in columns}
        waiting.append(pa.table(columns, schema=pa.schema(types)))
        if (cells := cells + len(columns) * len(columns["path"])) >= _CELLS_IN_A_ROW_GROUP:
            yield pa.concat_tables(waiting)
            waiting, cells = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


_WRITERS: dict[str, Callable[[Iterable[Columns], BinaryIO], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}
TABLE_SUFFIXES = tuple(_WRITERS)
