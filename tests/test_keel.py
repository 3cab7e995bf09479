"""keel against its formula written out as loops, and its memory, queue and chain."""

import itertools

import numpy as np
import pytest
import torch
from helpers import CLASSES, DIMENSIONS, embeddings, vectors

from sealegs import Batch, Classifier, Embeddings
from sealegs.methods.keel.consensus import calibrating_temperature
from sealegs.methods.keel.memory import RecentImages
from sealegs.methods.keel.sequence import along_sequence, chances_to_stay, messages

K = len(CLASSES)


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def confidence(scores):
    return softmax(scores).max(axis=1).mean()


class ByTheFormula:
    def __init__(self, keel, memory):
        self.text = keel.model.logit_scale * keel.method.class_embeddings.double().numpy()
        self.x = x = memory.astype(float)
        z = softmax(self.logits(x))
        voices = z @ (50 / (z.sum(axis=0) + 50))
        self.centre = np.average(x, axis=0, weights=voices)
        covariance = np.cov(x.T, aweights=voices, bias=True)
        values, axes = np.linalg.eigh(covariance)
        self.whiten = axes / np.sqrt(values + 3 * values.mean())
        self.usual = np.sqrt((values / (values + 3 * values.mean())).sum())
        self.f = self.features(x)
        self.radii = [self.neighbourhood(row)[1] for row in x]
        for _ in range(6):
            self.z = z
            z = softmax(scores := self.scores(x))
        temperatures = np.linspace(1, 8, 7001)
        gaps = [abs(confidence(scores / t) - confidence(self.logits(x))) for t in temperatures]
        self.temperature = temperatures[np.argmin(gaps)] ** 0.75

    def logits(self, x):
        return x @ self.text.T - (x @ self.text.T).mean(axis=-1, keepdims=True)

    def features(self, x):
        f = (x - self.centre) @ self.whiten
        return f * np.minimum(1, self.usual / np.linalg.norm(f, axis=-1, keepdims=True))

    def neighbourhood(self, row):
        cosines = np.where(self.x @ row >= 0.99, 0, unit(self.f) @ unit(self.features(row)))
        return cosines, max(np.sort(cosines)[-30], 0)

    def scores(self, rows):
        z, counts = self.z, self.z.sum(axis=0)
        voices = z @ (50 / (counts + 50))
        trust = voices.sum() / (voices.sum() + 3 * K)
        scores = self.logits(rows)
        for i, row in enumerate(rows):
            cosines, radius = self.neighbourhood(row)
            links = np.maximum(cosines - np.maximum(radius, self.radii), 0)
            for k in range(K):
                others = voices * (1 - z[:, k])
                mean = z[:, k] @ self.f / (counts[k] + 5)
                scores[i, k] -= 0.5 * trust * (others @ self.logits(self.x)[:, k]) / (others.sum() + 5)
                scores[i, k] += 0.3 * (self.features(row) @ mean - mean @ mean / 2)
                # The critical weight at four classes, which is under 4.
                scores[i, k] += 3 * np.log(3) * (links @ z[:, k]) / (links.sum() + 0.1)
        return scores


def test_it_follows_its_formula_for_remembered_and_new_images(model):
    keel, memory = Classifier(CLASSES, "keel", model), vectors(120)
    formula, rows = ByTheFormula(keel, memory), np.concatenate([memory[:20], vectors(20, seed=1)])
    expected = softmax(formula.scores(rows.astype(float)) / formula.temperature)
    assert np.abs(expected - softmax(formula.logits(rows))).max() > 0.1
    result = keel.fit(Embeddings(memory)).predict(Embeddings(rows))
    np.testing.assert_allclose(result.probabilities, expected, atol=1e-3)


@pytest.mark.parametrize(("images", "most"), [(0, 1e-6), (1, 0.01)])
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


def test_fit_reads_no_more_than_fills_the_memory(model):
    keel = Classifier(CLASSES, "keel", model, memory=20).method
    batches = iter([Batch({"embedding": torch.from_numpy(vectors(10, seed))}) for seed in range(5)])
    keel.fit(batches)
    assert len(list(batches)) == 3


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


def test_frames_that_are_all_alike_borrow_only_if_one_class_leads():
    likeness = 8 + torch.randn(60, 60, generator=torch.Generator().manual_seed(0))
    mixed = 3 * torch.eye(20).repeat(3, 1)
    assert torch.equal(along_sequence(mixed, likeness), mixed)
    one_run = mixed + torch.eye(20)[0] * 2.5
    assert (
        along_sequence(one_run, likeness).argmax(dim=1).tolist() == [0] * 60 != one_run.argmax(dim=1).tolist()
    )
