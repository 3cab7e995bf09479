"""keel against its formula, and its restraint, memory, queue and chain."""

import itertools

import numpy as np
import pytest
import torch
from helpers import CLASSES, DIMENSIONS, embeddings, vectors
from keel_formula import ByTheFormula, softmax, unit

from sealegs import Batch, Classifier, Embeddings
from sealegs.methods.keel.large_sets import SeenImages
from sealegs.methods.keel.memory import RecentImages
from sealegs.methods.keel.sequence import (
    along_sequence,
    calibrating_temperature,
    chances_to_stay,
    largest_loans,
    messages,
)
from sealegs.methods.keel.whitening import Whitening


def around_classes(keel, sizes, pull, seed=0):
    """Draw images around each class's text, and push all towards the first class, as a name's bias does."""
    texts, labels = keel.method.class_embeddings.numpy(), np.repeat(range(len(sizes)), sizes)
    axes = unit(texts - texts.mean(axis=0))
    return unit(vectors(len(labels), seed) + pull * (axes[labels] + 0.4 * axes[0])), labels


@pytest.mark.parametrize(
    ("sizes", "pull", "thin", "limited"),
    [([40] * 4, 0.7, False, False), ([150], 0.1, True, True), ([90, 60], 0.7, True, False)],
)
def test_it_follows_its_formula_for_remembered_and_new_images(model, sizes, pull, thin, limited):
    keel = Classifier(CLASSES, "keel", model)
    memory, new = (around_classes(keel, sizes, pull, seed)[0] for seed in range(2))
    formula = ByTheFormula(keel.fit(Embeddings(memory)), memory)
    assert (formula.thin, formula.step < 1) == (thin, limited)
    for rows, scores in (memory, formula.scores(memory)), (new, formula.unseen_scores(new)):
        result = keel.predict(Embeddings(rows))
        assert np.array_equal(result.likeliest, scores.argmax(axis=1))
        np.testing.assert_allclose(
            result.confidences, formula.confidences(rows, scores, seen=rows is memory), atol=2e-3
        )
        assert np.array_equal(result.probabilities.argsort(axis=1)[:, -2], scores.argsort(axis=1)[:, -2])
    assert (formula.scores(memory).argmax(axis=1) != formula.h.argmax(axis=1)).any()


@pytest.mark.parametrize("seed", range(5))
def test_with_one_class_among_the_images_few_labels_change(model, seed):
    keel = Classifier(CLASSES[: 2 + seed % 3], "keel", model)
    result = keel.fit_predict(Embeddings(around_classes(keel, [200], 0.2, seed)[0]))
    assert np.sum(result.likeliest != result.zero_shot_indices) <= 11


def test_a_frozen_state_leaves_a_class_that_it_never_saw_to_zero_shot(model):
    keel = Classifier(CLASSES, "keel", model)
    x, labels = around_classes(keel, [100] * 4, 1.2)
    result = keel.fit(Embeddings(x[labels < 3])).predict(Embeddings(x[labels == 3]))
    assert np.sum(result.likeliest == 3) >= np.sum(result.zero_shot_indices == 3) - 1 > 30


def test_a_large_set_is_labelled_by_the_full_rule_after_a_save_too(model, tmp_path):
    keel = Classifier(CLASSES, "keel", model, memory=200)
    x, _ = around_classes(keel, [300] * 4, 0.7)
    result = keel.fit_predict(Embeddings(x))
    keel.save(tmp_path / "state")
    loaded = Classifier.load(tmp_path / "state", model)
    assert np.array_equal(loaded.predict(Embeddings(x)).probabilities, result.probabilities)
    unseen = loaded.predict(Embeddings(unit(x + 0.02 * vectors(len(x), 5))))
    assert np.sum(unseen.likeliest != unseen.zero_shot_indices) < np.sum(
        result.likeliest != result.zero_shot_indices
    )


@pytest.mark.parametrize(("later", "still_seen"), [(10, True), (60, False)])
def test_a_set_counts_as_seen_until_another_fills_the_memory(model, later, still_seen):
    keel = Classifier(CLASSES, "keel", model, memory=50).fit(embeddings(100)).fit(embeddings(later, seed=1))
    seen = SeenImages(50, keel.method.state()["seen"]).holds(
        Batch({"embedding": torch.from_numpy(vectors(100))})
    )
    assert seen.tolist() == [still_seen] * 100


def test_a_rare_class_is_remembered_from_a_large_set(model):
    keel = Classifier(CLASSES, "keel", model, memory=200)
    x, labels = around_classes(keel, [2000, 2000, 2000, 5], 3)
    remembered = keel.fit(Embeddings(x)).method.state()["embedding"].numpy()
    assert ((x[labels == 3] @ remembered.T).max(axis=1) > 0.995).all()


def test_the_filter_holds_all_that_it_was_given_and_few_others():
    seen, (given, others) = (
        SeenImages(4),
        (Batch({"embedding": torch.from_numpy(vectors(1000, s))}) for s in (0, 1)),
    )
    seen.add(given)
    assert seen.holds(given).all()
    assert seen.holds(Batch({"embedding": given.embeddings + 1e-7})).float().mean() > 0.99
    assert seen.holds(others).float().mean() == pytest.approx((1 - np.exp(-3000 / 8192)) ** 3, abs=0.015)


def test_the_filters_hash_is_that_of_saved_states():
    seen = SeenImages(1)
    seen.add(Batch({"embedding": torch.linspace(-1, 1, 30)[None]}))
    assert np.flatnonzero(np.unpackbits(seen.state().numpy(), bitorder="little")).tolist() == [381, 435, 470]


def test_names_that_all_read_alike_leave_one_class(model):
    with pytest.warns(UserWarning, match="cannot tell 'Forest'"):
        keel = Classifier(["forest", "Forest"], "keel", model, memory=20)
    assert (
        set(keel.fit_predict(embeddings(50)).labels) == set(keel.step(embeddings(3, 1)).labels) == {"forest"}
    )


@pytest.mark.parametrize(("images", "most"), [(0, 1e-6), (1, 0.02)])
def test_with_nothing_to_compare_it_stays_by_zero_shot(model, images, most):
    keel, plain = (Classifier(CLASSES, name, model) for name in ("keel", "zero-shot"))
    probes = embeddings(200, seed=1)

    def gap():
        return np.abs(keel.predict(probes).probabilities - plain.predict(probes).probabilities).max()

    keel.fit(embeddings(images))
    assert gap() < most
    keel.fit(embeddings(100))
    assert gap() > 0.1


def test_copies_of_an_image_change_nothing(model):
    x = vectors(150)
    copies = unit(x[:1] + 0.01 * vectors(500, seed=1))
    alone = Classifier(CLASSES, "keel", model).step(Embeddings(x), flush=True)
    flooded = Classifier(CLASSES, "keel", model).step(Embeddings([*x[:100], *copies, *x[100:]]), flush=True)
    np.testing.assert_allclose(flooded.probabilities[-50:], alone.probabilities[-50:], atol=1e-5)


def test_the_memory_keeps_the_latest_distinct_images_in_order():
    x, memory = torch.from_numpy(vectors(7)), RecentImages(4, {"embedding": DIMENSIONS}, torch.device("cpu"))
    added = [memory.add(Batch({"embedding": x[rows]})) for rows in ([0, 1, 0], [1, 2], [3, 4, 5, 5], [2, 0])]
    assert added == [2, 1, 3, 1]
    assert torch.equal(memory.images.embeddings, x[[3, 4, 5, 0]])


def test_what_left_the_memory_has_no_say(model):
    long, short = (Classifier(CLASSES, "keel", model, memory=100) for _ in range(2))
    long.step(embeddings(300, seed=1))
    assert np.array_equal(long.step(embeddings(100)).probabilities, short.step(embeddings(100)).probabilities)


@pytest.mark.parametrize("learned", [0, 100])
def test_queued_frames_count_at_once_and_leave_the_memory_alone(model, learned):
    keel, x = Classifier(CLASSES, "keel", model), vectors(40, seed=1)
    keel.step(embeddings(learned))
    before = keel.predict(Embeddings(x)).probabilities
    last = [keel.step(Embeddings(row[None])).probabilities[0] for row in x][-1]
    assert np.abs(last - before[-1]).max() > 1e-3
    assert np.array_equal(keel.predict(Embeddings(x)).probabilities, before)

    at_once = Classifier(CLASSES, "keel", model)
    at_once.step(embeddings(learned))
    np.testing.assert_allclose(at_once.step(Embeddings(x)).probabilities[-1], last, atol=1e-5)


def test_the_temperature_goes_three_quarters_of_the_way():
    baseline = torch.from_numpy(vectors(50)) * 5
    assert calibrating_temperature(3 * baseline, baseline) == pytest.approx(3**0.75, abs=0.01)
    assert calibrating_temperature(baseline / 3, baseline) == 1


def test_queued_frames_get_the_same_bits_however_they_came(model):
    x = unit(np.repeat(vectors(10, seed=1), 40, axis=0) + 0.8 * vectors(400))[np.argsort(np.arange(400) % 40)]
    x[340], x[369] = x[5], x[310]
    at_once = Classifier(CLASSES, "keel", model).fit(Embeddings(x[:300]))
    one_by_one = at_once.copy()
    at_once.step(Embeddings(x[300:369]))
    for row in x[300:369]:
        one_by_one.step(Embeddings(row[None]))
    for row in x[369:372]:
        found = [
            each.step(Embeddings(row[None])).probabilities
            for each in (one_by_one.copy(), at_once, one_by_one)
        ]
        assert np.array_equal(found[0], found[1])
        assert np.array_equal(found[0], found[2])


@pytest.mark.parametrize("count", [1, 2, 5, 60])
def test_a_whitening_has_the_dot_products_of_its_formula_with_few_images_or_many(count):
    points, weights = vectors(count).astype(float), np.linspace(1, 2, count)
    centred = points - np.average(points, axis=0, weights=weights)
    covariance = centred.T * (weights / weights.sum()) @ centred
    inverse = np.linalg.inv(covariance + max(3 * covariance.trace() / 16, 1e-6) * np.eye(16))
    others = vectors(9, seed=1) - np.average(points, axis=0, weights=weights)
    cut = np.minimum(1, np.sqrt((covariance @ inverse).trace() / (others @ inverse * others).sum(axis=1)))
    whitening = Whitening(torch.from_numpy(vectors(count)), torch.from_numpy(weights).float())
    found = whitening(torch.from_numpy(vectors(9, seed=1)))
    np.testing.assert_allclose(found @ found.T, np.outer(cut, cut) * (others @ inverse @ others.T), atol=1e-4)


def test_the_chain_equals_the_sum_over_all_paths():
    own, stay = softmax(vectors(5)[:, :3].astype(float) * 6), [0.9, 0.0, 0.5, 0.99]
    expected = np.zeros_like(own)
    for path in itertools.product(range(3), repeat=5):
        moves = [s * (a == b) + (1 - s) / 3 for s, (a, b) in zip(stay, itertools.pairwise(path), strict=True)]
        expected[range(5), path] += np.prod(moves) * own[range(5), path].prod()
    chained = own * messages(torch.from_numpy(own), torch.tensor(stay, dtype=torch.float64)).numpy()
    np.testing.assert_allclose(softmax(np.log(chained)), softmax(np.log(expected)))


def test_a_run_goes_on_only_between_frames_that_look_alike():
    assert not chances_to_stay(torch.tensor([1.0, -1.0] * 50)).any()
    assert not chances_to_stay(torch.zeros(0)).any()
    stay = chances_to_stay(torch.tensor([3.0] * 8 + [-6.0]))
    assert stay[0] == pytest.approx(1 / (1 + np.exp(-(1 + 2 * 2 / 3 * (3 - 1)))))
    assert stay[-1] < 0.01


def test_sequence_steadies_runs_and_leaves_a_read_stream_as_it_is(model):
    scenes = unit(np.repeat(vectors(10, seed=1), 20, axis=0) + 0.8 * vectors(200))

    def labels(x, sequence):
        return Classifier(CLASSES, "keel", model, sequence=sequence).step(Embeddings(x)).indices

    assert np.count_nonzero(np.diff(labels(scenes, True))) < np.count_nonzero(np.diff(labels(scenes, False)))
    shuffled = np.random.default_rng(0).permutation(scenes)
    assert np.array_equal(labels(shuffled, True), labels(shuffled, False))


@pytest.mark.parametrize("to_the_rest", [-1, 0.25, 6])
def test_a_lone_frame_borrows_one_nat_and_two_for_each_deviation_of_likeness(to_the_rest):
    scores, likeness = torch.tensor([[4.0, 0, 0]] * 41), torch.full([41, 41], 6.0)
    scores[20], likeness[20], likeness[:, 20] = torch.tensor([0, 2.0, 0]), to_the_rest, to_the_rest
    assert largest_loans(likeness)[20] == pytest.approx(min(max(1 + 2 * to_the_rest, 0), 5), abs=1e-5)
    assert along_sequence(scores, likeness).argmax(dim=1)[20] == (0 if to_the_rest == 6 else 1)


def test_frames_that_are_all_alike_borrow_only_if_one_class_leads():
    likeness = 8 + torch.randn(60, 60, generator=torch.Generator().manual_seed(0))
    mixed = 3 * torch.eye(20).repeat(3, 1)
    assert torch.equal(along_sequence(mixed, likeness), mixed)
    one_run = mixed + torch.eye(20)[0] * 2.5
    assert (
        along_sequence(one_run, likeness).argmax(dim=1).tolist() == [0] * 60 != one_run.argmax(dim=1).tolist()
    )
