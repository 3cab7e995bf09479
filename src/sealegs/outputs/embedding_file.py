"""Writes the Parquet file that `EmbeddingFile` reads."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from sealegs.atomic import write_atomically
from sealegs.inputs.embeddings import FINGERPRINT_KEY, FORMAT_VERSION, MODEL_KEY, TIME_COLUMNS, VERSION_KEY
from sealegs.inputs.encoder import encode
from sealegs.inputs.source import Inputs, as_source
from sealegs.model.backbones import DEFAULT_MODEL
from sealegs.model.loading import ModelChoice, load_recorded
from sealegs.outputs.destinations import check_embedding_file
from sealegs.rows import Chunk, FileCounts, Progress, rechunk, reporting

if TYPE_CHECKING:
    from sealegs.cluster import Cluster

_ROW_GROUP = 4096


def write_embeddings(
    images: Inputs,
    path: str | os.PathLike[str],
    model: ModelChoice | None = None,
    *,
    second_encoder: str | None = None,
    progress: Progress | None = None,
    cluster: "Cluster | None" = None,
) -> FileCounts:
    """Encode images into a file that a classifier takes in their place, as `sealegs embed` does.

    Args:
        images, progress, cluster: As for `Classifier`.
        path: A .parquet file. It appears whole or not at all.
        model: Anything that `load_model` takes. To choose a device, precision or cache, give what it returns.
            By default it is the one that stored embeddings record, or else SigLIP2.
        second_encoder: "dinov2" also stores the features that keel's option of that name needs.

    Returns:
        The numbers of images that were `read`, came `from_cache` and `failed`.

    Raises:
        SealegsError: The file cannot be written or holds images, or no image could be read.

    Example:
        >>> write_embeddings(Folder("photos"), "embeddings.parquet")
    """
    check_embedding_file(path := Path(path), source := as_source(images))
    model = load_recorded(source.recorded_model, DEFAULT_MODEL, given=model)
    features, counts = model.features_with(second_encoder), FileCounts()
    chunks = cluster.embed(source, model, second_encoder) if cluster else encode(source, model, features)
    time_columns = dict.fromkeys(TIME_COLUMNS if source.has_times else (), pa.float64())
    # Many Parquet readers fail on a fixed-size list that holds a null, as a failed row does.
    schema = pa.schema(
        {
            "path": pa.string(),
            **dict.fromkeys(features, pa.list_(pa.float32())),
            "error": pa.string(),
            **time_columns,
        },
        metadata={VERSION_KEY: FORMAT_VERSION, MODEL_KEY: model.name, FINGERPRINT_KEY: model.fingerprint},
    )
    with (
        write_atomically(path) as file,
        pq.ParquetWriter(file, schema, use_dictionary=False, write_page_checksum=True) as writer,
    ):
        for chunk in rechunk(reporting(chunks, progress, "Encoding", source.size), _ROW_GROUP):
            counts.add(chunk.rows)
            paths, errors = [row.path for row in chunk.rows], [row.error for row in chunk.rows]
            times = (
                ([row.time for row in chunk.rows], [row.end for row in chunk.rows]) if time_columns else ()
            )
            vectors = (_column(chunk, name) for name in features)
            writer.write_table(pa.table([paths, *vectors, errors, *times], schema=schema))
        counts.check_some_read(source.skipped)
    return counts


def _column(chunk: Chunk, name: str) -> list[Any]:
    vectors: Any = iter(chunk.batch.tensors[name].numpy() if len(chunk.batch) else ())
    return [None if row.error else next(vectors) for row in chunk.rows]
