"""Each baseline on the prompt, against its formula in torch's own optimisers and open_clip's encoder."""

import math

import pytest
import torch
from formulas import (
    BATCHES,
    IMAGES,
    PaddedPrompts,
    assert_close,
    cross_entropy_of,
    descend,
    entropy_of,
    features_of,
    symmetric_of,
)
from helpers import CLASSES, embeddings

from sealegs import Classifier, SealegsError
from sealegs.methods.parts.views import jittered
from sealegs.methods.rmt import contrastive_loss

LR = 1e-3


@pytest.fixture
def prompts(model):
    return PaddedPrompts(model)


@pytest.fixture
def context(prompts):
    return prompts.start.clone().requires_grad_()


def make(model, method, **options):
    return Classifier(CLASSES, method, model, **{"lr": LR, "batch_size": 6, **options})


def nesterov(*parameters):
    return torch.optim.SGD(parameters, LR, momentum=0.9, nesterov=True)


def values_of(classifier):
    return classifier.method.state()["values"]


def assert_moved_alike(classifier, context, prompts):
    assert (context - prompts.start).abs().max() > 1e-4
    assert_close(values_of(classifier), context, 2e-6)


def test_tent_labels_a_batch_and_then_lowers_its_mean_entropy(model, prompts, context):
    tent, optimiser = make(model, "tent"), nesterov(context)
    x = features_of(tent)["embedding"]
    for rows in BATCHES:
        p = prompts.probabilities(x[rows], context)
        assert_close(tent.step(IMAGES[rows]).probabilities, p)
        descend(optimiser, entropy_of(p).mean())
    assert_moved_alike(tent, context, prompts)


@pytest.mark.parametrize("gate", ["alpha", "min_confidence"])
def test_pseudo_label_learns_from_the_accepted_images_alone(model, prompts, context, gate):
    x = features_of(make(model, "pseudo-label"))["embedding"]
    first = prompts.probabilities(x[BATCHES[0]], context).detach()
    alpha = float(entropy_of(first).mean()) if gate == "alpha" else 9
    confidence = float(first.amax(dim=1).mean()) if gate == "min_confidence" else 0
    method, optimiser = make(model, "pseudo-label", alpha=alpha, min_confidence=confidence), nesterov(context)
    for rows in BATCHES:
        p = prompts.probabilities(x[rows], context)
        assert_close(method.step(IMAGES[rows]).probabilities, p)
        if accepted := [row for row in p if entropy_of(row) < alpha and row.max() > confidence]:
            descend(optimiser, sum(-row.max().log() for row in accepted) / len(accepted))
    assert_moved_alike(method, context, prompts)


@pytest.mark.parametrize(("method", "closed"), [("pseudo-label", {"alpha": 0}), ("sar", {"margin": 0})])
def test_a_batch_with_no_accepted_image_changes_nothing(model, prompts, method, closed):
    classifier = make(model, method, **closed).fit(IMAGES)
    assert torch.equal(values_of(classifier), prompts.start)
    assert classifier.dropped_updates == 0


def test_sar_steps_by_the_gradient_uphill_of_the_images_that_stay_reliable(model, prompts, context):
    x = features_of(make(model, "sar"))["embedding"]
    # The first batch's least sure image is out from the start, and the next falls out uphill.
    bound = float(entropy_of(prompts.probabilities(x[BATCHES[0]], prompts.start)).sort().values[-2]) + 1e-3
    radius = 0.002
    sar = make(model, "sar", margin=bound / math.log(len(CLASSES)), radius=radius, reset_below=0)
    optimiser, mean_loss, filtered_twice = torch.optim.SGD([context], LR, momentum=0.9), None, False
    for rows in BATCHES:
        p = prompts.probabilities(x[rows], context)
        assert_close(sar.step(IMAGES[rows]).probabilities, p)
        reliable = entropy_of(p) < bound
        (uphill,) = torch.autograd.grad(entropy_of(p[reliable]).mean(), context)
        again = entropy_of(
            prompts.probabilities(x[rows][reliable], context + radius * uphill / uphill.norm())
        )
        filtered_twice |= bool((again >= bound).any())
        descend(optimiser, loss := again[again < bound].mean())
        mean_loss = loss if mean_loss is None else 0.9 * mean_loss + 0.1 * loss
    assert filtered_twice
    assert_moved_alike(sar, context, prompts)
    assert_close(sar.method.state()["mean_loss"], mean_loss)


def test_sar_resets_its_prompt_and_momentum_when_the_mean_loss_is_low(model):
    learned = make(model, "sar", margin=1, reset_below=0).fit(IMAGES).method.state()
    sar = make(model, "sar", margin=1, reset_below=9)
    start = sar.method.state()
    assert not torch.equal(learned["values"], start["values"])
    sar.method.restore(learned)
    sar.step(IMAGES[:6])
    torch.testing.assert_close(sar.method.state(), start, atol=0, rtol=0)


@pytest.mark.parametrize(("loss", "augmented"), [("sce", False), ("sce", True), ("ce", True)])
def test_cotta_labels_by_its_teacher_which_follows_the_student(model, prompts, context, loss, augmented):
    settings = {"teacher_decay": 0.7, "restore_share": 0, "copies": 3, "augment_below": float(augmented)}
    cotta, optimiser, teacher = make(model, "cotta", loss=loss, **settings), nesterov(context), prompts.start
    features = features_of(cotta)
    x = features["embedding"]
    copies = torch.stack([model.image.embed(jittered(crop, 3, 0)) for crop in features["pixels"]])
    for rows in BATCHES:
        logits = prompts.scale * (copies[rows] if augmented else x[rows, None]) @ prompts(teacher).T
        q, p = logits.mean(dim=1).softmax(dim=1), prompts.probabilities(x[rows], context)
        assert_close(cotta.step(IMAGES[rows]).probabilities, q)
        descend(optimiser, symmetric_of(q, p) if loss == "sce" else cross_entropy_of(q, p).mean())
        teacher = 0.7 * teacher + 0.3 * context.detach()
    assert_moved_alike(cotta, context, prompts)
    assert_close(cotta.method.state()["teacher"], teacher, 2e-6)


def test_cotta_puts_back_a_new_random_share_of_the_prompt_at_each_step(model, prompts):
    cotta, restored = make(model, "cotta", restore_share=0.25), []
    for rows in BATCHES[:2]:
        cotta.step(IMAGES[rows])
        restored.append(values_of(cotta) == prompts.start)
        assert 0.12 < restored[-1].float().mean() < 0.38
    assert not torch.equal(*restored)


def plain_contrastive_loss(groups, temperature):
    members = [(group, vector) for group, vectors in enumerate(groups) for vector in vectors]
    terms = []
    for i, (group, anchor) in enumerate(members):
        others = [(g, torch.exp(anchor @ v / temperature)) for j, (g, v) in enumerate(members) if j != i]
        total = sum(weight for _, weight in others)
        terms += [-torch.log(weight / total) for g, weight in others if g == group]
    return sum(terms) / len(terms)


def test_the_contrastive_loss_of_two_orthogonal_triples():
    groups = torch.eye(2)[:, None].expand(2, 3, 2)
    # Each vector has two others at a cosine of 1, and three at 0.
    assert contrastive_loss(groups, 0.5) == pytest.approx(-math.log(math.e**2 / (2 * math.e**2 + 3)))


def test_rmt_trains_the_prompt_and_a_projector_on_both_its_losses(model, prompts, context):
    rmt, teacher = make(model, "rmt", teacher_decay=0.7), prompts.start
    layers = torch.nn.Linear(16, 128), torch.nn.Linear(128, 128)
    for layer, stored in zip(layers, rmt.method.state()["projector"].split([17, 129], dim=1), strict=True):
        layer.load_state_dict({"weight": stored[:, :-1], "bias": stored[:, -1]})
    projector = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1])
    optimiser, features = nesterov(context, *projector.parameters()), features_of(rmt)
    assert not torch.allclose(features["embedding"], features["jittered"], atol=1e-3)
    for rows in BATCHES:
        x, augmented, text = features["embedding"][rows], features["jittered"][rows], prompts(context)
        both = prompts.scale * x @ (text + prompts(teacher)).T
        assert_close(rmt.step(IMAGES[rows]).probabilities, both.softmax(dim=1))
        q = prompts.probabilities(x, teacher)
        on_self = sum(symmetric_of(q, prompts.probabilities(view, context)) for view in (x, augmented)) / 2
        triples = projector(torch.stack([x, augmented, text[(x @ text.T).argmax(dim=1)]], dim=1))
        descend(optimiser, on_self + plain_contrastive_loss(triples / triples.norm(dim=2, keepdim=True), 0.1))
        teacher = 0.7 * teacher + 0.3 * context.detach()
    assert_moved_alike(rmt, context, prompts)
    assert_close(rmt.method.state()["projector"][:, :16], layers[0].weight, 1e-6)


@pytest.mark.parametrize(("method", "kept"), [("tpt", 6), ("memo", 64)])
def test_one_adamw_step_on_each_images_views_and_then_a_reset(model, prompts, method, kept):
    classifier = Classifier(CLASSES, method, model)
    features, expected = features_of(classifier, IMAGES[:3]), []
    for centre, crops in zip(features["embedding"], features["views"], strict=True):
        context = prompts.start.clone().requires_grad_()
        p = prompts.probabilities(torch.cat([centre[None], crops]), context)
        assert len(p) == 64
        surest = torch.stack(sorted(p, key=entropy_of)[:kept])
        descend(torch.optim.AdamW([context], 5e-3, weight_decay=0.01), entropy_of(surest.mean(dim=0)))
        expected.append(prompts.probabilities(centre, context))
    assert (torch.stack(expected) - prompts.probabilities(features["embedding"], prompts.start)).max() > 0.01
    assert_close(classifier.predict(IMAGES[:3]).probabilities, torch.stack(expected))


@pytest.mark.parametrize("method", ["tpt", "memo", "zero", "cotta", "rmt"])
def test_methods_that_need_pixels_refuse_embeddings(model, method):
    with pytest.raises(SealegsError, match="needs the images themselves"):
        Classifier(CLASSES, method, model).predict(embeddings(3))
