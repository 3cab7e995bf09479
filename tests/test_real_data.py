"""The real weights against reference results."""

import numpy as np
import pytest
from labelled import only_classes, read_stream
from peers import compare as compare_with_peers
from released_code import compare

from sealegs import Classifier, EmbeddingFile, Embeddings, score
from sealegs.bench.runner import Runner


def test_scp_with_the_released_settings_equals_the_released_code(data, vit):
    differences, agreement = compare(data, vit)
    assert list(differences) == [1, 2, 5, 25]
    assert max(differences.values()) < 1e-5
    assert agreement >= 0.998


def test_one_prompt_zero_shot_has_the_published_caltech101_accuracy(data, vit):
    stream = read_stream(data, "caltech101")
    result = Classifier(stream.classes, "zero-shot", vit, templates=1).predict(Embeddings(stream.embeddings))
    assert 100 * np.mean(result.indices == stream.labels) == pytest.approx(93.3, abs=0.2)


@pytest.mark.parametrize(
    ("backbone", "name", "folder"),
    [("vit", "caltech101", "caltech-101/101_ObjectCategories"), ("rn50", "eurosat-rn50", "eurosat/2750")],
)
def test_image_files_are_labelled_as_their_reference_embeddings_are(data, request, backbone, name, folder):
    classifier = Classifier(
        read_stream(data, name).classes, "zero-shot", request.getfixturevalue(backbone), templates=1
    )
    stored = classifier.predict(EmbeddingFile(data / "embeddings" / f"{name}.parquet"))
    from_files = classifier.predict(data / "images" / folder / path for path in stored.paths[::100])
    np.testing.assert_allclose(from_files.probabilities, stored.probabilities[::100], atol=1e-3)


@pytest.mark.parametrize("call", ["fit_predict", "step"])
def test_keel_gains_on_real_data(data, vit, call):
    gains = []
    for name in ("eurosat", "dtd-small", "pacs-sketch", "trashnet"):
        stream = read_stream(data, name)
        result = getattr(Classifier(stream.classes, model=vit), call)(images := Embeddings(stream.embeddings))
        gains.append(score(result, images, [stream.classes[k] for k in stream.labels]).gain)
    assert all(gain.low > 0 for gain in gains)
    assert np.mean([gain.value for gain in gains]) > 5


def test_two_classes_do_not_collapse_into_one(data, vit):
    stream = read_stream(data, "trashnet")
    pair = only_classes(stream, [stream.classes.index(name) for name in ("glass", "plastic")])

    def accuracy(method="scp", **settings):
        result = Classifier(pair.classes, method, vit, **settings).fit_predict(Embeddings(pair.embeddings))
        return np.mean(result.indices == pair.labels)

    # Unguarded steps swing, so whether they end well depends on the order.
    unguarded = min(accuracy(seed=seed, lr=1e-4, max_grad_norm=0) for seed in range(5))
    default = min(accuracy(seed=seed) for seed in range(5))
    assert unguarded < accuracy(method="zero-shot", templates=1) - 0.03 < default


@pytest.mark.usefixtures("vit")
def test_tda_oga_and_stata_match_their_authors_code(data, tmp_path):
    runner = Runner(tmp_path, device="cpu")
    for name in ("trashnet", "dtd-small"):
        for peer, (ours, theirs) in compare_with_peers(data, runner, name).items():
            assert ours == pytest.approx(theirs, abs=0.5), (name, peer)
