"""The table of labels, as CSV."""

import codecs
import csv
from collections.abc import Iterable
from typing import BinaryIO

from sealegs.result import Result

COLUMNS = ("path", "label", "confidence", "zero_shot_label", "error")

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_table(results: Iterable[Result], file: BinaryIO) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(file))
    for number, result in enumerate(results):
        # Not before there is a row: a run that fails at its start prints no table.
        if number == 0:
            writer.writerow(COLUMNS)
        writer.writerows(
            (
                as_text(path, "./"),
                as_text(label),
                "" if error else f"{confidence:.4f}",
                as_text(zero_shot),
                as_text(error),
            )
            for path, label, confidence, zero_shot, error in zip(
                result.paths,
                result.labels,
                result.confidences,
                result.zero_shot_labels,
                result.errors,
                strict=True,
            )
        )
        file.flush()


def as_text(cell: str | None, guard: str = "'") -> str:
    """Keep a spreadsheet from running a cell as a formula. A path's guard, `./`, leaves it a valid path."""
    if cell is None:
        return ""
    return guard + cell if cell.startswith(_FORMULA_STARTS) else cell
