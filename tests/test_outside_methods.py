"""A method from outside the package: the one that the docs show, and broken forms of it."""

import re
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLASSES, embeddings

from sealegs import Classifier, ContractError, LearnablePrompt, Method, Options, SealegsError, check_method
from sealegs.cli import run

PAGE = (Path(__file__).parents[1] / "docs" / "new-method.md").read_text()
EXAMPLE, FEATURES_EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.S)


def define(source):
    exec(source, names := {"__name__": __name__})
    return names


Drift = define(EXAMPLE)["Drift"]


@pytest.fixture
def in_folder(tmp_path, monkeypatch):
    (tmp_path / "drift.py").write_text(EXAMPLE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("drift", None)


def test_the_example_is_short_and_passes_the_check(in_folder, capsys):
    assert len(EXAMPLE.splitlines()) < 40
    assert run(["check", "drift:Drift"]) == 0
    assert capsys.readouterr().out.count("ok  ") == 9


def test_the_example_of_a_feature_passes_the_check():
    imports, _, method = FEATURES_EXAMPLE.partition("\n\n\n")
    check_method(define(f"{imports}\n{EXAMPLE}\n{textwrap.indent(method, '    ')}")["Drift"])


def test_classify_runs_it_and_needs_it_named_to_load_its_state(in_folder, photos, model_folder, capsys):
    start = ["classify", str(photos), "--model", str(model_folder)]
    own = ["--method", "drift:Drift", "--set", "rate=0.5"]
    assert run([*start, "--classes", "forest,river", *own, "--save-state", "s"]) == 0
    table = capsys.readouterr().out
    del sys.modules["drift"]
    assert run([*start, "--load-state", "s", "--frozen"]) == 1
    assert "give that method" in capsys.readouterr().err
    assert "drift" not in sys.modules
    assert run([*start, "--load-state", "s", "--frozen", *own]) == 0
    assert capsys.readouterr().out == table


def test_a_state_is_refused_for_another_method(model, tmp_path):
    Classifier(CLASSES, Drift, model).save(tmp_path / "outside")
    Classifier(CLASSES, "tda", model).save(tmp_path / "built-in")
    for file, method in [("outside", "tda"), ("outside", LogitsOut), ("built-in", Drift)]:
        with pytest.raises(SealegsError, match="was saved with the method"):
            Classifier.load(tmp_path / file, model, method=method)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere:Drift", "No module named 'nowhere'"),
        ("drift:Missing", "no attribute 'Missing'"),
        ("drift:DriftOptions", "not a subclass of sealegs.Method"),
        ("drift.py:Drift", "with no .py"),
        ("sealegs:LearningMethod", "must define learn, predict, restore, state"),
        (":", "as module:Class"),
        ("json:Drift", r"json is .*json"),
    ],
)
def test_a_wrong_name_gets_its_cause(in_folder, model, name, message):
    with pytest.raises(SealegsError, match=message):
        Classifier(CLASSES, name, model)


class LogitsOut(Drift):
    def predict(self, batch):
        return self.zero_shot_logits(batch)


class Reversed(Drift):
    def predict(self, batch):
        return super().predict(batch).flip(0)


class Squeezed(Drift):
    def predict(self, batch):
        return super().predict(batch).squeeze()


class Unseeded(Drift):
    def learn(self, batch):
        self.centres = self.centres + torch.randn_like(self.centres)


class LearnsInPredict(Drift):
    def predict(self, batch):
        self.centres = self.centres * 0.99
        return super().predict(batch)


class HiddenMomentum(Drift):
    velocity = 0

    def learn(self, batch):
        self.velocity = 0.9 * self.velocity + batch.embeddings[0]
        self.centres = self.centres + self.velocity * self.centres.sign()


class Hoards(Drift):
    def learn(self, batch):
        self.centres = torch.cat([self.centres, batch.embeddings])

    def predict(self, batch):
        return super().predict(batch)[:, :4].softmax(dim=1)


class LeaksGradients(Drift):
    def learn(self, batch):
        self.model.network.logit_scale.requires_grad_().exp().backward()


class Crashes(Drift):
    def learn(self, batch):
        self.centres = torch.nn.functional.normalize(self.centres, dim=5)


class CountsInPython(Drift):
    def state(self):
        return {**super().state(), "count": 0}


class EditsTheModel(Drift):
    def learn(self, batch):
        self.model.network.logit_scale.add_(1)


@pytest.mark.parametrize(
    ("method", "promise"),
    [
        (LogitsOut, "probabilities that sum to 1"),
        (Reversed, "order of the images"),
        (Squeezed, "A batch of one"),
        (Unseeded, "The same seed"),
        (LearnsInPredict, "no lasting change"),
        (HiddenMomentum, r"(?s)reset forgets.*saved and loaded"),
        (Hoards, "does not grow"),
        (LeaksGradients, "logit_scale takes gradients"),
        (Crashes, r"(?s)IndexError.*test_outside_methods.py, line.*as above"),
        (CountsInPython, "must be a dict of tensors"),
        (EditsTheModel, "logit_scale was changed"),
    ],
)
def test_the_check_names_the_promise_that_is_broken(method, promise):
    with pytest.raises(ContractError, match=promise):
        check_method(method)


def test_the_check_warns_if_the_update_is_never_reached():
    with pytest.warns(UserWarning, match="never changed"):
        check_method("pseudo-label", alpha=0)


def test_an_update_in_place_leaves_the_zero_shot_labels_alone(model):
    class InPlace(Drift):
        def learn(self, batch):
            self.class_embeddings.neg_()

    result = Classifier(CLASSES, InPlace, model).fit_predict(embeddings(9))
    assert result.zero_shot_labels == Classifier(CLASSES, "zero-shot", model).predict(embeddings(9)).labels


def test_a_loss_can_be_on_the_prompts_own_vectors(model):
    prompt = LearnablePrompt(model, [[name] for name in CLASSES], 4, 0)
    torch.testing.assert_close(prompt.gradient((prompt.parameter**2).sum()), 2 * prompt.context)


def test_an_option_cannot_take_one_of_the_classifiers_keywords():
    class Clashing(Drift):
        class options_type(Options):
            seed: int = 0

    with pytest.raises(SealegsError, match="cannot be named seed"):
        check_method(Clashing)


def test_probabilities_that_are_not_finite_never_become_labels(model):
    class NotFinite(Method):
        def predict(self, batch):
            return self.zero_shot_logits(batch) * np.nan

    with pytest.raises(SealegsError, match="not finite"):
        Classifier(CLASSES, NotFinite, model).predict(embeddings(2))
