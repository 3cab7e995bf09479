import contextlib

import numpy as np
import open_clip
import pytest
import torch
from helpers import CLASSES, context_of, embeddings, vectors
from prompt_speed import encode_padded
from torch.nn.functional import normalize
from torch.utils._python_dispatch import TorchDispatchMode

from sealegs import Batch, Classifier, Embeddings, SealegsError
from sealegs.model import devices

STEPS, BATCH, LR, ALPHA = 6, 10, 1e-5, 0.7
OPENAI_LIST = [fill("{}") for fill in open_clip.OPENAI_IMAGENET_TEMPLATES]
TEN_TEMPLATES = ["a photo of a {}.", *OPENAI_LIST[:9]]


def word_vectors(model, words):
    return model.network.token_embedding(torch.tensor(open_clip.SimpleTokenizer().encode(words)))


def algorithm_1(model, batches, ce_weight=10, grad_weight=10, text_weight=1000, averaging="gaussian", **rest):
    """SCP written plainly: padded prompts, torch's SGD, a linear solve and the whole history."""
    templates = rest.get("templates", TEN_TEMPLATES)
    context = word_vectors(model, " ".join(["a", "photo", "of", "a"][: rest.get("prompt_length", 4)]))
    history = [context.clone()]
    optimiser = torch.optim.SGD(
        [context.requires_grad_()], LR, 0.9, weight_decay=rest.get("weight_decay", 1e-4)
    )

    def student(x):
        return 30 * x @ normalize(encode_padded(model, [f"a photo of a {c}." for c in CLASSES], context)).T

    for x in batches:
        h = student(x)
        p = h.softmax(1)
        gate = [i for i in range(len(x)) if -(p[i] * p[i].log()).sum() < ALPHA]
        loss = 0
        for i in gate:
            matrix = torch.eye(len(CLASSES)) + 0.1 * p[i].diag() - 0.1 * p[i].outer(p[i])
            y = torch.linalg.solve(matrix, p[i])
            conjugate = h[i].logsumexp(0) - y @ h[i] + 0.1 * y @ (1 - p[i])
            loss += (ce_weight * -p[i].max().log() + grad_weight * conjugate) / len(gate)
        if gate:
            if templates:
                fixed = sum(encode_padded(model, [t.format(c) for c in CLASSES]) for t in templates)
                q = (30 * x @ normalize(fixed).T).softmax(1)
                loss += text_weight * (q * (q / p).log()).sum() / p.numel()
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(context, rest.get("max_grad_norm", 500) or torch.inf)
            optimiser.step()
        history.append(context.detach().clone())
        i = np.arange(len(history))
        place = (i + 0.5) / (len(batches) + 1)
        weights = {
            "gaussian": np.exp(-(i[::-1] ** 2) / 2),
            "ema": 0.5 ** (i[::-1] + (i > 0)),
            "bma": (place * (1 - place)) ** -0.5,
            "none": i == i[-1],
        }[averaging]
        context.data = torch.tensor(np.average(torch.stack(history).numpy(), 0, weights), dtype=torch.float32)
        yield context.detach().clone(), student(x).softmax(1).detach(), len(gate)


def scp(model, **options):
    return Classifier(CLASSES, "scp", model, **{"batch_size": BATCH, "lr": LR, "alpha": ALPHA, **options})


def learned_context(model, **options):
    classifier = scp(model, **options)
    classifier.step(embeddings(STEPS * BATCH), flush=True)
    return context_of(classifier)


def assert_follows_algorithm_1(model, batches, **options):
    classifier = scp(model, total_steps=len(batches), **options)
    gated = []
    for x, (context, probabilities, passed) in zip(
        batches, algorithm_1(model, batches, **options), strict=True
    ):
        result = classifier.step(Embeddings(x))
        torch.testing.assert_close(context_of(classifier), context, atol=2e-6, rtol=0)
        np.testing.assert_allclose(result.probabilities, probabilities, atol=1e-3)
        gated.append(passed)
    return gated


ABLATIONS = [
    {"ce_weight": 0},
    {"grad_weight": 0},
    {"text_weight": 0},
    {"averaging": "ema"},
    {"averaging": "bma"},
    {"averaging": "none"},
    {"templates": []},
    {"templates": ["a map of {}.", "{} from above"]},
    {"weight_decay": 100},
    {"max_grad_norm": 0},
    {"max_grad_norm": 50},
]


@pytest.mark.parametrize("options", [{}, {"prompt_length": 2}, *ABLATIONS], ids=str)
def test_each_step_follows_algorithm_1(model, options):
    gated = assert_follows_algorithm_1(model, torch.tensor(vectors(STEPS * BATCH)).split(BATCH), **options)
    assert 0 < sum(gated) < STEPS * BATCH


def test_an_empty_gate_skips_the_gradient_step_but_not_the_average(model):
    pool = vectors(3000)
    p = scp(model).predict(Embeddings(pool)).probabilities
    unsure = pool[np.argsort((p * np.log(p)).sum(axis=1))[:BATCH]]
    gated = assert_follows_algorithm_1(
        model, [torch.tensor(x) for x in (pool[:BATCH], unsure, pool[-BATCH:])]
    )
    assert [bool(count) for count in gated] == [True, False, True]


@pytest.mark.parametrize(
    "options",
    [
        *ABLATIONS,
        {"alpha": 0.2},
        {"sigma": 3},
        {"epsilon": 2},
        {"momentum": 0},
        {"batch_size": 20},
        {"lr": 2e-5},
    ],
    ids=str,
)
def test_each_part_changes_the_update(model, options):
    # Ten times what the comparison with Algorithm 1 allows, so that it would notice a missing part.
    assert (learned_context(model, **options) - learned_context(model)).abs().max() > 2e-5


@pytest.mark.parametrize(("class_count", "rate"), [(2, 2e-5), (4, 6e-5), (6, 1e-4), (12, 1e-4)])
def test_the_default_rate_is_lower_below_six_classes(model, class_count, rate):
    classes = [f"thing {number}" for number in range(class_count)]
    default, given, other = (
        context_of(Classifier(classes, "scp", model, alpha=9, **options).fit(embeddings(BATCH)))
        for options in ({}, {"lr": rate}, {"lr": 0.9 * rate})
    )
    assert (default - given).abs().max() < 1e-7 < (default - other).abs().max()


def test_the_averaging_rules_all_differ(model):
    contexts = [learned_context(model, averaging=rule) for rule in ("gaussian", "ema", "bma", "none")]
    contexts.append(learned_context(model, averaging="ema", ema_decay=0.9))
    assert torch.pdist(torch.stack(contexts).flatten(1), p=torch.inf).min() > 2e-5


@pytest.mark.parametrize("averaging", ["gaussian", "ema", "bma", "none"])
def test_a_closed_gate_leaves_the_prompt_exactly_as_it_began(model, averaging):
    assert torch.equal(
        learned_context(model, alpha=0, averaging=averaging), word_vectors(model, "a photo of a")
    )


@pytest.mark.parametrize("length", [1, 2, 4])
def test_before_learning_it_is_one_prompt_zero_shot(model, length):
    one_prompt = Classifier(CLASSES, "zero-shot", model, templates=1).predict(embeddings(20))
    untrained = scp(model, prompt_length=length).predict(embeddings(20))
    np.testing.assert_allclose(untrained.probabilities, one_prompt.probabilities, atol=1e-5)


def test_a_long_prompt_starts_at_random_by_the_seed(model):
    classifier = scp(model, prompt_length=16)
    start = context_of(classifier)
    assert start.shape == (16, 32)
    assert start.std().item() == pytest.approx(0.02, rel=0.15)
    assert torch.equal(start, context_of(scp(model, prompt_length=16)))
    assert not torch.equal(start, context_of(scp(model, prompt_length=16, seed=1)))
    expected = encode_padded(model, [f"{'x ' * 16}{name}." for name in CLASSES], start)
    torch.testing.assert_close(classifier.method.prompt.class_embeddings(), normalize(expected))


@pytest.mark.parametrize(("teacher", "baseline"), [(10, 10), (0, 1), (["a map of {}."], ["a map of {}."])])
def test_zero_shot_labels_are_those_of_zero_shot_with_the_same_templates(model, teacher, baseline):
    zero_shot = Classifier(CLASSES, "zero-shot", model, templates=baseline).predict(embeddings(200))
    assert scp(model, templates=teacher).fit_predict(embeddings(200)).zero_shot_labels == zero_shot.labels


def test_bma_takes_its_length_from_a_finite_source(model):
    given = scp(model, averaging="bma", total_steps=3).fit(embeddings(25))
    assert torch.equal(context_of(scp(model, averaging="bma").fit(embeddings(25))), context_of(given))
    assert torch.equal(
        learned_context(model, averaging="bma"), learned_context(model, averaging="bma", total_steps=STEPS)
    )


def test_bma_on_an_open_stream_asks_for_its_length(model):
    with pytest.raises(SealegsError, match="set total_steps"):
        scp(model, averaging="bma").step(embeddings(BATCH))


@pytest.mark.parametrize("options", [{"lr": 1e300}, {"lr": 1e30}, {"text_weight": 1e300}], ids=str)
def test_an_update_that_is_not_finite_is_dropped_and_counted(model, options):
    classifier = scp(model, **options)
    before = classifier.predict(embeddings(30)).probabilities
    np.testing.assert_allclose(classifier.step(embeddings(30)).probabilities, before, atol=1e-6)
    assert classifier.dropped_updates == 3
    classifier.reset()
    assert classifier.dropped_updates == 0


@pytest.mark.parametrize(("failure", "dropped"), [(None, 1), (KeyboardInterrupt, 0)])
def test_a_failed_update_leaves_no_trace_in_the_next(model, monkeypatch, failure, dropped):
    def fail(_prompt):
        if failure:
            raise failure
        return torch.full_like(_prompt, torch.nan)

    disturbed, calm = scp(model), scp(model)
    for classifier in (disturbed, calm):
        classifier.step(embeddings(BATCH))
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(disturbed.method._average, "add", fail)
        disturbed.step(embeddings(BATCH, seed=1))
    for classifier in (disturbed, calm):
        classifier.step(embeddings(BATCH, seed=2))
    assert torch.equal(context_of(disturbed), context_of(calm))
    assert disturbed.dropped_updates == dropped


def test_a_stream_costs_one_text_pass_a_batch(model):
    classifier = scp(model)
    passes = []
    with model.network.ln_final.register_forward_hook(lambda *_: passes.append(1)):
        for seed in range(5):
            classifier.step(embeddings(BATCH, seed))
    assert len(passes) == 1 + 5


class HostReads(TorchDispatchMode):
    """Notes each operation, with None for one whose result the host has to wait for."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        masks = func is torch.ops.aten.index.Tensor and any(i.dtype == torch.bool for i in args[1])
        waits = torch.Tag.data_dependent_output in func.tags or func is torch.ops.aten.nonzero.default
        self.operations.append(None if masks or waits else func)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("alpha", [0, 1.2])
def test_a_gpu_takes_the_same_step_with_no_round_trip_before_its_end(model, monkeypatch, alpha):
    def two_steps():
        classifier = Classifier(CLASSES, "scp", model, alpha=alpha)
        classifier.step(embeddings(100))
        with HostReads() as seen:
            classifier.method.learn(Batch({"embedding": torch.from_numpy(vectors(100, seed=1))}))
        return classifier.method.state(), seen.operations

    with_short_cuts, _ = two_steps()
    monkeypatch.setattr(devices, "_is_free_to_read", lambda _: False)
    state, operations = two_steps()
    torch.testing.assert_close(state, with_short_cuts, atol=0, rtol=0)
    assert operations.index(None) == len(operations) - 1
