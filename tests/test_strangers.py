"""Images of none of the classes, and the warning of a weak match, through each interface."""

import warnings

import numpy as np
import pytest
import torch
from helpers import CLASSES, NAMES, vectors
from keel_formula import unit
from labelled import only_classes, read_stream
from PIL import Image

from sealegs import Classifier, Embeddings, Tally, WeakMatchWarning, score
from sealegs.methods.keel import Keel
from sealegs.model.backbones import BACKBONES
from sealegs.model.vocabulary import vocabulary_of

SCENES = ["forest", "river", "highway"]


@pytest.fixture(scope="module")
def mixed(vit):
    """Give 120 embeddings that lie near the classes' texts, and 40 that lie near nouns."""
    random, texts = np.random.default_rng(0), Classifier(SCENES, model=vit).method.class_embeddings.numpy()
    nouns = vocabulary_of("ViT-B/16", torch.device("cpu")).nouns.numpy()
    unlike = nouns[np.argsort((nouns @ texts.T).max(axis=1))[:1500]]
    centres = np.concatenate([np.repeat(texts, 40, axis=0), random.permutation(unlike)[:40]])
    return unit(centres + unit(random.normal(size=centres.shape))).astype(np.float32)


@pytest.mark.parametrize("name", BACKBONES)
def test_each_named_model_has_a_vocabulary(name):
    for part in vocabulary_of(name, torch.device("cpu")):
        assert len(part) > 100
        assert part.shape[1] == BACKBONES[name].dimensions


@pytest.mark.parametrize("call", ["fit_predict", "step"])
def test_strangers_get_no_label_and_teach_nothing(vit, mixed, call):
    keel, alone = Classifier(SCENES, model=vit, batch_size=160), Classifier(SCENES, model=vit, batch_size=120)
    result, without = getattr(keel, call)(Embeddings(mixed)), getattr(alone, call)(Embeddings(mixed[:120]))
    assert result.statuses == ["labelled"] * 120 + ["none"] * 40
    assert result.labels[120:] == [None] * 40
    assert int(keel.method.state()["count"]) == 120
    np.testing.assert_allclose(result.probabilities[:120], without.probabilities, atol=1e-4)
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1, atol=1e-5)


def test_a_closed_set_has_no_strangers(vit, mixed):
    result = Classifier(SCENES, model=vit, set_aside=False).fit_predict(Embeddings(mixed))
    assert set(result.statuses) == {"labelled"}


def test_strangers_are_known_after_a_save_and_frame_by_frame(vit, mixed, tmp_path):
    keel, probes = Classifier(SCENES, model=vit), mixed[[0, 159, 50]]
    expected = ["labelled", "none", "labelled"]
    assert [keel.step(Embeddings(row[None])).statuses[0] for row in probes] == expected
    keel.fit(Embeddings(mixed[::2])).save(tmp_path / "state")
    assert Classifier.load(tmp_path / "state", vit).predict(Embeddings(probes)).statuses == expected


def test_strangers_are_counted_across_pieces_and_scored_as_none(vit, mixed):
    keel = Classifier(SCENES, model=vit).fit(images := Embeddings(mixed))
    tally = Tally(keel.iter_predict(images))
    assert keel.predict(images).strangers == set(range(120, 160))
    assert "40  (none of these)" in str(tally)
    assert "Set aside 40 images" in str(tally)
    scored = score(tally, images, [*np.repeat(SCENES, 40).tolist(), *[None] * 40])
    assert (scored.adapted.value, scored.gain.value) == (100, 25)
    assert "show a class, adaptation made no clear difference (+0.0)" in scored.conclusion()


def test_a_folder_of_strangers_gets_a_warning(vit, mixed):
    keel = Classifier(SCENES, model=vit)
    with pytest.warns(WeakMatchWarning, match="most images match none"):
        keel.fit_predict(Embeddings(mixed[115:]))
    assert keel.predict(Embeddings(mixed[:120])).warning is None


def test_a_blank_frame_is_a_stranger_unless_a_class_describes_it(vit):
    dark = np.random.default_rng(0).integers(0, 9, (240, 320, 3), np.uint8)
    keel = Classifier(SCENES, model=vit)
    frames = keel.encode([dark, Image.new("RGB", (90, 60), "white")])
    assert keel.fit_predict(frames).statuses == ["none", "none"]
    described = Classifier([*SCENES, "black screen", "blank page"], model=vit).fit_predict(frames)
    assert described.labels == ["black screen", "blank page"]


def test_open_sea_is_neither_blank_nor_split_between_two_names(data, vit):
    stream = read_stream(data, "eurosat")
    pair = only_classes(stream, [stream.classes.index(name) for name in ("Highway or Road", "Sea or Lake")])
    result = Classifier(pair.classes, model=vit).fit_predict(Embeddings(pair.embeddings[pair.labels == 1]))
    assert np.mean(result.indices == 1) >= np.mean(result.zero_shot_indices == 1) - 0.03


@pytest.mark.parametrize(("name", "warns"), [("cifar100-noise", True), ("pacs-sketch", False)])
def test_only_a_hard_set_gets_the_warning_and_sure_labels_are_right(data, vit, name, warns):
    stream = read_stream(data, name)
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        result = Classifier(stream.classes, model=vit).fit_predict(Embeddings(stream.embeddings))
    assert [str(each.message) for each in given] == ([result.warning] if warns else [])
    hits = result.likeliest == stream.labels
    assert hits[result.confidences >= 0.8].mean() >= 0.75
    assert result.confidences.mean() == pytest.approx(hits.mean(), abs=0.05)


@pytest.mark.parametrize(
    ("lead", "words"), [(0, "^the model probably cannot"), (0.004, "^either nearly all")]
)
def test_the_warning_says_both_where_one_class_takes_all(model, lead, words):
    keel = Classifier(CLASSES, model=model)
    texts = keel.method.class_embeddings.numpy()
    blind = vectors(200) @ (np.eye(texts.shape[1]) - np.linalg.pinv(texts) @ texts)
    x = unit(blind) + 0.002 * vectors(200, seed=1) + lead * np.linalg.pinv(texts)[:, 0]
    with pytest.warns(WeakMatchWarning, match=words):
        assert keel.fit_predict(Embeddings(x)).confidences.max() < 0.8


def test_the_summary_and_the_report_give_the_warning_once(sealegs, model, tmp_path, monkeypatch):
    monkeypatch.setattr(Keel, "warning", lambda _: "<look> out")
    said = sealegs("classify", "photos", "--classes", NAMES, "-o", "out.csv", "--report", "out.html").err
    assert said.count("<look> out") == 1
    assert said.endswith("warning: <look> out\n")
    assert (tmp_path / "out.html").read_text().count("&lt;look&gt; out") == 1
