"""Sources whose images have been encoded already: an array, a Parquet file, or what `encode` gave."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import ArrayLike, NDArray

from sealegs.batch import EMBEDDING, Batch, Feature
from sealegs.errors import SealegsError, brief
from sealegs.inputs.parquet import open_parquet
from sealegs.inputs.source import Frame, Item, Source
from sealegs.model.backbones import BACKBONES, SECOND_ENCODERS, RecordedModel
from sealegs.model.clip import Model
from sealegs.rows import Chunk, Row

FORMAT_VERSION = "1"
VERSION_KEY = "sealegs_embeddings_version"
MODEL_KEY = "model"
FINGERPRINT_KEY = "model_fingerprint"
TIME_COLUMNS = ("time", "time_end")

_ROWS_AT_A_TIME = 1024
_NO_DIRECTION = "the embedding is missing, zero or not finite"


class Embeddings(Source):
    """Image embeddings that you already have, to give to a classifier in place of the images.

    Args:
        array: N x d numbers from the classifier's own model, of unit length or not.
        **others: A second encoder's features of the same images, under its name: `dinov2=features`.
            For a joined model, `array` is its first part's, and `embedding_2` its second's.

    Raises:
        SealegsError: An array is not N x d numbers. A d that is not the model's is refused when it is used.

    Example:
        >>> result = classifier.fit_predict(Embeddings(np.load("embeddings.npy")))
    """

    has_images = False

    def __init__(self, array: ArrayLike | torch.Tensor, **others: ArrayLike | torch.Tensor) -> None:
        self.array = _as_matrix(array)
        self.size = len(self.array)
        self._arrays = {**{name: _as_matrix(other) for name, other in others.items()}, EMBEDDING: self.array}
        for name, other in self._arrays.items():
            if len(other) != self.size:
                raise SealegsError(f"there are {self.size} embeddings, and {len(other)} rows of {name}")

    def __len__(self) -> int:
        return len(self.array)

    def items(self) -> Iterator[Item]:
        return (with_no_image(place, Row(None)) for place in range(len(self)))

    def stored_chunks(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Chunk]:
        widths = _stored_widths(features, self._arrays.keys())
        for name, width in widths.items():
            _check_width(name, self._arrays[name].shape[1], width, model)
        for start in range(0, len(self), _ROWS_AT_A_TIME):
            vectors = {name: self._arrays[name][start : start + _ROWS_AT_A_TIME] for name in widths}
            yield _chunk([Row(None)] * len(vectors[EMBEDDING]), vectors)


class EmbeddingFile(Source):
    """A Parquet file of embeddings, as `write_embeddings` or any other program writes it.

    Args:
        path: A file with `path` and `embedding` columns. An `error` column is read too, and so is one
            that is named after a second encoder or a join's further part.

    Raises:
        SealegsError: The file is damaged, empty or lacks a column. One from another model is refused when
            it is used.

    Example:
        >>> result = classifier.fit_predict(EmbeddingFile("embeddings.parquet"))
    """

    has_images = False

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.name = Path(path), os.fspath(path)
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
        if self.model_name is not None:
            fingerprint = self._metadata.get(FINGERPRINT_KEY)
            self.recorded_model = RecordedModel(
                str(self.path), self.model_name, fingerprint, from_anyone=True
            )
        self._texts = ["path", *(["error"] if "error" in schema.names else [])]
        for name in (*self._texts, EMBEDDING):
            if (count := schema.names.count(name)) != 1:
                raise SealegsError(f"{self.path} has {'more than one' if count else 'no'} {name} column")
        self.features = {f.name for f in schema if _holds_vectors(f) and schema.names.count(f.name) == 1}
        if EMBEDDING not in self.features:
            raise SealegsError(f"the embedding column of {self.path} must hold lists of numbers")
        if not self.size:
            raise SealegsError(f"{self.path} has no rows")
        self.has_times = VERSION_KEY in self._metadata and {*TIME_COLUMNS} <= {*schema.names}
        self._time_columns = TIME_COLUMNS if self.has_times else ()

    def items(self) -> Iterator[Item]:
        with open_parquet(self.path) as file:
            batches = file.iter_batches(_ROWS_AT_A_TIME, columns=["path", *self._time_columns])
            for place, row in enumerate(row for records in batches for row in self._rows(records)):
                yield with_no_image(place, row)

    def _rows(self, records: Any) -> list[Row]:
        nothing = [None] * len(records)
        causes = _texts(records["error"]) if "error" in records.schema.names else nothing
        times = [records[name].to_pylist() for name in self._time_columns] or [nothing, nothing]
        return [
            Row(path, cause, time=time, end=end)
            for path, cause, time, end in zip(_texts(records["path"]), causes, *times, strict=True)
        ]

    def stored_chunks(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Chunk]:
        if self.recorded_model:
            model.check_made(self.recorded_model)
        widths = _stored_widths(features, self.features)
        with open_parquet(self.path) as file:
            for records in file.iter_batches(
                _ROWS_AT_A_TIME, columns=[*self._texts, *self._time_columns, *widths]
            ):
                vectors = {
                    name: _vectors(records[name], name, width, model) for name, width in widths.items()
                }
                yield _chunk(self._rows(records), vectors)

    def column(self, name: str) -> list[Any] | None:
        """Read the values of another column, if the file has one by that name."""
        with open_parquet(self.path) as file:
            return file.read([name])[0].to_pylist() if name in file.schema_arrow.names else None


class Encoded(Source):
    """Rows that `Classifier.encode` has made, in memory."""

    has_images = False

    def __init__(self, chunk: Chunk, model: Model, features: Mapping[str, Feature]) -> None:
        self._chunk = chunk
        self.recorded_model: RecordedModel = RecordedModel(
            "the encoding of these images", model.name, model.fingerprint
        )
        self._recipes = {name: feature.recipe for name, feature in features.items()}
        self.size, self.has_times = len(chunk), any(row.time is not None for row in chunk.rows)

    def items(self) -> Iterator[Item]:
        return (with_no_image(place, row) for place, row in enumerate(self._chunk.rows))

    def stored_chunks(self, model: Model, features: Mapping[str, Feature]) -> Iterator[Chunk]:
        model.check_made(self.recorded_model)
        if missing := [name for name, f in features.items() if self._recipes.get(name, "") != f.recipe]:
            raise SealegsError(f"these images were encoded without the {missing[0]} that this method needs")
        tensors = self._chunk.batch.tensors
        yield Chunk(self._chunk.rows, Batch({name: tensors[name] for name in features if tensors}))


def with_no_image(place: int, row: Row) -> Item:
    frame = None if row.time is None or row.end is None else Frame(row.time, row.end)
    failed = Item.failed(row.path or str(place), "only its embedding is stored")
    return replace(failed, has_path=row.path is not None, frame=frame)


def _as_matrix(array: ArrayLike | torch.Tensor) -> NDArray[Any]:
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu().float()
    try:
        matrix = np.asarray(array)
    except ValueError as error:
        raise SealegsError(f"Embeddings needs an N x d array of numbers: {brief(error)}") from error
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiu":
        raise SealegsError(
            f"Embeddings needs an N x d array of numbers, not {matrix.dtype} of shape {matrix.shape}"
        )
    return matrix


def _stored_widths(features: Mapping[str, Feature], stored: Collection[str]) -> dict[str, int]:
    """Give each feature's width, and refuse a feature that is not among those stored."""
    widths = {name: feature.width for name, feature in features.items() if feature.width}
    if pixels := sorted(features.keys() - widths.keys()):
        raise SealegsError(
            f"this method needs the images themselves (for {', '.join(pixels)}), not embeddings"
        )
    if missing := min(widths.keys() - set(stored), default=None):
        flag = f"--second-encoder {missing}" if missing in SECOND_ENCODERS else "and the same --model"
        raise SealegsError(
            f"these embeddings have no {missing} features; give the images, or store every kind with "
            f"sealegs embed {flag}, or pass Embeddings(array, {missing}=...)"
        )
    return widths


def _check_width(name: str, found: int, width: int, model: Model) -> None:
    if found == width:
        return
    if name != EMBEDDING:
        makers = dict(zip(model.embedding_features, (part.name for part in model.parts), strict=True))
        raise SealegsError(
            f"the {name} features come from another model: they have {found} dimensions, and "
            f"{makers.get(name, name)!r} makes {width}"
        )
    likely = "".join(
        f', such as model="{short_name}" or --model {short_name}'
        for short_name, backbone in BACKBONES.items()
        if backbone.dimensions == found
    )
    raise SealegsError(
        f"the embeddings come from another model: they have {found} dimensions, and "
        f"{model.parts[0].name!r} makes {width}; name the model that made them{likely}"
    )


def _chunk(given: Sequence[Row], vectors: Mapping[str, NDArray[Any]]) -> Chunk:
    """Scale vectors to unit length. One with no direction fails, with its stored cause if it has one."""
    with np.errstate(over="ignore"):
        lengths = np.stack([np.linalg.norm(rows.astype(np.float64), axis=1) for rows in vectors.values()])
    usable = (np.isfinite(lengths) & (lengths > 0)).all(axis=0)
    # Unit vectors keep every bit, so that stored embeddings give just what their images give.
    lengths[abs(lengths - 1) < 1e-6] = 1
    units = {
        name: torch.from_numpy((rows[usable] / own[usable, None]).astype(np.float32))
        for (name, rows), own in zip(vectors.items(), lengths, strict=True)
    }
    rows = [
        row._replace(error=None if ok else row.error or _NO_DIRECTION)
        for row, ok in zip(given, usable.tolist(), strict=True)
    ]
    return Chunk(rows, Batch(units))


def _holds_vectors(field: Any) -> bool:
    value_type = getattr(field.type, "value_type", pa.null())
    return bool(pa.types.is_floating(value_type) or pa.types.is_integer(value_type))


def _vectors(column: Any, name: str, width: int, model: Model) -> NDArray[np.float64]:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    for found in np.unique(lengths[lengths > 0]):
        _check_width(name, found, width, model)
    vectors = np.zeros((len(column), width))
    vectors[lengths > 0] = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
    return vectors


def _texts(column: Any) -> list[str | None]:
    return list(column.cast(pa.string()).to_pylist())
