"""A second encoder's features, from images to files and back. A small stand-in plays DINOv2."""

from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest
import timm
import torch
from helpers import CLASSES, noise_image, tiny_dinov2, vectors

from sealegs import (
    Cache,
    Classifier,
    EmbeddingFile,
    Embeddings,
    Folder,
    SealegsError,
    check_method,
    load_model,
)
from sealegs.cli import run
from sealegs.inputs.encoder import encode
from sealegs.inputs.source import Images, digest


@pytest.fixture
def model(model_folder):
    """A model keeps its second encoder, so each test needs its own."""
    return load_model(model_folder, device="cpu", cache=False)


@pytest.fixture
def stand_in(monkeypatch):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = tiny_dinov2(
            img_size=224, patch_size=56, embed_dim=384, depth=1, num_classes=0, mlp_ratio=0.5
        )
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: network)
    monkeypatch.setattr("sealegs.model.second_encoder.download_with_progress", lambda *_: None)


@pytest.fixture
def no_download(monkeypatch):
    def fail(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(timm, "create_model", fail)


def with_both(model):
    return Classifier(CLASSES, "keel", model, second_encoder="dinov2", batch_size=5)


@pytest.mark.usefixtures("stand_in")
def test_keel_keeps_the_contract_with_it():
    check_method("keel", second_encoder="dinov2")


@pytest.mark.usefixtures("stand_in")
def test_a_file_with_both_kinds_gives_what_its_images_give(model, photos, tmp_path):
    (photos / "empty.png").touch()
    file = tmp_path / "both.parquet"
    command = ["embed", photos, "-o", file, "--second-encoder", "dinov2", "--model", model.name]
    assert run([*map(str, command), "--device", "cpu"]) == 0
    assert pq.read_schema(file).names == ["path", "embedding", "dinov2", "error"]

    from_images = with_both(model).fit_predict(Folder(photos))
    from_file = with_both(model).fit_predict(EmbeddingFile(file))
    np.testing.assert_allclose(from_file.probabilities, from_images.probabilities, atol=1e-5)
    assert from_file.errors == from_images.errors
    clip_alone = Classifier(CLASSES, "keel", model).fit_predict(EmbeddingFile(file))
    assert np.abs(clip_alone.probabilities - from_file.probabilities).max() > 1e-3


@pytest.mark.usefixtures("stand_in")
def test_the_option_and_the_join_are_one_thing(model, photos, tmp_path):
    joined = Classifier(CLASSES, model=f"{model.name}+dinov2", device="cpu", batch_size=5)
    expected = with_both(model).fit_predict(Folder(photos)).probabilities
    np.testing.assert_array_equal(joined.fit_predict(Folder(photos)).probabilities, expected)
    assert [*Classifier(CLASSES, "zero-shot", joined.model).features] == ["embedding"]

    joined.save(tmp_path / "state")
    np.testing.assert_array_equal(
        Classifier.load(tmp_path / "state", device="cpu").predict(Folder(photos)).probabilities, expected
    )
    with pytest.raises(SealegsError, match="choose the model that made it"):
        Classifier.load(tmp_path / "state", model)


@pytest.mark.usefixtures("stand_in")
def test_its_cached_features_serve_every_model(sealegs, model, other_model_folder):
    for name in (model.name, other_model_folder):
        sealegs("embed", "photos", "-o", "e.parquet", "--model", f"{name}+dinov2", "--device", "cpu")
    assert [images for name, _, _, images in Cache().contents() if name == "dinov2"] == [12]


@pytest.mark.usefixtures("no_download")
def test_a_version_1_cache_gives_its_features_which_it_kept_under_the_model(model, photos):
    cached = model.with_cache(Cache())
    feature, maker = cached.features_with("dinov2")["dinov2"], cached.maker
    settings = repr((maker.weights, "fp32", feature.recipe, maker.preprocessing, 336, 1))
    unit = np.eye(384, dtype="<f4")[5]
    with closing(Cache().connect()) as database, database:
        database.execute("INSERT INTO kinds VALUES (1, ?, '', '', '')", (settings,))
        row = (digest((photos / "00.png").read_bytes()), unit.tobytes())
        database.execute("INSERT INTO features VALUES (1, ?, '<f4 384', ?)", row)
    [chunk] = encode(Images([photos / "00.png"]), cached, {"dinov2": feature})
    assert chunk.batch.tensors["dinov2"].tolist() == [unit.tolist()]


@pytest.mark.usefixtures("no_download")
def test_stored_features_need_no_weights_and_a_bad_one_costs_its_row(model):
    second = np.random.default_rng(0).normal(size=(9, 384))
    second[4] = np.nan
    result = with_both(model).fit_predict(Embeddings(vectors(9), dinov2=second))
    assert np.flatnonzero(result.indices < 0).tolist() == [4]


@pytest.mark.usefixtures("no_download")
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: Embeddings(vectors(3)), "sealegs embed --second-encoder dinov2"),
        (lambda: Embeddings(vectors(3), dinov2=np.ones((2, 384))), "3 embeddings, and 2 rows of dinov2"),
        (lambda: Embeddings(vectors(3), dinov2=np.ones((3, 768))), "768 dimensions, and 'dinov2' makes 384"),
        (lambda: [noise_image(0)], "cannot get the weights of timm/vit_small.*no network"),
    ],
)
def test_what_is_missing_is_named(model, source, message):
    with pytest.raises(SealegsError, match=message):
        with_both(model).predict(source())
