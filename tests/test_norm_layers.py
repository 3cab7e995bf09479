"""TENT and SAR in their original form, against a plain copy of the image tower."""

import copy

import pytest
import torch
from formulas import BATCHES, IMAGES, assert_close, descend, entropy_of, features_of
from helpers import CLASSES, write_tiny_model

from sealegs import Classifier, load_model

LR = 0.01
TOWERS = {"vit": {"layers": 4}, "resnet": {"layers": [1, 1, 1, 1], "width": 8, "image_size": 64}}


@pytest.fixture(scope="module", params=TOWERS)
def model(request, tmp_path_factory):
    folder = write_tiny_model(tmp_path_factory.mktemp(request.param), vision=TOWERS[request.param])
    return load_model(folder, device="cpu")


def plain_tower(model, skipped=()):
    """In training mode, where BatchNorm takes the batch's own statistics."""
    tower, tuned = copy.deepcopy(model.network.visual).train(), []
    for name, layer in tower.named_modules():
        if isinstance(layer, torch.nn.LayerNorm | torch.nn.BatchNorm2d) and not name.startswith(skipped):
            tuned += layer.requires_grad_().parameters()
    return tower, tuned


def probabilities(tower, classifier, rows):
    x = tower(classifier.model.image.standardise(features_of(classifier)["pixels"][rows]))
    logits = classifier.model.logit_scale * x @ classifier.method.class_embeddings.T
    return (logits / x.norm(dim=1, keepdim=True)).softmax(dim=1)


def flat(parameters):
    return torch.cat([parameter.detach().flatten() for parameter in parameters])


def test_tent_tunes_every_norm_layer_and_leaves_the_shared_model_alone(model):
    before = copy.deepcopy(model.network.state_dict())
    tent = Classifier(CLASSES, "tent", model, tune="norm", lr=LR, batch_size=6)
    tower, tuned = plain_tower(model)
    start, optimiser = flat(tuned), torch.optim.SGD(tuned, LR, momentum=0.9, nesterov=True)
    for rows in BATCHES[:2]:
        p = probabilities(tower, tent, rows)
        assert_close(tent.step(IMAGES[rows]).probabilities, p, 1e-3)
        descend(optimiser, entropy_of(p).mean())
    assert (flat(tuned) - start).abs().max() > 1e-3
    assert_close(tent.method.state()["values"], flat(tuned))
    torch.testing.assert_close(model.network.state_dict(), before, atol=0, rtol=0)
    assert not any(layer.training for layer in model.network.modules())


def test_sar_tunes_all_but_the_top_norm_layers(model):
    sar = Classifier(CLASSES, "sar", model, tune="norm", lr=LR, batch_size=6, margin=1, reset_below=0)
    tower, tuned = plain_tower(model, skipped=("layer4", "transformer.resblocks.3", "ln_post"))
    start = flat(tuned)
    uphill = flat(torch.autograd.grad(entropy_of(probabilities(tower, sar, BATCHES[0])).mean(), tuned))
    torch.nn.utils.vector_to_parameters(start + 0.05 * uphill / uphill.norm(), tuned)
    gradient = flat(torch.autograd.grad(entropy_of(probabilities(tower, sar, BATCHES[0])).mean(), tuned))
    sar.step(IMAGES[BATCHES[0]])
    assert (LR * gradient).abs().max() > 1e-3
    assert_close(sar.method.state()["values"], start - LR * gradient)


def test_sar_leaves_the_top_of_a_timm_tower_alone_too(siglip_folder):
    sar = Classifier(CLASSES, "sar", siglip_folder, device="cpu", tune="norm")
    _, tuned = plain_tower(sar.model, skipped=("trunk.blocks.3", "trunk.norm", "trunk.attn_pool"))
    assert len(tuned) == 12
    assert torch.equal(sar.method.state()["values"], flat(tuned))


def test_a_frame_takes_its_batch_statistics_with_the_frames_before_it(model):
    def new():
        return Classifier(CLASSES, "tent", model, tune="norm", batch_size=6)

    one_by_one = new()
    last = [one_by_one.step([image]) for image in IMAGES[:6]][-1]
    assert_close(last.probabilities[0], new().step(IMAGES[:6]).probabilities[-1])
