"""Files as users have stored them. They must open in every release, so never write `stored/` anew.

They were made with ViT-B/16 from the demo's first seven Fashion-MNIST images and an empty file.
"""

from pathlib import Path

import pytest

from sealegs import Classifier, EmbeddingFile

STORED = Path(__file__).parent / "stored"


def test_version_1_state_goes_on_with_version_1_embeddings(vit):
    classifier = Classifier.load(STORED / "scp-v1.safetensors", vit)
    result = classifier.step(EmbeddingFile(STORED / "embeddings-v1.parquet"))
    assert (classifier.seed, classifier.options.batch_size) == (5, 3)
    assert result.paths == [*(f"{number}.png" for number in range(7)), "empty.png"]
    assert result.labels == ["trouser", "top", "top", None, "top", "top", None, None]
    assert result.errors == [*[None] * 7, "the file is empty"]
    expected = [0.3982, 0.9841, 0.967, 0.374, 0.969, 0.4831, 0.9382, 0.0]
    assert result.confidences.tolist() == pytest.approx(expected, abs=2e-3)
