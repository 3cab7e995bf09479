import pytest
import torch
from formulas import IMAGES, features_of
from helpers import CLASSES

from sealegs import Classifier


def views(model, method="tpt", images=IMAGES[:3], **options):
    return features_of(Classifier(CLASSES, method, model, views=5, **options), images)["views"]


@pytest.mark.parametrize("method", ["memo", "zero", "zero-shot"])
def test_methods_see_the_same_views(model, method):
    assert torch.equal(views(model, method), views(model))


def test_an_images_views_do_not_depend_on_the_other_images(model):
    torch.testing.assert_close(views(model, images=IMAGES[2:3])[0], views(model)[2])


@pytest.mark.parametrize("change", [{"seed": 1}, {"augmix": True}])
def test_the_seed_and_augmix_change_the_views(model, change):
    assert not torch.allclose(views(model, **change), views(model), atol=1e-3)


def test_views_differ_from_each_other(model):
    assert len(views(model)[0].unique(dim=0)) == 4


def test_the_callers_random_numbers_are_left_alone(model):
    before = torch.get_rng_state()
    views(model, augmix=True)
    assert torch.equal(torch.get_rng_state(), before)
