"""Several models as one."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers import CLASSES, NAMES, noise_image, vectors, write_tiny_siglip

from sealegs import Classifier, EmbeddingFile, Embeddings, Folder, SealegsError, load_model, write_embeddings
from sealegs.model.backbones import names_in
from sealegs.model.image import ImageEncoder

IMAGES = [noise_image(seed) for seed in range(9)]


@pytest.fixture(scope="module")
def joined(siglip_folder, model_folder):
    return load_model(f"2*{siglip_folder}+{model_folder}", device="cpu", cache=False)


@pytest.mark.parametrize(("prefix", "votes"), [("", 1), ("3*", 3)])
def test_the_logits_are_the_mean_of_the_parts(model, tmp_path, prefix, votes):
    sharper = write_tiny_siglip(tmp_path / "sharper", logit_scale=70)

    def log_probabilities(name):
        classifier = Classifier(CLASSES, "zero-shot", name, device="cpu", templates=3)
        return torch.tensor(classifier.predict(IMAGES).probabilities).log()

    mean = (votes * log_probabilities(sharper) + log_probabilities(model.name)) / (votes + 1)
    found = log_probabilities(f"{prefix}{sharper} + {model.name}")
    torch.testing.assert_close(found, mean.log_softmax(dim=1), atol=1e-4, rtol=0)


def test_adding_a_model_to_a_folder_encodes_only_that_one(sealegs, model, siglip_folder, monkeypatch):
    encoded, standardise = [], ImageEncoder.standardise
    sealegs("classify", "photos", "--classes", NAMES)
    monkeypatch.setattr(
        ImageEncoder, "standardise", lambda self, x: encoded.append(self.maker.name) or standardise(self, x)
    )
    for name in (f"{siglip_folder}+{model.name}", siglip_folder):
        sealegs("classify", "photos", "--classes", NAMES, "--model", name, "--device", "cpu")
    assert encoded == [str(siglip_folder)] * 12


@pytest.mark.parametrize("method", ["keel", "zero-shot", "tda", "oga", "stata"])
def test_a_file_and_a_state_of_a_join_give_what_its_images_give(joined, photos, tmp_path, method):
    write_embeddings(Folder(photos), file := tmp_path / "e.parquet", joined)
    assert pq.read_schema(file).names == ["path", "embedding", "embedding_2", "error"]
    from_images, from_file = Classifier(CLASSES, method, joined), Classifier(CLASSES, method, device="cpu")
    expected = from_images.step(Folder(photos)).probabilities
    np.testing.assert_allclose(from_file.step(EmbeddingFile(file)).probabilities, expected, atol=1e-5)

    from_images.save(tmp_path / "state")
    np.testing.assert_array_equal(
        Classifier.load(tmp_path / "state", device="cpu").step(IMAGES, flush=True).probabilities,
        from_images.step(IMAGES, flush=True).probabilities,
    )


def test_a_file_of_a_join_serves_no_other_order_and_no_part(joined, photos, tmp_path):
    write_embeddings(Folder(photos), file := tmp_path / "e.parquet", joined)
    names = names_in(joined.name)
    for other in ("+".join(reversed(names)), names[0]):
        with pytest.raises(SealegsError, match="choose the model that made it"):
            Classifier(CLASSES, model=other, device="cpu").predict(EmbeddingFile(file))


def test_arrays_come_one_for_each_part(joined):
    classifier = Classifier(CLASSES, model=joined)
    assert len(classifier.predict(Embeddings(vectors(3), embedding_2=vectors(3, 1)))) == 3
    with pytest.raises(SealegsError, match="no embedding_2 features"):
        classifier.predict(Embeddings(vectors(3)))


@pytest.mark.parametrize(("method", "options"), [("scp", {}), ("zero", {}), ("tent", {"tune": "norm"})])
def test_a_method_that_needs_one_model_says_so(joined, method, options):
    with pytest.raises(SealegsError, match="takes a single model, not the join"):
        Classifier(CLASSES, method, joined, **options)


def test_a_plus_in_a_folders_path_splits_nothing(model, tmp_path, monkeypatch):
    monkeypatch.chdir(write_tiny_siglip(tmp_path / "c++"))
    assert len(load_model(str(tmp_path / "c++"), device="cpu").parts) == 1
    Classifier(CLASSES, model=f".+{model.name}", device="cpu").save("../state")
    assert len(Classifier.load("../state", device="cpu").model.parts) == 2


def test_a_models_folder_named_best_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_tiny_siglip(tmp_path / "best")
    assert {load_model(name, device="cpu").name for name in ("./best", Path("best"))} == {str(folder)}
    with pytest.raises(SealegsError, match=r"give \./best for that"):
        load_model("best")
