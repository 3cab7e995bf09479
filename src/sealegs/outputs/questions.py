"""A CSV file of images for the user to label."""

import codecs
import csv
import os
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path

from sealegs.atomic import write_atomically
from sealegs.errors import SealegsError
from sealegs.inputs.source import Inputs
from sealegs.outputs.destinations import check_questions
from sealegs.outputs.table import as_text
from sealegs.result import Result
from sealegs.tally import FAILED, Tally


def write_questions(
    result: Result | Tally,
    images: Inputs,
    rows: Sequence[int],
    path: str | os.PathLike[str],
    *,
    guesses: bool = True,
) -> None:
    """Write some images' paths with an empty `label` column to fill in, as `--ask` and `--audit` do.

    Args:
        result: What a classifier returned for `images`.
        images: The same list or source again.
        rows: The rows to ask about, as `Classifier.suggest` or `draw_audit` gives them.
        path: A .csv file that is not there yet. One that is there may hold answers, and is never replaced.
        guesses: Whether a `guess` column gives the likeliest label. In an audit it would sway the checker.

    Raises:
        SealegsError: The file is there or cannot be written, or an image has no path.

    Example:
        >>> write_questions(result, images, classifier.suggest(images, 20), "ask.csv")
    """
    tally, wanted = Tally.of(result), set(rows)
    check_questions(path := Path(path))
    paths = {row: item.path for row, item in tally.items_of(tally.source_of(images)) if row in wanted}
    if lacking := [row for row in rows if not paths.get(row)]:
        raise SealegsError(f"there is no path for row {lacking[0]!r}, by which to ask about it")
    codes, width = tally.adapted, 3 if guesses else 2
    encoding = encoding_for(chain(filter(None, paths.values()), tally.names))
    with write_atomically(path) as file:
        writer = csv.writer(codecs.getwriter(encoding)(file))
        writer.writerow(["path", "label", "guess"][:width])
        for row in rows:
            guess = None if codes[row] == FAILED else tally.names[codes[row]]
            writer.writerow([path_cell(paths[row] or ""), "", as_text(guess)][:width])


def path_cell(path: str) -> str:
    """A cell loses the spaces at its ends when it is read, and a path may need them."""
    return as_text(f"./{path}/" if path != path.strip() else path, "./")


def encoding_for(texts: Iterable[str]) -> str:
    """Without a byte order mark, Excel would misread a name that is not ASCII, and save it so."""
    return "utf-8" if all(map(str.isascii, texts)) else "utf-8-sig"


def unused_name(stem: str) -> Path:
    """Give the first of ask.csv, ask-2.csv and so on that is not there."""
    names = (Path(f"{stem}.csv" if number == 1 else f"{stem}-{number}.csv") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
