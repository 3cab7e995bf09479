"""Embeddings in a Parquet file, as `sealegs embed` or any other program writes them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sealegs.batch import EMBEDDING, Feature
from sealegs.errors import SealegsError
from sealegs.inputs.embeddings import ROWS_AT_A_TIME, check_width, embedded_rows, stored_widths
from sealegs.inputs.parquet import open_parquet
from sealegs.inputs.rows import Rows
from sealegs.inputs.source import Source
from sealegs.model.clip import Model

FORMAT_VERSION = "1"
VERSION_KEY = "sealegs_embeddings_version"
MODEL_KEY = "model"
FINGERPRINT_KEY = "model_fingerprint"


class EmbeddingFile(Source):
    """A Parquet file with `path` and `embedding` columns. An `error` column is read too.

    A second encoder's features are in a column of its name.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.containers = [self.path]
        with open_parquet(self.path) as file:
            schema = file.schema_arrow
            self.size = file.metadata.num_rows
        self._metadata = {
            key.decode(errors="replace"): value.decode(errors="replace")
            for key, value in (schema.metadata or {}).items()
        }
        if (version := self._metadata.get(VERSION_KEY, FORMAT_VERSION)) != FORMAT_VERSION:
            raise SealegsError(f"{self.path} has embedding format {version!r}; upgrade sealegs to read it")
        self.model_name = self._metadata.get(MODEL_KEY)
        self._texts = ["path", *(["error"] if "error" in schema.names else [])]
        for name in (*self._texts, EMBEDDING):
            if (count := schema.names.count(name)) != 1:
                raise SealegsError(f"{self.path} has {'more than one' if count else 'no'} {name} column")
        self.features = {f.name for f in schema if _holds_vectors(f) and schema.names.count(f.name) == 1}
        if EMBEDDING not in self.features:
            raise SealegsError(f"the embedding column of {self.path} must hold lists of numbers")
        if not self.size:
            raise SealegsError(f"{self.path} has no rows")

    def read(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Rows]:
        widths = stored_widths(features, self.features)
        self.check_model(model)
        with open_parquet(self.path) as file:
            for records in file.iter_batches(ROWS_AT_A_TIME, columns=[*self._texts, *widths]):
                yield _rows(records, widths, model)

    def paths(self) -> Iterator[str | None]:
        with open_parquet(self.path) as file:
            for records in file.iter_batches(ROWS_AT_A_TIME, columns=["path"]):
                yield from _texts(records["path"])

    def check_model(self, model: Model) -> None:
        if self.model_name is not None:
            model.check_made(str(self.path), self.model_name, self._metadata.get(FINGERPRINT_KEY))

    def column(self, name: str) -> list[Any] | None:
        """The values of another column, if the file has one by that name."""
        with open_parquet(self.path) as file:
            return file.read([name])[0].to_pylist() if name in file.schema_arrow.names else None


def _holds_vectors(field: Any) -> bool:
    value_type = getattr(field.type, "value_type", pa.null())
    return bool(pa.types.is_floating(value_type) or pa.types.is_integer(value_type))


def _rows(records: Any, widths: Mapping[str, int], model: Model) -> Rows:
    vectors = {}
    for name, width in widths.items():
        lengths = pc.list_value_length(records[name]).fill_null(0).to_numpy()
        for found in np.unique(lengths[lengths > 0]):
            check_width(name, found, width, model)
        vectors[name] = np.zeros((len(records), width))
        vectors[name][lengths > 0] = records[name].flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
    causes = _texts(records["error"]) if "error" in records.schema.names else [None] * len(records)
    return embedded_rows(_texts(records["path"]), causes, vectors)


def _texts(column: Any) -> list[str | None]:
    return list(column.cast(pa.string()).to_pylist())
