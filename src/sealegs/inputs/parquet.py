"""Opening Parquet files, and those with an image column as Hugging Face data sets store it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sealegs.errors import DamagedArchiveError, SealegsError, brief
from sealegs.inputs.images import ImageSource
from sealegs.inputs.item import Item, printable_path

_IMAGES_AT_A_TIME = 8
_NAME_COLUMNS = ("path", "file_name", "filename")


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
    """Those of bytes, or of structs with a `bytes` field."""

    def holds_images(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return bool(kind.get_field_index("bytes") >= 0)
        return kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    return [field.name for field in schema if holds_images(field.type)]


class ParquetImages(ImageSource):
    """An image that has no name goes by its row's number, from 0."""

    def __init__(self, path: Path, column: str | None = None) -> None:
        self.containers = [path]
        self._path = path
        with open_parquet(path) as file:
            schema, self.size = file.schema_arrow, file.metadata.num_rows
        if not (columns := image_columns(schema)):
            raise SealegsError(f"{path} has neither an image column, nor a path and an embedding column")
        self._column = column or (columns[0] if len(columns) == 1 else "image")
        if self._column not in columns:
            raise SealegsError(f"choose an image column of {path} with --image-column: {', '.join(columns)}")
        self._names = [name for name in _NAME_COLUMNS if name in schema.names][:1]

    def items(self) -> Iterator[Item]:
        try:
            yield from self._items()
        except DamagedArchiveError as error:
            yield Item(printable_path(self._path.name), SealegsError(f"the rest was not read: {error}"))

    def _items(self) -> Iterator[Item]:
        with open_parquet(self._path) as file:
            batches = file.iter_batches(_IMAGES_AT_A_TIME, columns=[self._column, *self._names])
            for number, record in enumerate(record for batch in batches for record in batch.to_pylist()):
                cell = record[self._column]
                image = cell if isinstance(cell, dict) else {"bytes": cell}
                names = (*(record[name] for name in self._names), image.get("path"))
                name = next((str(name) for name in names if name), str(number))
                if image["bytes"] is not None:
                    yield Item(name, image["bytes"])
                elif image.get("path"):
                    yield Item(name, self._path.parent / str(image["path"]))
                else:
                    yield Item(name, SealegsError("the row has no image"))
