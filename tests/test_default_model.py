"""Which model runs when none is named, and every method on SigLIP2's kind of model."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import CLASSES, NAMES, noise_image, vectors
from PIL import Image, ImageDraw

from sealegs import Classifier, EmbeddingFile, Embeddings, Folder, SealegsError, load_model, write_embeddings
from sealegs.cli import run
from sealegs.demo import load_sample
from sealegs.methods import find_method, method_names
from sealegs.model.backbones import BACKBONES, UNNAMED_MODEL, RecordedModel
from sealegs.model.networks import open_network
from sealegs.state import read_state

IMAGES = [noise_image(seed) for seed in range(6)]


@pytest.fixture
def only_folders_load(monkeypatch):
    def load(name, device):
        if name in BACKBONES:
            raise SealegsError(f"{name} was asked for")
        return open_network(name, device)

    monkeypatch.setattr("sealegs.model.networks.open_network", load)


@pytest.mark.usefixtures("only_folders_load")
@pytest.mark.parametrize("method", method_names())
def test_the_papers_methods_keep_the_papers_model(method):
    expected = "SigLIP2" if method in ("keel", "zero-shot") else "ViT-B/16"
    with pytest.raises(SealegsError, match=f"^{expected} was asked for"):
        Classifier(CLASSES, method).predict(IMAGES)


@pytest.mark.usefixtures("only_folders_load")
def test_an_embedding_file_brings_its_own_model(model, photos, tmp_path, capsys):
    write_embeddings(Folder(photos), file := tmp_path / "e.parquet", model)
    classifier = Classifier(CLASSES, device="cpu")
    assert "model=None" in repr(classifier)
    classifier.reset()
    expected = Classifier(CLASSES, model=model).fit_predict(Folder(photos)).labels
    assert classifier.fit_predict(EmbeddingFile(file)).labels == expected
    assert run(["classify", str(file), str(file), "--classes", NAMES]) == 0
    assert run(["embed", str(file), "-o", str(tmp_path / "again.parquet")]) == 0
    assert capsys.readouterr().err.count(model.name) == 2


@pytest.mark.parametrize("method", ["keel", "zero-shot"])
def test_the_templates_suit_the_model_and_are_saved_as_a_number(method, model, siglip, tmp_path):
    assert Classifier(["a", "b"], method, siglip).options.templates == 2
    assert Classifier(CLASSES, method, model, templates=2).clone().options.templates == 2
    Classifier(CLASSES, method, model).save(tmp_path / "state")
    assert read_state(tmp_path / "state")[0].options["templates"] == 10


@pytest.mark.parametrize("name", [UNNAMED_MODEL, "/a/folder/that/is/gone"])
def test_known_weights_are_found_by_their_fingerprint(name):
    assert RecordedModel("f", name, BACKBONES["ViT-B/16"].fingerprint).name_to_load() == "ViT-B/16"
    with pytest.raises(SealegsError, match="give that model"):
        RecordedModel("f", name, "0" * 16).name_to_load()


def test_a_recorded_model_that_is_unknown_names_the_file():
    with pytest.raises(SealegsError, match=r"e\.parquet was made by the model 'theirs': unknown model"):
        Classifier(CLASSES).prepare(RecordedModel("e.parquet", "theirs", None))


def test_an_embedding_file_cannot_choose_a_repository_to_download(tmp_path, monkeypatch):
    monkeypatch.setattr("sealegs.model.networks.open_network", None)
    columns = {"path": ["a"], "embedding": [[1.0, 0.0]]}
    pq.write_table(pa.table(columns, metadata={"model": "hf-hub:some/one"}), file := tmp_path / "e.parquet")
    with pytest.raises(SealegsError, match="the model 'hf-hub:some/one'; give that model"):
        Classifier(CLASSES).predict(EmbeddingFile(file))


def test_a_wrong_keyword_is_refused_before_any_model_is_loaded():
    with pytest.raises(SealegsError, match="cannot use device"):
        Classifier(CLASSES, device="abacus")


def test_an_array_of_another_width_says_which_model_to_name(model):
    with pytest.raises(SealegsError, match=r'512 dimensions.*model="ViT-B/16" or --model ViT-B/16$'):
        Classifier(CLASSES, model=model).predict(Embeddings(np.ones((2, 512))))
    assert len(Classifier(CLASSES, model=model).predict(Embeddings(vectors(2)))) == 2


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((method, {}) for method in method_names()),
        ("scp", {"prompt_length": 6}),
        ("tent", {"tune": "norm"}),
        ("sar", {"tune": "norm"}),
    ],
)
def test_every_method_runs_on_a_tower_like_siglips(siglip_folder, method, options):
    small = {"batch_size": 3, "views": 4, "copies": 2}
    fields = find_method(method).options_type.model_fields
    options = options | {name: value for name, value in small.items() if name in fields}
    result = Classifier(CLASSES, method, siglip_folder, device="cpu", **options).fit_predict(IMAGES)
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1, atol=1e-5)


def test_scp_starts_as_one_prompt_and_moves_on_such_a_tower(siglip_folder):
    model = load_model(siglip_folder, device="cpu")
    scp = Classifier(CLASSES, "scp", model, alpha=5)
    plain = Classifier(CLASSES, "zero-shot", model, templates=1).predict(IMAGES).probabilities
    np.testing.assert_allclose(scp.predict(IMAGES).probabilities, plain, atol=1e-5)
    assert np.abs(scp.fit_predict(IMAGES).probabilities - plain).max() > 1e-4


def test_the_real_tokenizer_gives_the_tokens_that_transformers_does(siglip):
    tokenizer = siglip.parts[0].weights.loaded().tokenizer
    expected = [235250, 2686, 576, 476, 143689, 43916, 1]
    assert tokenizer(["A photo of a 森林_Дом."]).tolist() == [expected + [0] * (64 - len(expected))]
    with pytest.raises(SealegsError, match="reads at most 64"):
        Classifier(["a " * 70, "b"], model=siglip)


def test_the_real_prompt_starts_as_its_words(siglip):
    texts = ["a photo of a cat.", "a photo of a 森林."]
    context = siglip.text.token_vectors(siglip.text.word_tokens("a photo of a"))
    assert len(context) == 4
    torch.testing.assert_close(
        siglip.text.with_context(texts, 0)(context), siglip.text.sum_of_embeddings([texts], None)
    )


def test_a_step_of_scp_moves_the_real_prompt_about_as_far_as_it_moves_clips(siglip, vit):
    images, moves = load_sample().images[:4], []
    for model in (siglip, vit):
        scp = Classifier(["shoe", "shirt"], "scp", model, templates=1)
        start = scp.method.prompt.context
        moves.append((scp.fit(images).method.prompt.context - start).norm() / start.norm())
    assert 1 / 30 < moves[0] / moves[1] < 30


def scene(width, house_at=None, tree_at=None):
    image = Image.new("RGB", (width, 240), "skyblue")
    draw = ImageDraw.Draw(image)
    if (x := house_at) is not None:
        draw.rectangle((x + 40, 110, x + 200, 230), "wheat", "black")
        draw.polygon([(x + 20, 110), (x + 120, 20), (x + 220, 110)], "firebrick", "black")
        draw.rectangle((x + 105, 165, x + 140, 230), "saddlebrown")
        for left in (55, 155):
            draw.rectangle((x + left, 130, x + left + 30, 160), "white", "black")
    if (x := tree_at) is not None:
        draw.rectangle((x + 105, 140, x + 135, 235), "saddlebrown")
        for left, top in ((30, 60), (110, 60), (70, 15)):
            draw.ellipse((x + left, top, x + left + 100, top + 100), "forestgreen")
    return image


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [["house", "tree"], ["房子", "树"], ["дом", "дерево"]])
def test_the_default_model_reads_other_languages(siglip, classes):
    images = [scene(240, house_at=0), scene(240, tree_at=0)]
    assert Classifier(classes, model=siglip).predict(images).labels == classes


def test_the_default_model_sees_the_ends_of_a_panorama(siglip):
    images = [scene(960, house_at=0), scene(960, house_at=360), scene(960)]
    result = Classifier(["house", "empty sky"], model=siglip).predict(images)
    assert result.labels == ["house", "house", "empty sky"]
