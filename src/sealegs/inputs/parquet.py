"""Opening Parquet files, and those with an image column as Hugging Face data sets store it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sealegs.errors import DamagedArchiveError, SealegsError, brief
from sealegs.inputs.archives import Archive
from sealegs.inputs.source import Item

_IMAGES_AT_A_TIME = 8
_NAME_COLUMNS = ("path", "file_name", "filename")
# img2dataset and WebDataset name a sample by these, and keep no file name.
_KEY_COLUMNS = ("key", "__key__")


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    try:
        # Without a small buffer, pyarrow reads a whole row group, however large, at once.
        with path.open("rb") as raw:
            yield pq.ParquetFile(raw, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        raise DamagedArchiveError(f"cannot read {path} as a Parquet file: {brief(error)}") from error


def schema_of(path: Path) -> Any:
    with open_parquet(path) as file:
        return file.schema_arrow


def image_columns(schema: Any) -> list[str]:
    """An image column holds bytes, structs with a `bytes` field, or lists of either."""
    return [field.name for field in schema if _holds_images(field.type)]


def _holds_images(kind: Any) -> bool:
    return _is_image(kind.value_type if _is_list(kind) else kind)


def _is_image(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        inner = kind.field("bytes").type if kind.get_field_index("bytes") >= 0 else None
        return inner == pa.null() or _holds_images(inner)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _has_several_in_a_row(kind: Any) -> bool:
    return _is_list(kind.field("bytes").type if pa.types.is_struct(kind) else kind)


def _images_of(cell: Any) -> list[Any]:
    """Hugging Face stores a sequence of structs as one struct of lists."""
    if isinstance(cell, dict) and isinstance(cell["bytes"], list):
        return [
            {"bytes": each, "path": path} for each, path in zip_longest(cell["bytes"], cell.get("path") or ())
        ]
    return cell if isinstance(cell, list) else [cell]


class ParquetImages(Archive):
    """An image that has no name goes by its row's number, from 0."""

    def __init__(self, path: Path, column: str | None = None) -> None:
        super().__init__(path)
        with open_parquet(path) as file:
            schema, self.size = file.schema_arrow, file.metadata.num_rows
        if not (columns := image_columns(schema)):
            raise SealegsError(f"{path} has neither an image column, nor a path and an embedding column")
        single = [name for name in columns if not _has_several_in_a_row(schema.field(name).type)]
        likeliest = [name for name in ("image", "images") if name in columns][:1] or single or columns
        self._column = column or (likeliest[0] if len(likeliest) == 1 else "")
        if self._column not in columns:
            raise SealegsError(f"choose an image column of {path} with --image-column: {', '.join(columns)}")
        if self.size and self._column not in single:
            self.size = None
        self._names, self._keys = (
            [name for name in kind if name in schema.names and name not in columns][:1]
            for kind in (_NAME_COLUMNS, _KEY_COLUMNS)
        )

    def _items(self) -> Iterator[Item]:
        try:
            yield from self._cells()
        except DamagedArchiveError as error:
            yield self._damage(f"the rest was not read: {error}")

    def _cells(self) -> Iterator[Item]:
        with open_parquet(self.path) as file:
            batches = file.iter_batches(_IMAGES_AT_A_TIME, columns=[self._column, *self._names, *self._keys])
            for number, record in enumerate(record for batch in batches for record in batch.to_pylist()):
                name, key = (next((record[c] for c in each), None) for each in (self._names, self._keys))
                cells = _images_of(record[self._column])
                for place, cell in enumerate(cells or [None]):
                    image = cell if isinstance(cell, dict) else {"bytes": cell}
                    of_row = str(name or (number if key in (None, "") else key))
                    of_row += f"/{place}" if len(cells) > 1 else ""
                    yield self._item(of_row if name else str(image.get("path") or of_row), image)

    def _item(self, name: str, image: dict[str, Any]) -> Item:
        if image["bytes"] is not None:
            return Item.of_bytes(name, bytes(image["bytes"]))
        if image.get("path"):
            return Item.of_file(name, self.path.parent / str(image["path"]))
        return Item.failed(name, "the row has no image")
