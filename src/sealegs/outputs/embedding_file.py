"""Write the Parquet file that `EmbeddingFile` reads."""

from collections.abc import Collection, Iterable
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sealegs.inputs.embedding_file import FINGERPRINT_KEY, FORMAT_VERSION, MODEL_KEY, VERSION_KEY
from sealegs.inputs.rows import Rows, regroup
from sealegs.model.clip import Model

_ROW_GROUP = 4096


def write_embeddings(runs: Iterable[Rows], model: Model, features: Collection[str], file: BinaryIO) -> None:
    # Not a fixed-size list: many Parquet readers fail on one that holds a null, as a failed row does.
    schema = pa.schema(
        {"path": pa.string(), **dict.fromkeys(features, pa.list_(pa.float32())), "error": pa.string()},
        metadata={VERSION_KEY: FORMAT_VERSION, MODEL_KEY: model.name, FINGERPRINT_KEY: model.fingerprint},
    )
    with pq.ParquetWriter(file, schema, use_dictionary=False, write_page_checksum=True) as writer:
        for rows in regroup(runs, _ROW_GROUP, _ROW_GROUP):
            columns = [_column(rows, name) for name in features]
            writer.write_table(pa.table([rows.paths, *columns, rows.errors], schema=schema))


def _column(rows: Rows, name: str) -> list[Any]:
    vectors: Any = iter(rows.batch.tensors[name].numpy() if len(rows.batch) else ())
    return [None if error else next(vectors) for error in rows.errors]
