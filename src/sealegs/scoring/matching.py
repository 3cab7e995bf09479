"""Finds the rows of a source that a user's labels are for."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sealegs.errors import SealegsError, quoted
from sealegs.inputs.source import TIME_MARK, Item, Source, digest
from sealegs.scoring.label_files import Known

_TYPED_TIME = re.compile(rf"{TIME_MARK}(\d{{1,9}}(\.\d{{0,3}})?)$")
_TIME = re.compile(rf"{TIME_MARK}\d+\.\d+")


def _parts(path: str) -> tuple[str, ...]:
    path = _TYPED_TIME.sub(lambda time: f"{TIME_MARK}{float(time[1]):.3f}", path)
    # A backslash is Windows's separator, unless it is the table's escape for a byte.
    parts = re.split(r"/|\\(?!x[89a-f][0-9a-f])", unicodedata.normalize("NFC", path))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def rows_by_path(known: Sequence[Known], source: Source) -> dict[int, int]:
    """Map places in `known` to rows. A path is the table's, or else the end of just one image's."""
    places = defaultdict(list)
    for place, each in enumerate(known):
        places[_parts(each.path)].append(place)
    names = {parts[-1] for parts in places if parts}
    # Each maps an image to its first row, since a list may name one file twice.
    exact: dict[tuple[str, ...], dict[object, int]] = defaultdict(dict)
    ends: dict[tuple[str, ...], dict[object, int]] = defaultdict(dict)
    for row, item in enumerate(source.items()):
        # Most rows have no label, and taking their paths apart would take most of the time.
        name = item.id.rpartition("/")[2]
        is_plain = name.isascii() and "\\" not in name and (not item.file or item.file.name == name)
        if is_plain and name not in names:
            continue
        if (own := _parts(item.path or "")) in places:
            exact[own].setdefault(item.file or row, row)
        for parts in (own, _parts(_whole_path(item))):
            for end in (parts[start:] for start in range(len(parts))):
                if end in places:
                    ends[end].setdefault(item.file or row, row)
    rows = {}
    for parts, found in (ends | exact).items():
        row, *others = found.values()
        if others:
            first = known[places[parts][0]]
            raise SealegsError(
                f"{first.where}{quoted('/'.join(parts))} fits several images; give its path as the table does"
            )
        rows.update(dict.fromkeys(places[parts], row))
    return rows


def _whole_path(item: Item) -> str:
    if item.frame and item.frame.clip:
        return os.path.abspath(item.frame.clip) + item.id[item.id.rindex(TIME_MARK) :]  # noqa: PTH100
    return os.path.abspath(item.file) if item.file else ""  # noqa: PTH100


def rows_by_content(known: Sequence[Known], source: Source) -> dict[int, int]:
    """Class folders hold the source's own files, links to them, or copies under any name."""
    rows = {}
    same_file = defaultdict(list)
    for place, each in enumerate(known):
        same_file[os.path.realpath(each.file or "")].append(place)
    for row, item in enumerate(source.items() if source.has_files else ()):
        with suppress(ValueError):
            rows.update(dict.fromkeys(same_file.pop(os.path.realpath(item.file or ""), ()), row))
    copies, sizes = defaultdict(list), set()
    for place in (place for places in same_file.values() for place in places):
        with suppress(SealegsError):
            content = Item.of_file("", known[place].file or Path()).load()
            assert isinstance(content, bytes)
            copies[digest(content)].append(place)
            sizes.add(len(content))
    found: dict[bytes, int] = {}
    # A frame's copy has its time in its name, so no other frame need be decoded.
    times = {time for each in known for time in _TIME.findall(each.path)}
    for row, item in enumerate(source.items() if copies else ()):
        if item.frame and times.isdisjoint(_TIME.findall(item.id)):
            continue
        with suppress(SealegsError, OSError, ValueError):  # The image's own row gives the cause.
            content = item.as_file() if item.file is None or item.file.stat().st_size in sizes else b""
            if isinstance(content, bytes) and len(content) in sizes and copies.get(key := digest(content)):
                rows[copies[key].pop()] = found[key] = row
    return rows | {place: row for key, row in found.items() for place in copies[key]}
