"""A user's labels for some images, as true labels to score against or as answers to teach."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from sealegs.answers import check_answer_count
from sealegs.errors import SealegsError, count, quoted
from sealegs.inputs.classes import ClassSpec, as_classes
from sealegs.inputs.loose_files import Files
from sealegs.inputs.selection import Selection
from sealegs.inputs.source import Inputs, Item, Source, as_repeatable_source, as_source, digest
from sealegs.inputs.spellings import HOW_TO_SAY_NONE, Spellings, nearest_spelling
from sealegs.scoring.label_files import Known, questions_left_blank, read_labels
from sealegs.scoring.matching import rows_by_content, rows_by_path

Truth: TypeAlias = str | os.PathLike[str] | Mapping[int, str | None] | Sequence[str | None]


def read_truth(
    path: str | os.PathLike[str], images: Inputs, classes: Iterable[str | ClassSpec]
) -> dict[int, str | None]:
    """Match true labels to the images. Unlike `score`, this can find mistakes before a run.

    Args:
        path: A CSV with `path` and `label` columns, or a folder of class folders.
        images: The list or source that is to be labelled.
        classes: The classifier's classes.

    Returns:
        The label of each row that has one, by the row's number from 0. None is "none of these".

    Raises:
        SealegsError: A label is not a class, a path fits several images, or no image is in the source.

    Example:
        >>> truth = read_truth("checked.csv", Folder("photos"), classifier.classes)
    """
    path, source = Path(path), as_source(images)
    try:
        known = _labelled(path, classes, as_answers=False)
        rows = (rows_by_content if path.is_dir() and source.has_images else rows_by_path)(known, source)
        if not rows:
            example = quoted(known[0].path)
            raise SealegsError(f"none of its {len(known):,} images is in the source, such as {example}")
        truth = _without_conflict(known, rows)
    except SealegsError as error:
        raise SealegsError(f"cannot use the true labels in {path}: {error}") from error
    if absent := [each.path for place, each in enumerate(known) if place not in rows]:
        warnings.warn(
            f"{len(absent):,} of the images in {path} are not in the source, such as {quoted(absent[0])}",
            stacklevel=2,
        )
    return truth


def read_answers(
    path: str | os.PathLike[str], images: Inputs, classes: Iterable[str | ClassSpec]
) -> tuple[Source, list[str | None]]:
    """Read answers as `--labels` does, and give the two arguments of `Classifier.teach`.

    Args:
        path: A CSV with `path` and `label` columns, in which an image's last row counts. Or a folder of
            class folders, whose images need not be among `images`.
        images: The list or source that the CSV's paths are in.
        classes: The classifier's classes.

    Raises:
        SealegsError: A label is not a class, a path is not that of one image, or an image is in two folders.

    Example:
        >>> classifier.teach(*read_answers("answers.csv", Folder("photos"), classifier.classes))
    """
    path, source = Path(path), as_source(images)
    try:
        known = _labelled(path, classes, as_answers=True)
        check_answer_count(len({each.path for each in known}))
        if path.is_dir() and source.has_images:
            _without_conflict(known, _digests(known))
            examples = Files(Path(), [os.fspath(path / each.path) for each in known], {}, path)
            examples.cache = source.cache
            return examples, [each.label for each in known]
        rows = rows_in(source, known)
        if path.is_dir():
            _without_conflict(known, rows)
    except SealegsError as error:
        raise SealegsError(f"cannot use the answers in {path}: {error}") from error
    answers: dict[int, str | None] = {}
    for place, each in enumerate(known):
        answers.pop(rows[place], None)
        answers[rows[place]] = each.label
    return (answered := Selection(source, answers)), [answers[row] for row in answered.rows]


def rows_left_blank(paths: Iterable[Path], source: Source) -> set[int]:
    known = [each for path in paths for each in questions_left_blank(path)]
    return {*rows_by_path(known, source).values()} if known else set()


def rows_in(source: Source, known: Sequence[Known]) -> dict[int, int]:
    """Map every place in `known` to a row, or else refuse the first path that is not in the source."""
    rows = rows_by_path(known, as_repeatable_source(source))
    if absent := [each for place, each in enumerate(known) if place not in rows]:
        hint = nearest_spelling(absent[0].path, (item.path for item in source.items() if item.path))
        more = f", and nor are {len(absent) - 1:,} more" if absent[1:] else ""
        raise SealegsError(f"{absent[0].where}{quoted(absent[0].path)} is not in the source{hint}{more}")
    return rows


def _labelled(path: Path, classes: Iterable[str | ClassSpec], *, as_answers: bool) -> list[Known]:
    known, blank = read_labels(path, Spellings(as_classes(classes)), as_answers=as_answers)
    if not known:
        raise SealegsError("no row has a label")
    if blank:
        fate = "taught" if as_answers else "scored"
        warnings.warn(
            f"{count(blank, 'row')} of {path} with no label will not be {fate}; {HOW_TO_SAY_NONE}",
            stacklevel=3,
        )
    return known


def _without_conflict(known: Sequence[Known], images: Mapping[int, int]) -> dict[int, str | None]:
    """`images` maps places in `known` to a number for each image. This gives each number its label."""
    firsts: dict[int, Known] = {}
    for place, image in images.items():
        if (first := firsts.setdefault(image, known[place])).label != (second := known[place]).label:
            other = f"line {first.line}" if first.line else quoted(first.path)
            raise SealegsError(f"{second.where}{quoted(second.path)} has two different labels; see {other}")
    return {image: first.label for image, first in firsts.items()}


def _digests(known: Sequence[Known]) -> dict[int, int]:
    """Only files of one size can be copies of each other, so few are read."""
    by_size: dict[int, list[int]] = {}
    for place, each in enumerate(known):
        with suppress(OSError):  # Teaching gives the cause.
            by_size.setdefault(each.file.stat().st_size if each.file else 0, []).append(place)
    digests = {}
    for size, places in by_size.items():
        for place in places if size and len({known[place].label for place in places}) > 1 else ():
            with suppress(SealegsError):
                if isinstance(content := Item.of_file("", known[place].file or "").load(), bytes):
                    digests[place] = int.from_bytes(digest(content))
    return digests
