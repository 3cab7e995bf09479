"""What every method promises. A new file in `methods/` is tested here with no edit."""

import numpy as np
import pytest
import torch
from helpers import CLASSES, noise_image

from sealegs import Classifier
from sealegs.methods import method_names

IMAGES = [noise_image(seed) for seed in range(27)]
PROBES = [noise_image(seed) for seed in range(100, 106)]


@pytest.fixture(params=method_names())
def make(request, model):
    """Builds the method with batches small enough for the images here, and a gate that lets them through."""
    known = Classifier(CLASSES, request.param, model).options.model_dump()
    options = {name: value for name, value in {"batch_size": 5, "alpha": 2}.items() if name in known}
    return lambda: Classifier(CLASSES, request.param, model, **options)


def probe(classifier):
    return classifier.predict(PROBES).probabilities


def assert_same(first, second):
    np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.parametrize("verb", ["fit_predict", "step", "predict"])
@pytest.mark.parametrize("count", [0, 1, 12])
def test_results_are_valid(make, verb, count):
    result = getattr(make(), verb)(IMAGES[:count])
    assert result.probabilities.shape == (count, len(CLASSES))
    assert (result.probabilities >= 0).all()
    assert_same(result.probabilities.sum(axis=1), 1)
    assert result.indices.tolist() == result.probabilities.argmax(axis=1).tolist()
    assert result.labels == [CLASSES[index] for index in result.indices]
    assert result.errors == [None] * count
    assert len(result.zero_shot_labels) == count


def test_fit_predict_is_fit_and_then_predict_row_by_row(make):
    fitted = make().fit(IMAGES)
    rows = [fitted.predict([image]).probabilities[0] for image in IMAGES]
    assert_same(make().fit_predict(IMAGES).probabilities, rows)


def test_predict_makes_no_lasting_change(make):
    asked, left_alone = make(), make()
    for start in range(0, len(IMAGES), 3):
        probe(asked)
        batch = IMAGES[start : start + 3]
        assert_same(asked.step(batch).probabilities, left_alone.step(batch).probabilities)


def test_learning_changes_predictions_only_if_the_method_learns(make):
    fitted = make().fit(IMAGES)
    assert (np.abs(probe(fitted) - probe(make())).max() > 1e-4) == fitted.learns


def test_reset_forgets_everything(make):
    used = make()
    used.step(IMAGES)
    used.reset()
    assert_same(used.step(IMAGES).probabilities, make().step(IMAGES).probabilities)


@pytest.mark.parametrize("stop", [0, 10, 13])
def test_saving_and_loading_in_mid_stream_changes_nothing(make, model, tmp_path, stop):
    unbroken = make()
    unbroken.step(IMAGES[:stop])
    unbroken.save(tmp_path / "state")
    resumed = Classifier.load(tmp_path / "state", model).step(IMAGES[stop:])
    expected = unbroken.step(IMAGES[stop:])
    assert resumed.labels == expected.labels
    assert_same(resumed.probabilities, expected.probabilities)


def test_state_does_not_grow_with_the_stream(make, tmp_path):
    classifier, sizes = make(), []
    for _ in range(3):
        classifier.step(IMAGES[:25])
        classifier.save(tmp_path / "state")
        sizes.append((tmp_path / "state").stat().st_size)
    assert len(set(sizes)) == 1


def test_the_shared_model_is_left_unchanged(make, model):
    before = {name: tensor.clone() for name, tensor in model.network.state_dict().items()}
    make().fit_predict(IMAGES)
    torch.testing.assert_close(model.network.state_dict(), before, atol=0, rtol=0)
    assert all(p.grad is None and not p.requires_grad for p in model.network.parameters())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
@pytest.mark.parametrize("verb", ["fit_predict", "step"])
def test_it_works_the_same_inside_a_callers_torch_mode(make, mode, verb):
    with mode():
        inside = getattr(make(), verb)(IMAGES)
    assert_same(inside.probabilities, getattr(make(), verb)(IMAGES).probabilities)


@pytest.mark.parametrize("verb", ["fit_predict", "step", "predict"])
def test_unreadable_images_cost_only_their_own_rows(make, verb):
    mixed = getattr(make(), verb)([b"junk", *IMAGES[:7], *[b""] * 40, *IMAGES[7:], None])
    failed = mixed.indices == -1
    assert np.flatnonzero(failed).tolist() == [0, *range(8, 48), len(mixed) - 1]
    assert [error is not None for error in mixed.errors] == failed.tolist()
    assert [label is None for label in mixed.labels] == failed.tolist()
    assert not mixed.probabilities[failed].any()
    assert_same(mixed.probabilities[~failed], getattr(make(), verb)(IMAGES).probabilities)
