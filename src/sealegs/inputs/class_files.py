"""Class lists in files: text, CSV and JSON."""

import json
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from sealegs.errors import SealegsError, brief, quoted
from sealegs.inputs.classes import ClassSpec, as_classes
from sealegs.inputs.sheets import filled_rows, heading, read_sheet, read_text

MAX_FILE_MEBIBYTES = 4

_LABEL = re.compile(r"(class|label|category|classe|categorie)?(name|label)?s?(?<=..)")
_WORDING = re.compile(r"(wording|synonym|alias|aliase|prompt)s?\d*")
_BACKGROUND = re.compile(r"(is)?background")
_NUMBER = re.compile(r"(class|label|category)?(id|index|idx|number|no|)")
_WORDS_OF_A_TITLE = re.compile(
    r"\b(class(es)?|labels?|names?|categor(y|ies)|types?|species|tags|list)\b|:$|^#|^`|^sep=", re.I
)
_NO_NAME = re.compile(r"^(#( |#|$)|//|```|~~~|\|.*\|$|[\[\]{}]$|[-=]{3,}$)|\t")
_BULLET = re.compile(r"^(\d+[.):]|[-*•])\s+")
_YES, _NO = {"true", "yes", "y", "x", "1"}, {"false", "no", "n", "0", "", "none"}


def read_classes(path: str | Path, further: Sequence[ClassSpec] = ()) -> tuple[ClassSpec, ...]:
    """Read a list of classes, as `--classes-file` does.

    Args:
        path: A .csv, .tsv or .json file, or any other text file with one name a line.
        further: Classes to put after the file's own.

    Raises:
        SealegsError: The file cannot be read, or could be read in two ways.

    Example:
        >>> classifier = Classifier(read_classes("classes.csv"))
    """
    path = Path(path)
    read = {".csv": _from_csv, ".tsv": _from_csv, ".json": _from_json}.get(path.suffix.lower(), _from_lines)
    try:
        # Read as lines, their marks would silently become classes.
        if path.suffix.lower() in (".yaml", ".yml", ".toml", ".jsonl", ".xlsx", ".xls", ".rtf", ".docx"):
            raise SealegsError("save it as plain text, CSV or JSON")
        specs = read(read_text(path, MAX_FILE_MEBIBYTES))
        if read is _from_csv and (marks := [spec.label for spec in specs if _NO_NAME.search(spec.label)]):
            raise SealegsError(f"{quoted(marks[0])} may not be a class; give just the table")
        return as_classes([*specs, *further])
    except SealegsError as error:
        raise SealegsError(f"cannot read the class file {path}: {error}") from error


def _from_lines(text: str) -> list[ClassSpec]:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) == 1 and re.search("[,;\t]", lines[0]):
        raise SealegsError("its names are all on one line; give one class name a line")
    numbered = len(lines) > 1 and all(line.startswith(f"{n} ") for n, line in enumerate(lines))
    for place, line in enumerate(lines):
        if numbered or _NO_NAME.search(line) or (place == 0 and _LABEL.fullmatch(heading(line))):
            raise SealegsError(
                f"{quoted(line)} may not be a class; give just the names, or CSV with a header"
            )
    if all(map(_BULLET.match, lines)):
        lines = [_BULLET.sub("", line) for line in lines]
    return [ClassSpec(re.sub(r"""^(["'])(.*)\1$""", r"\2", line.rstrip(",; "))) for line in lines]


def _from_csv(text: str) -> list[ClassSpec]:
    sheet = read_sheet(text, lambda headings: any(map(_LABEL.fullmatch, headings)))
    if sheet is None:
        return _from_bare_csv(text)
    return _from_records(sheet.headings, [(f"line {line}", cells) for line, cells in sheet.rows])


def _from_bare_csv(text: str) -> list[ClassSpec]:
    """Read one column or one row of names, if the first does not look like a heading."""
    rows = [[*filter(None, cells)] for _, cells in filled_rows(text, max(",;\t", key=text.count))]
    names = [name for row in rows for name in row]
    advice = "put a header on the first line, with `label` above the class names"
    if len(rows) > 1 and len(names) > len(rows):
        raise SealegsError(f"it has several columns; {advice}")
    if names:
        stands_out = len(names) > 2 and names[0][0].isupper() and not any(n[0].isupper() for n in names[1:])
        if stands_out or _WORDS_OF_A_TITLE.search(names[0].replace("_", " ")):
            raise SealegsError(f"{quoted(names[0])} could be a class or a heading; {advice}")
    return [*map(ClassSpec, names)]


def _from_records(headings: Sequence[str], records: Sequence[tuple[str, Sequence[Any]]]) -> list[ClassSpec]:
    """Each record has a place for messages, and a cell for each heading."""
    candidates, worded, flagged, numbered = (
        [column for column, name in enumerate(headings) if pattern.fullmatch(name)]
        for pattern in (_LABEL, _WORDING, _BACKGROUND, _NUMBER)
    )
    named = [
        c for c in candidates if not all(str(cells[c]).isdecimal() for _, cells in records)
    ] or candidates
    if len(named) != 1:
        found = " and ".join(headings[column] for column in named) or "no field"
        raise SealegsError(f"{found} could hold the class names; call just one of them `label`")
    if ignored := sorted({*range(len(headings))} - {*candidates, *worded, *flagged, *numbered}):
        listed = quoted(", ".join(headings[column] for column in ignored))
        warnings.warn(f"a class file has label, wordings and background; ignoring {listed}", stacklevel=1)
    specs = []
    for place, cells in records:
        try:
            wordings = [wording for column in worded for wording in _wordings(cells[column])]
            background = any(_is_yes(cells[column]) for column in flagged)
            specs.append(ClassSpec(cells[named[0]] or "", wordings, background))
        except SealegsError as error:
            raise SealegsError(f"{place}: {error}") from error
    return merged(specs) if worded else specs


def _wordings(cell: Any) -> list[str]:
    if isinstance(cell, str) and "," in cell and not re.search("[|;\n]", cell):
        raise SealegsError(f"{quoted(cell)} could be one wording or several; put | after each")
    given = re.split("[|;\n]", cell) if isinstance(cell, str) else [] if cell is None else cell
    if not isinstance(given, list) or not all(isinstance(wording, str) for wording in given):
        raise SealegsError("wordings must be text, or a list of it")
    return [wording.replace("_", " ") for wording in given if wording.strip()]


def _is_yes(cell: Any) -> bool:
    if (word := str(cell).casefold()) not in _YES | _NO:
        raise SealegsError(f"background must be yes or no, not {quoted(str(cell))}")
    return word in _YES


def merged(specs: Iterable[ClassSpec]) -> list[ClassSpec]:
    """A label may have a row for each of its wordings."""
    groups: dict[str, list[ClassSpec]] = {}
    for spec in specs:
        groups.setdefault(spec.label, []).append(spec)
    return [
        ClassSpec(
            label, [*dict.fromkeys(w for s in group for w in s.wordings)], any(s.background for s in group)
        )
        for label, group in groups.items()
    ]


def _from_json(text: str) -> list[ClassSpec]:
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise SealegsError(f"it is not JSON: {brief(error)}") from error
    if isinstance(content, dict) and (wrapper := next(filter(_is_wrapper, content), None)):
        if len(content) > 1:
            raise SealegsError(f"{quoted(wrapper)} could be a class or the list of them; keep only the list")
        content = content[wrapper]
    if isinstance(content, dict):
        content = _entries_of(content)
    if not isinstance(content, list):
        raise SealegsError("it must hold a list of classes, or an object from each label to its wordings")
    keys = (key for entry in content if isinstance(entry, dict) for key in entry)
    name_key = next((key for key in keys if _LABEL.fullmatch(heading(key))), "label")
    entries = [entry if isinstance(entry, dict) else {name_key: entry} for entry in content]
    objects = [{heading(key): value for key, value in entry.items()} for entry in entries]
    if len(headings := [*dict.fromkeys(key for entry in objects for key in entry)]) > 100:
        raise SealegsError("each class must be a name, or an object with a `label`")
    records = [(f"class {n}", [*map(entry.get, headings)]) for n, entry in enumerate(objects, start=1)]
    return _from_records(headings, records) if records else []


def _is_wrapper(key: str) -> bool:
    return heading(key) in ("classes", "labels", "names", "categories", "classnames", "id2label")


def _entries_of(mapping: dict[str, Any]) -> list[Any]:
    if all(key.isdecimal() and len(key) < 10 for key in mapping):
        if not all(isinstance(value, str) for value in mapping.values()):
            raise SealegsError(
                "its keys are numbers, which could be labels or places; give a list of classes"
            )
        return [mapping[key] for key in sorted(mapping, key=int)]
    if all(type(value) is int for value in mapping.values()):
        return sorted(mapping, key=mapping.__getitem__)
    return [
        {**value, "label": label} if isinstance(value, dict) else {"label": label, "wordings": value}
        for label, value in mapping.items()
    ]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise SealegsError(f"the key {quoted(key)} is there twice")
        found[key] = value
    return found
