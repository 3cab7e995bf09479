"""What every method promises. A new file in `methods/` is tested here with no edit."""

import numpy as np
import pytest
import torch
from helpers import CLASSES, noise_image

from sealegs import Classifier, check_method
from sealegs.methods import find_method, method_names

IMAGES = [noise_image(seed) for seed in range(17)]

# Batches small enough for the images here, few views, and gates that a random model passes.
SMALL = {"batch_size": 5, "views": 4, "alpha": 2, "margin": 1, "reset_below": 0, "teacher_decay": 0.5}
FORMS = {
    **{name: (name, {}) for name in method_names()},
    **{name: (name, {"lr": 1e-3}) for name in ("tent", "pseudo-label", "sar", "cotta", "rmt")},
    "tent on norm layers": ("tent", {"tune": "norm", "lr": 0.01}),
    "sar on norm layers": ("sar", {"tune": "norm", "lr": 0.01}),
    "cotta with copies": ("cotta", {"augment_below": 1, "copies": 2, "restore_share": 0.1}),
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(params=FORMS)
def form(request):
    name, options = FORMS[request.param]
    known = find_method(name).options_type.model_fields
    return name, {**{option: value for option, value in SMALL.items() if option in known}, **options}


@pytest.fixture
def make(form, model):
    name, options = form
    return lambda: Classifier(CLASSES, name, model, **options)


def assert_same(first, second):
    np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_it_keeps_the_public_contract(form, device):
    name, options = form
    check_method(name, device=device, **options)


@pytest.mark.parametrize("verb", ["fit_predict", "step", "predict"])
def test_labels_follow_the_probabilities(make, verb):
    result = getattr(make(), verb)(IMAGES[:7])
    assert result.indices.tolist() == result.probabilities.argmax(axis=1).tolist()
    assert result.labels == [CLASSES[index] for index in result.indices]
    assert result.errors == [None] * 7
    assert set(result.zero_shot_labels) <= set(CLASSES)


def test_fit_predict_is_fit_and_then_predict(make):
    assert_same(make().fit_predict(IMAGES).probabilities, make().fit(IMAGES).predict(IMAGES).probabilities)


def test_learning_changes_predictions_if_the_method_has_a_state(make):
    fitted, probes = make().fit(IMAGES), [noise_image(seed) for seed in range(100, 106)]
    change = np.abs(fitted.predict(probes).probabilities - make().predict(probes).probabilities).max()
    assert (change > 1e-5) == (fitted.learns and bool(fitted.method.state()))
    assert fitted.dropped_updates == 0


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_it_works_the_same_inside_a_callers_torch_mode(make, mode):
    def use():
        classifier = make()
        return [verb(IMAGES[:7]).probabilities for verb in (classifier.step, classifier.fit_predict)]

    with mode():
        inside = use()
    assert_same(inside, use())


@pytest.mark.parametrize("verb", ["fit_predict", "step", "predict"])
def test_unreadable_images_cost_only_their_own_rows(make, verb):
    mixed = getattr(make(), verb)([b"junk", *IMAGES[:7], *[b""] * 40, *IMAGES[7:], None])
    failed = mixed.indices == -1
    assert np.flatnonzero(failed).tolist() == [0, *range(8, 48), len(mixed) - 1]
    assert [error is not None for error in mixed.errors] == failed.tolist()
    assert [label is None for label in mixed.labels] == failed.tolist()
    assert not mixed.probabilities[failed].any()
    assert_same(mixed.probabilities[~failed], getattr(make(), verb)(IMAGES).probabilities)


@needs_cuda
def test_it_gives_the_same_on_a_gpu(make, form, model_folder):
    name, options = form
    on_gpu = Classifier(CLASSES, name, model_folder, device="cuda", **options).step(IMAGES)
    # Convolutions on a GPU default to TF32.
    np.testing.assert_allclose(on_gpu.probabilities, make().step(IMAGES).probabilities, atol=5e-3)
