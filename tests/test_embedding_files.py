import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CLASSES, DIMENSIONS, embeddings, vectors

from sealegs import Classifier, EmbeddingFile, SealegsError

PATHS = ["a.png", "b.png", "c.png"]


@pytest.fixture
def label_file(model, tmp_path):
    def label(columns, **metadata):
        pq.write_table(pa.table(columns, metadata=metadata), tmp_path / "e.parquet", row_group_size=2)
        return Classifier(CLASSES, "zero-shot", model).predict(EmbeddingFile(tmp_path / "e.parquet"))

    return label


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32(), DIMENSIONS), pa.list_(pa.float64()), pa.large_list(pa.float16())], ids=str
)
def test_files_from_other_programs_are_read(label_file, model, kind):
    column = pa.array(vectors(3).tolist()).cast(kind)
    result = label_file(
        {"label": [0, 1, 2], "embedding": column, "path": pa.array(PATHS).dictionary_encode()}
    )
    expected = Classifier(CLASSES, "zero-shot", model).predict(embeddings(3))
    assert result.paths == PATHS
    np.testing.assert_allclose(result.probabilities, expected.probabilities, atol=5e-3)


def test_a_missing_or_partial_embedding_costs_its_row(label_file):
    column = [None, vectors(1)[0].tolist(), [None] + [1.0] * (DIMENSIONS - 1)]
    result = label_file({"path": PATHS, "embedding": column, "error": ["truncated", None, None]})
    assert result.errors == ["truncated", None, "the embedding is missing, zero or not finite"]


GOOD = {"path": PATHS, "embedding": vectors(3).tolist()}


@pytest.mark.parametrize(
    ("columns", "metadata", "message"),
    [
        (GOOD, {"model": "RN50"}, "made by the model 'RN50'"),
        (GOOD, {"sealegs_embeddings_version": "2"}, "upgrade sealegs"),
        ({"path": PATHS, "embedding": [[1.0] * 5] * 3}, {}, "another model: they have 5 dimensions"),
        ({"path": PATHS}, {}, "has no embedding column"),
        ({"path": PATHS, "embedding": PATHS}, {}, "lists of numbers"),
        ({"path": [], "embedding": pa.array([], pa.list_(pa.float32()))}, {}, "has no rows"),
    ],
)
def test_unusable_files_are_refused(label_file, columns, metadata, message):
    with pytest.raises(SealegsError, match=message):
        label_file(columns, **metadata)


def test_the_fingerprint_decides_where_there_is_one(label_file, model):
    assert len(label_file(GOOD, model="elsewhere", model_fingerprint=model.fingerprint)) == 3
    with pytest.raises(SealegsError, match="weights differ"):
        label_file(GOOD, model=model.name, model_fingerprint="0")
