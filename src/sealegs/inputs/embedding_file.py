"""Embeddings in a Parquet file, as `sealegs embed` or any other program writes them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sealegs.batch import Feature
from sealegs.errors import SealegsError, brief
from sealegs.inputs.embeddings import (
    ROWS_AT_A_TIME,
    check_dimensions,
    check_embeddings_suffice,
    embedded_rows,
)
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model

FORMAT_VERSION = "1"
VERSION_KEY = "sealegs_embeddings_version"
MODEL_KEY = "model"
FINGERPRINT_KEY = "model_fingerprint"


class EmbeddingFile(Source):
    """A Parquet file with `path` and `embedding` columns. An `error` column is read too."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        with self._open() as file:
            schema = file.schema_arrow
            self.size = file.metadata.num_rows
        self._metadata = {
            key.decode(errors="replace"): value.decode(errors="replace")
            for key, value in (schema.metadata or {}).items()
        }
        if (version := self._metadata.get(VERSION_KEY, FORMAT_VERSION)) != FORMAT_VERSION:
            raise SealegsError(f"{self.path} has embedding format {version!r}; upgrade sealegs to read it")
        self.model_name = self._metadata.get(MODEL_KEY)
        self._columns = ["path", "embedding", *(["error"] if "error" in schema.names else [])]
        for name in self._columns:
            if (count := schema.names.count(name)) != 1:
                raise SealegsError(f"{self.path} has {'more than one' if count else 'no'} {name} column")
        value_type = getattr(schema.field("embedding").type, "value_type", pa.null())
        if not (pa.types.is_floating(value_type) or pa.types.is_integer(value_type)):
            raise SealegsError(f"the embedding column of {self.path} must hold lists of numbers")
        if not self.size:
            raise SealegsError(f"{self.path} has no rows")

    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        check_embeddings_suffice(features)
        self.check_model(model)
        with self._open() as file:
            for records in file.iter_batches(ROWS_AT_A_TIME, columns=self._columns):
                yield _rows(records, model)

    def check_model(self, model: Model) -> None:
        if self.model_name is not None:
            model.check_made(str(self.path), self.model_name, self._metadata.get(FINGERPRINT_KEY))

    def column(self, name: str) -> list[Any] | None:
        """The values of another column, if the file has one by that name."""
        with self._open() as file:
            return file.read([name])[0].to_pylist() if name in file.schema_arrow.names else None

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            # Without a small buffer, pyarrow reads a whole row group, however large, at once.
            with self.path.open("rb") as raw:
                yield pq.ParquetFile(
                    raw, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
                )
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            raise SealegsError(f"cannot read {self.path} as a Parquet file: {brief(error)}") from error


def _rows(records: Any, model: Model) -> Rows:
    lengths = pc.list_value_length(records["embedding"]).fill_null(0).to_numpy()
    for dimensions in np.unique(lengths[lengths > 0]):
        check_dimensions(dimensions, model)
    values = records["embedding"].flatten().to_numpy(zero_copy_only=False)
    vectors = np.zeros((len(records), model.dimensions))
    vectors[lengths > 0] = values.reshape(-1, model.dimensions)
    causes = _texts(records["error"]) if "error" in records.schema.names else [None] * len(records)
    return embedded_rows(_texts(records["path"]), causes, vectors)


def _texts(column: Any) -> list[str | None]:
    return list(column.cast(pa.string()).to_pylist())
