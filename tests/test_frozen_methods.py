"""TDA, OGA, StatA and ZERO, against their formulas written out as loops."""

import math

import numpy as np
import pytest
import torch
from formulas import IMAGES, assert_close, features_of
from helpers import CLASSES, DIMENSIONS, embeddings, vectors

from sealegs import Batch, Classifier, Embeddings

K = len(CLASSES)


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def entropy(p):
    return -(p * np.log(p)).sum()


def unit(vector):
    return vector / np.linalg.norm(vector)


def text_of(classifier):
    return classifier.method.class_embeddings.double().numpy()


def keep_surest(entries, entry, slots):
    entries[:] = sorted([*entries, entry], key=lambda each: each[0])[:slots]


def test_tda_inserts_each_image_and_then_reads_both_caches(model):
    tda, x = Classifier(CLASSES, "tda", model), vectors(80).astype(float)
    positive, negative, expected = [[] for _ in CLASSES], [[] for _ in CLASSES], []
    for image in x:
        logits = model.logit_scale * text_of(tda) @ image
        p = softmax(logits)
        keep_surest(positive[p.argmax()], (entropy(p), image), 3)
        if 0.2 < entropy(p) / math.log2(K) < 0.5:
            keep_surest(negative[p.argmax()], (entropy(p), image, p), 2)
        for k in range(K):
            logits[k] += sum(2 * math.exp(-5 * (1 - image @ kept)) for _, kept in positive[k])
            for _, kept, its_p in (entry for entries in negative for entry in entries):
                logits[k] -= 0.117 * math.exp(-(1 - image @ kept)) * (0.03 < its_p[k] < 1)
        expected.append(softmax(logits))
    assert sum(map(len, negative)) >= 4
    assert_close(tda.step(Embeddings(x)).probabilities, np.array(expected))


@pytest.mark.parametrize(("slots", "shrink"), [(8, True), (8, False), (30, False)])
def test_oga_updates_on_a_batch_and_then_adds_the_gaussians_evidence(model, slots, shrink):
    oga = Classifier(CLASSES, "oga", model, batch_size=2, slots=slots, shrink_means=shrink)
    text, d, cache, estimators = text_of(oga), DIMENSIONS, [[] for _ in CLASSES], set()
    for batch in np.split(vectors(120).astype(float), 60):
        p = softmax(model.logit_scale * batch @ text.T)
        for image, own in zip(batch, p, strict=True):
            keep_surest(cache[own.argmax()], (entropy(own), image), slots)
        points = [[image for _, image in entries] for entries in cache]
        means = np.array(
            [
                sum(own) / (slots if shrink else len(own)) if len(own) >= 2 else text[k]
                for k, own in enumerate(points)
            ]
        )
        deviations = np.array([image - means[k] for k, own in enumerate(points) for image in own])
        n, sigma = len(deviations), np.cov(deviations.T)
        if max(map(len, points)) < 3:
            estimator, precision = "none", d * np.eye(d)
        elif n <= 4 * d:
            estimator, precision = "ridge", d * np.linalg.inv((n - 1) * sigma + np.trace(sigma) * np.eye(d))
        else:
            estimator, precision = "inverse", np.linalg.pinv(sigma)
        estimators.add(estimator)
        evidence = np.array(
            [[m @ precision @ image - m @ precision @ m / 2 for m in means] for image in batch]
        )
        assert_close(oga.step(Embeddings(batch)).probabilities, softmax(np.log(p) + 0.05 * evidence))
    assert estimators == {"none", "ridge", *(["inverse"] if slots == 30 else [])}


def plain_stata(x, text, scale):
    n, p = len(x), softmax(scale * x @ text.T)
    w = np.zeros((n, n))
    for i in range(n):
        for j in sorted(set(range(n)) - {i}, key=lambda j: -x[i] @ x[j])[:3]:
            w[i, j] = x[i] @ x[j]
    z, means = p, text.copy()
    anchor = sum(z[i, k] * (x[i] - text[k]) ** 2 for i in range(n) for k in range(K)) / n
    variances = np.array([anchor] * K)
    for round_ in range(11):
        likelihood = -(((x[:, None] - means) ** 2 / variances + np.log(variances)).sum(axis=2)) / 2
        for _ in range(5):
            z = softmax(np.log(p) + likelihood / 50 + (w + w.T) @ z / 6)
        for k in range(K if round_ < 10 else 0):
            beta = (count := np.sum(z.argmax(axis=1) == k)) / (count + 1)
            means[k] = unit(beta * unit(z[:, k] @ x) + (1 - beta) * text[k])
            spread = z[:, k] @ (x - means[k]) ** 2 / z[:, k].sum()
            variances[k] = beta * spread + (1 - beta) * (anchor + (text[k] - means[k]) ** 2)
    return z


def test_stata_labels_a_whole_set_jointly(model):
    stata, x = Classifier(CLASSES, "stata", model, batch_size=10), vectors(40).astype(float)
    expected = plain_stata(x, text_of(stata), model.logit_scale)
    assert_close(stata.fit_predict(Embeddings(x)).probabilities, expected)
    assert_close(stata.predict(Embeddings(x)).probabilities, expected)


@pytest.mark.parametrize(("verb", "option"), [("step", "batch_size"), ("fit_predict", "set_size")])
def test_stata_carries_nothing_from_one_batch_or_part_to_the_next(model, verb, option):
    stata, x = Classifier(CLASSES, "stata", model, **{"batch_size": 5, option: 15}), vectors(40).astype(float)
    expected = [plain_stata(part, text_of(stata), model.logit_scale) for part in np.split(x, [15, 30])]
    assert_close(getattr(stata, verb)(Embeddings(x)).probabilities, np.concatenate(expected))


def test_stata_labels_a_lone_frame_with_the_frames_before_it(model):
    stata, x = Classifier(CLASSES, "stata", model), vectors(12).astype(float)
    results = [stata.step(Embeddings(image[None])).probabilities[0] for image in x]
    assert_close(results[2], softmax(model.logit_scale * text_of(stata) @ x[2]))
    assert_close(results[-1], plain_stata(x, text_of(stata), model.logit_scale)[-1])


def test_stata_finds_neighbours_across_its_chunks(model, monkeypatch):
    whole = Classifier(CLASSES, "stata", model).predict(embeddings(40)).probabilities
    monkeypatch.setattr("sealegs.methods.stata._ROWS_AT_A_TIME", 7)
    assert_close(Classifier(CLASSES, "stata", model).predict(embeddings(40)).probabilities, whole)


@pytest.mark.parametrize("options", [{"method": "oga", "shrink_means": False}, {"method": "stata"}])
def test_copies_of_one_image_keep_their_zero_shot_label(model, options):
    result = Classifier(CLASSES, model=model, **options).step(Embeddings(vectors(1).repeat(300, axis=0)))
    assert result.labels == result.zero_shot_labels


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ([2, 2, 1, 0, 0, 0, 0, 0, 0, 0], [0, 1 / 3, 2 / 3, 0]),
        ([3, 2, 1, 0, 0, 2, 1, 1, 1, 1], [0, 1 / 4, 2 / 4, 1 / 4]),
        ([3, 2, 1, 0, 0, 0, 0, 0, 0, 0], [0, 1 / 3, 1 / 3, 1 / 3]),
    ],
)
def test_zero_counts_the_surest_views_votes_and_breaks_ties_with_the_next(model, choices, expected):
    zero = Classifier(CLASSES, "zero", model, views=10).method
    zero.class_embeddings = torch.eye(K, DIMENSIONS)
    # A longer vector is a surer view. They are given from the least sure to the most.
    views = (zero.class_embeddings[choices] * torch.linspace(0.2, 0.02, 10)[:, None]).flip(0)
    assert_close(zero.predict(Batch({"embedding": views[:1], "views": views[None, 1:]}))[0], expected)


def test_zero_shot_over_views_is_their_mean_probability(model):
    classifier = Classifier(CLASSES, "zero-shot", model, views=4)
    features = features_of(classifier, IMAGES[:1])
    views = np.concatenate([features["embedding"], features["views"][0]])
    expected = softmax(model.logit_scale * views @ text_of(classifier).T).mean(axis=0)
    assert_close(classifier.predict(IMAGES[:1]).probabilities[0], expected)
