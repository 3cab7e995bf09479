"""One HTML page about a run. It has no script and loads nothing, and its size does not grow with the run."""

import base64
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import NDArray

from sealegs.atomic import write_atomically
from sealegs.errors import SealegsError
from sealegs.inputs.source import Inputs, Item, Source
from sealegs.outputs.destinations import check_file
from sealegs.outputs.thumbnails import thumbnail
from sealegs.result import Result
from sealegs.rows import Progress, skipped_line
from sealegs.scoring.score import Score, score
from sealegs.scoring.truth import Truth
from sealegs.tally import FAILED, Tally

_MOST_CLASSES = 1000
_MOST_CLASS_THUMBNAILS = 2 * _MOST_CLASSES
_AT_EACH_END = 4
_MOST_CHANGES, _OF_A_CHANGE = 20, 8
_MOST_MISTAKES = 400
_CLASSES_IN_THE_MATRIX = 30
_BINS = 20
_THUMBNAIL_SIDE = 112
_MOST_PATH_CHARACTERS = 200


@dataclass(frozen=True)
class _Class:
    name: str
    images: int
    zero_shot_images: int | None
    surest: list[int]
    least_sure: list[int]


@dataclass(frozen=True)
class _Change:
    before: str
    after: str
    images: int
    rows: list[int]


@dataclass(frozen=True)
class _Thumbnail:
    path: str
    address: str | None
    """This is the picture as a data URL. A stored embedding has none, and nor has a file that has changed."""


def write_report(
    result: Result | Tally,
    images: Inputs,
    path: str | os.PathLike[str],
    *,
    truth: Truth | None = None,
    title: str | None = None,
    progress: Progress | None = None,
) -> None:
    """Write a page with each class's most and least sure images, as `--report` does.

    Args:
        result: What a classifier returned for `images`.
        images: The same list or source again. Embeddings give no thumbnails, so pass the images behind them.
        path: An .html file. It has no script and loads nothing.
        truth: True labels, as `score` takes them. The page then shows the score.
        title: By default, the source's name.
        progress: As for `Classifier`.

    Raises:
        SealegsError: The file cannot be written, `images` are not the result's, or none could be read.

    Example:
        >>> write_report(result, Folder("photos"), "report.html", truth="checked.csv")
    """
    tally = Tally.of(result)
    source = tally.source_of(images)
    check_file(path := Path(path), [".html"], source.containers)
    tally.files.check_some_read(source.skipped)
    scored = None if truth is None else score(tally, source, truth)
    classes, changes, confidences = [*_classes(tally)], [*_changes(tally)], tally.confidences
    rows = {row for each in classes for row in (*each.surest, *each.least_sure)}
    mistakes = [*_mistakes(scored, tally)] if scored else []
    rows |= {row for change in (*changes, *mistakes) for row in change.rows}
    thumbnails = _thumbnails(source, rows, tally, progress)
    of_readable = confidences[tally.adapted != FAILED]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(number="{:,}".format, shortened=_shortened)
    page = environment.from_string((files(__package__) / "report.html").read_text("utf-8")).render(
        title=title or source.name,
        tally=tally,
        skipped=skipped_line(source.skipped),
        score=scored,
        classes=classes,
        others=[size for _, size in tally.by_size()[_MOST_CLASSES:]],
        withheld=int(tally.counts(tally.final())[tally.background :].sum()),
        is_taught=tally.taught,
        taught=int(tally.taught.sum()),
        changes=changes,
        mistakes=mistakes,
        changed=len(tally.changed_rows()),
        confidences=confidences,
        histogram=np.histogram(of_readable.clip(0, 1), _BINS, (0, 1))[0].tolist(),
        median=float(np.median(of_readable)),
        matrix=scored and scored.matrix(_CLASSES_IN_THE_MATRIX),
        thumbnails=thumbnails,
    )
    with write_atomically(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _thumbnails(
    source: Source, rows: Collection[int], tally: Tally, progress: Progress | None
) -> dict[int, _Thumbnail]:
    found = {}
    for row, item in tally.items_of(source):
        if row in rows:
            found[row] = _Thumbnail(
                _shortened(item.path or f"image {row + 1}"), _address(item, tally.versions[row])
            )
            if progress:
                progress("Drawing thumbnails", len(found), len(rows))
    return found


def _shortened(path: str) -> str:
    return path if len(path) <= _MOST_PATH_CHARACTERS else f"…{path[-_MOST_PATH_CHARACTERS:]}"


def _address(item: Item, version: int) -> str | None:
    try:
        item.check_unchanged(version, content := item.load())
        picture = thumbnail(content, _THUMBNAIL_SIDE, "WEBP", quality=60, method=2)
    except SealegsError:
        return None
    return f"data:image/webp;base64,{base64.b64encode(picture).decode()}"


def _classes(tally: Tally) -> Iterator[_Class]:
    shown, final, zero_shot = tally.by_size()[:_MOST_CLASSES], tally.final(), tally.counts(tally.zero_shot)
    at_each_end = min(_AT_EACH_END, _MOST_CLASS_THUMBNAILS // (2 * sum(images > 0 for _, images in shown)))
    order, taught = np.lexsort((-tally.confidences, final)), tally.taught
    starts = np.searchsorted(final[order], [code for code, _ in shown])
    for (code, images), start in zip(shown, starts, strict=True):
        rows = order[start : start + images]
        # The user has seen the taught images, so those are shown only for a class with no others.
        rows = rows if taught[rows].all() else rows[~taught[rows]]
        top = min(at_each_end, (len(rows) + 1) // 2)
        before = None if code == tally.unsure else int(zero_shot[code])
        yield _Class(
            tally.names[code], images, before, rows[:top].tolist(), rows[top:][-at_each_end:].tolist()
        )


def _changes(tally: Tally) -> Iterator[_Change]:
    """Give the commonest changes, each with rows from its surest to its least sure."""
    changed, confidences = tally.changed_rows(), tally.confidences
    pairs = tally.zero_shot[changed].astype(np.int64) * len(tally.names) + tally.adapted[changed]
    kinds, counts = np.unique(pairs, return_counts=True)
    for kind in kinds[np.argsort(-counts, kind="stable")[:_MOST_CHANGES]]:
        rows = changed[pairs == kind]
        before, after = (tally.names[code] for code in divmod(kind, len(tally.names)))
        yield _Change(before, after, len(rows), _spread(rows[np.argsort(-confidences[rows])]))


def _mistakes(scored: Score, tally: Tally) -> Iterator[_Change]:
    """Give the rows of each pair of a given and a true label, commonest first, while there is room."""
    room = _MOST_MISTAKES
    for (true, given), rows in sorted(scored.mistakes.items(), key=lambda pair: -len(pair[1])):
        if shown := rows[:room]:
            yield _Change(tally.names[given], tally.names[true], len(rows), shown)
        room -= len(shown)


def _spread(rows: NDArray[np.intp]) -> list[int]:
    return [int(rows[round(place)]) for place in np.linspace(0, len(rows) - 1, min(len(rows), _OF_A_CHANGE))]
