"""Answers through the library: what they change, what they leave, and the maths behind them."""

import numpy as np
import pytest
import torch
from helpers import CLASSES, embeddings, noise_image, vectors
from keel_formula import unit
from taught_formula import TaughtByTheFormula
from test_keel import around_classes

from sealegs import Classifier, ClassSpec, Embeddings, Folder, SealegsError, score
from sealegs.methods.keel.taught.questions import most_telling
from sealegs.methods.keel.taught.ridge import Ridge

pytestmark = pytest.mark.filterwarnings("ignore::sealegs.WeakMatchWarning")


def groups(count=4, each=60, seed=0):
    """Clear groups that have nothing to do with the class names. Consecutive rows are of different groups."""
    labels = np.tile(range(count), each)
    return unit(vectors(count, 99)[labels] + 0.5 * vectors(len(labels), seed)), labels


def names(labels):
    return [CLASSES[k] for k in labels]


@pytest.mark.parametrize("call", ["fit_predict", "step", "frozen", "predict"])
def test_classes_known_only_by_examples_are_found(model, call):
    (x, labels), keel = groups(), Classifier(CLASSES, model=model)
    before = keel.clone().fit_predict(Embeddings(x))
    if call == "frozen":
        keel.fit(Embeddings(x))
    keel.teach(Embeddings(x[:16]), names(labels[:16]))
    result = getattr(keel, call.replace("frozen", "predict"))(Embeddings(x))
    assert result.statuses[:17] == ["taught"] * 16 + ["labelled"]
    assert np.mean(result.indices[16:] == labels[16:]) > 0.8 > 0.6 > np.mean(before.indices == labels)


def test_a_taught_image_keeps_even_a_wrong_answer_under_any_name_until_a_later_one(model, photos):
    keel, files = Classifier(CLASSES, model=model), sorted(photos.rglob("*.png"))
    keel.teach(files[:3], ["River", None, "highway"]).teach([files[2].read_bytes()], ["forest"])
    result = keel.fit_predict(files).withhold_below(1)
    assert (result.labels[:3], result.statuses[:4]) == (
        ["river", None, "forest"],
        ["taught"] * 3 + ["unsure"],
    )
    assert keel.answer_count == 3
    assert score(result, files, ["river"] * 12).images == 9
    with pytest.raises(SealegsError, match="has taught"):
        score(result, files, {0: "river"})


def test_answers_outlast_the_memory_a_save_and_a_copy_but_not_a_clone(model, tmp_path):
    (x, labels), keel = groups(), Classifier(CLASSES, model=model, memory=40, batch_size=20)
    keel.teach(Embeddings(x[:8]), names(labels[:8])).step(Embeddings(groups(seed=1)[0]))
    keel.save(tmp_path / "state")
    expected = keel.predict(Embeddings(x))
    assert np.mean(expected.indices == labels) > 0.8
    for other in (Classifier.load(tmp_path / "state", model), keel.copy()):
        assert np.array_equal(other.predict(Embeddings(x)).probabilities, expected.probabilities)
    assert keel.clone().answer_count == 0


def test_the_order_of_teaching_and_learning_does_not_matter(model):
    (x, labels), keel = groups(), Classifier(CLASSES, model=model)
    answers = Embeddings(x[:6]), names(labels[:6])
    first, last = keel.clone().teach(*answers).fit(Embeddings(x)), keel.fit(Embeddings(x)).teach(*answers)
    assert np.array_equal(*(each.predict(Embeddings(x)).probabilities for each in (first, last)))


def test_answers_that_agree_with_it_do_no_harm(model):
    keel = Classifier(CLASSES, model=model)
    x, labels = around_classes(keel, [60] * 4, 1.5)
    before = keel.fit_predict(Embeddings(x)).indices == labels
    rows = np.flatnonzero(before)[::70]
    after = keel.teach(Embeddings(x[rows]), names(labels[rows])).predict(Embeddings(x)).indices == labels
    assert after.sum() >= before.sum() - 1


@pytest.mark.parametrize("classes", [2, 4])
def test_answering_only_the_wrong_labels_does_no_harm(model, classes):
    keel = Classifier(CLASSES[:classes], model=model)
    x, labels = around_classes(keel, [100] * classes, 0.45)
    before = keel.fit_predict(Embeddings(x)).indices == labels
    rows = np.flatnonzero(~before)[::2]
    after = keel.teach(Embeddings(x[rows]), names(labels[rows])).predict(Embeddings(x)).indices == labels
    assert len(rows) >= 4
    assert np.delete(after, rows).mean() >= np.delete(before, rows).mean() - 0.04


@pytest.mark.parametrize("set_aside", [True, False])
def test_none_of_these_spreads_to_images_like_it(model, set_aside):
    (x, labels), keel = groups(5), Classifier(CLASSES, model=model, set_aside=set_aside)
    keel.teach(Embeddings(x[:20]), [[*CLASSES, None][k] for k in labels[:20]])
    is_none = np.array(keel.fit_predict(Embeddings(x)).statuses[20:]) == "none"
    assert np.mean(is_none[labels[20:] == 4]) >= 0.9 if set_aside else not is_none.any()
    assert np.mean(is_none[labels[20:] < 4]) < 0.05


@pytest.mark.parametrize("fitted", [True, False])
def test_suggestions_cover_the_groups_and_pass_over_taught_failed_and_copied_images(model, fitted):
    (x, labels), keel = groups(), Classifier(CLASSES, model=model)
    if fitted:
        keel.fit(Embeddings(x))
    assert {*labels[keel.suggest(Embeddings(x), 4)]} == {0, 1, 2, 3}
    few = np.concatenate([x[:5], np.zeros_like(x[:1]), x[4:5]])
    found = keel.teach(Embeddings(x[:2]), CLASSES[:2]).suggest(Embeddings(few), 10)
    assert sorted(found) in ([2, 3, 4], [2, 3, 6])


def test_suggestions_from_an_iterator_or_a_sample_are_places_in_the_whole(model, photos, monkeypatch):
    monkeypatch.setattr("sealegs.run._CANDIDATES", 4)
    keel, files = Classifier(CLASSES, model=model), [photos / name for name in Folder(photos).files]
    keel.teach(files[:9], ["river"] * 9)
    for images in (Folder(photos), iter(files)):
        assert sorted(keel.suggest(images, 3)) == [9, 10, 11]


def test_other_classes_keep_the_memory_and_the_answers_that_apply(model):
    (x, labels), keel = groups(), Classifier(CLASSES[:3], model=model)
    rows = np.flatnonzero(labels < 3)[:9]
    keel.fit(Embeddings(x)).teach(Embeddings(x[rows]), names(labels[rows]))
    with pytest.warns(UserWarning, match="3 answers for 'forest' will not count"):
        changed = keel.with_classes(["part 7741", CLASSES[2], ClassSpec("river", ["stream"])])
    assert (changed.answer_count, int(changed.method.state()["count"]), keel.answer_count) == (6, 240, 9)
    assert changed.with_classes([name.upper() for name in CLASSES[1:]]).answer_count == 6
    assert changed.with_classes(CLASSES).answer_count == 9
    result = changed.teach(Embeddings(x[labels == 3][:3]), ["part 7741"] * 3).predict(
        Embeddings(x[labels > 0])
    )
    assert np.mean(result.indices == 3 - labels[labels > 0]) > 0.95


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda keel: keel.teach(embeddings(2), ["river", "forrest"]), r"labels\[1\].*nearest is 'forest'"),
        (lambda keel: keel.teach(embeddings(2), ["river"]), "1 label for 2 images"),
        (lambda keel: keel.teach(iter([noise_image(0)] * 2), ["river"]), "1 label for more images"),
        (lambda keel: keel.teach(embeddings(5), "river"), "must be a list"),
        (lambda keel: keel.teach(embeddings(1), [1]), "give a class's name"),
        (lambda keel: keel.teach(embeddings(1), ["river"] * 50_001), "over the limit of 50,000"),
        (lambda keel: keel.teach([noise_image(0), "gone.png"], ["river"] * 2), "gone.png"),
        (lambda keel: keel.suggest(embeddings(5), -1), "whole number"),
        (lambda keel: Classifier(CLASSES, "tda").teach(embeddings(1), ["river"]), "tda cannot be taught"),
        (lambda keel: Classifier(CLASSES, "tda").suggest(embeddings(1), 1), "tda cannot be taught"),
    ],
)
def test_bad_answers_are_refused_and_change_nothing(model, call, message):
    keel = Classifier(CLASSES, model=model).teach(embeddings(1, seed=7), ["river"])
    with pytest.raises(SealegsError, match=message):
        call(keel)
    assert keel.answer_count == 1


def test_the_fit_is_kernel_ridge_regression_in_one_part_or_several():
    x, new, targets = (torch.from_numpy(vectors(30, seed)) for seed in range(3))
    kernel, across = (2 * (x @ x.T - 1)).exp(), (2 * (new @ x.T - 1)).exp()
    expected = across.double() @ torch.linalg.solve(kernel.double() + 0.3 * torch.eye(30), targets.double())
    for size in (30, 7):
        ridge = Ridge(kernel, 0.3)
        for rows in torch.arange(30).split(size):
            ridge.add(kernel[rows], y=targets[rows])
        np.testing.assert_allclose(across @ ridge.coefficients(ridge.solve()["y"]).T, expected, atol=1e-3)


def test_the_taught_labels_and_confidences_follow_their_formula(model):
    keel = Classifier(CLASSES, model=model)
    x, labels = around_classes(keel, [60] * 4, 0.5)
    rows = np.arange(0, 240, 20)
    result = keel.fit(Embeddings(x)).teach(Embeddings(x[rows]), names(labels[rows])).predict(Embeddings(x))
    scores, confidences = TaughtByTheFormula(keel, x, rows, labels[rows]).verdict()
    assert np.array_equal(np.delete(result.indices, rows), np.delete(scores.argmax(axis=1), rows))
    np.testing.assert_allclose(np.delete(result.confidences, rows), np.delete(confidences, rows), atol=5e-3)


def test_each_suggestion_lowers_the_doubt_weighted_variance_most():
    looks, doubts = groups(each=10)[0].astype(float), np.linspace(0, 1, 40)
    kernel, known = np.exp(2.5 * (looks @ looks.T - 1)), [38, 39]

    def variance_left(rows):
        explained = kernel[rows] * np.linalg.solve(
            kernel[np.ix_(rows, rows)] + 0.2 * np.eye(len(rows)), kernel[rows]
        )
        return (doubts + 0.2) @ (1 - explained.sum(axis=0))

    for _ in range(5):
        known.append(min({*range(30)} - {*known}, key=lambda row: variance_left([*known, row])))
    looks, doubts = torch.from_numpy(looks).float(), torch.from_numpy(doubts).float()
    assert most_telling(looks, doubts, looks[38:], 30, 5) == known[2:]
