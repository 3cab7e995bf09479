"""Small pictures of a few rows, from one more pass through their source."""

import base64
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

from sealegs.inputs.decode import decode
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import Item
from sealegs.inputs.source import Source
from sealegs.progress import Progress

_SIDE = 112
_MOST_PATH_CHARACTERS = 200


@dataclass(frozen=True)
class Thumbnail:
    path: str
    address: str | None
    """The picture as a data URL. Stored embeddings have none."""


def thumbnails(
    source: Source, rows: Collection[int], versions: Sequence[int], progress: Progress
) -> dict[int, Thumbnail]:
    inputs = source.items() if isinstance(source, ImageSource) else source.paths()
    found = {}
    for row, each in enumerate(islice(inputs, max(rows, default=-1) + 1)):
        if row in rows:
            path, address = (
                (each.path, _address(each, versions[row])) if isinstance(each, Item) else (each, None)
            )
            found[row] = Thumbnail(shortened(path or f"image {row + 1}"), address)
            progress("Drawing thumbnails", len(found), len(rows))
    return found


def shortened(path: str) -> str:
    return path if len(path) <= _MOST_PATH_CHARACTERS else f"…{path[-_MOST_PATH_CHARACTERS:]}"


def _address(item: Item, version: int) -> str | None:
    try:
        item.check_unchanged(version, content := item.load())
        image = decode(content, _SIDE)
    except Exception:  # the file has gone or changed since it was labelled
        return None
    image = image.copy() if image is content else image
    image.thumbnail((_SIDE, _SIDE))
    image.info.clear()  # a photo's metadata can say where it was taken
    image.save(file := io.BytesIO(), "WEBP", quality=60, method=2)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
