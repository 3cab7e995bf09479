import json
import shutil

import numpy as np
import open_clip
import pytest
import torch
from helpers import CLASSES, noise_image

from sealegs import Classifier, SealegsError, load_model
from sealegs.model.backbones import BACKBONES
from sealegs.model.devices import pick_device


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (
            "ViT-B/17",
            "unknown model 'ViT-B/17'; choose from ViT-B/16, RN50, .*similar architectures: .*ViT-B-16",
        ),
        ("ViT-B/32", "choose from ViT-B-32:openai, "),
        ("ViT-B-32:mine", "names no known weights"),
        ("", "unknown model"),
        (3, "must be a name"),
        (torch.nn.Linear(1, 1), "must come from open_clip"),
    ],
)
def test_a_wrong_model_lists_the_right_ones(name, message):
    with pytest.raises(SealegsError, match=message):
        load_model(name)


@pytest.mark.parametrize("file", ["open_clip_config.json", "open_clip_model.safetensors"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"{")])
def test_a_broken_folder_never_gives_random_weights(model_folder, tmp_path, file, harm):
    harm(shutil.copytree(model_folder, tmp_path / "broken") / file)
    with pytest.raises(SealegsError, match="cannot get the weights"):
        load_model(tmp_path / "broken")


def test_the_fingerprint_follows_the_weights_and_activation_not_the_place(
    model, other_model_folder, tmp_path
):
    copy = shutil.copytree(model.name, tmp_path / "copy")

    def fingerprint_with(**settings):
        config = json.loads((copy / "open_clip_config.json").read_text())
        config["model_cfg"].update(settings)
        (copy / "open_clip_config.json").write_text(json.dumps(config))
        return load_model(copy).fingerprint

    assert fingerprint_with() == fingerprint_with(custom_text=True) == model.fingerprint
    assert fingerprint_with(quick_gelu=True) != model.fingerprint
    assert load_model(other_model_folder).fingerprint != model.fingerprint


def test_a_callers_own_module_is_shared_and_left_as_it_was(model, tmp_path):
    module = open_clip.create_model(f"local-dir:{model.name}").train()
    images = [noise_image(seed) for seed in range(5)]
    adopted = Classifier(CLASSES, "scp", module)
    np.testing.assert_allclose(
        adopted.fit_predict(images).probabilities,
        Classifier(CLASSES, "scp", model).fit_predict(images).probabilities,
        atol=1e-6,
    )
    assert module.training
    assert all(p.requires_grad and p.grad is None for p in module.parameters())
    assert adopted.model.network.text_projection.data_ptr() == module.text_projection.data_ptr()

    adopted.save(tmp_path / "state")
    with pytest.raises(SealegsError, match="give that model"):
        Classifier.load(tmp_path / "state")
    assert Classifier.load(tmp_path / "state", module).classes == adopted.classes


@pytest.mark.parametrize(("cuda", "mps", "expected"), [(1, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")])
def test_the_best_device_is_picked(monkeypatch, cuda, mps, expected):
    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch, "ones", lambda size, device: asked.append(device) or torch.zeros(size))
    pick_device(None)
    assert asked == [expected]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"device": "abacus"}, "cannot use device 'abacus'"),
        ({"device": "cuda:99"}, "cannot use device 'cuda:99'"),
        ({"precision": "fp8"}, "choose from auto, fp32"),
        ({"precision": "int8"}, "the model given runs in fp32"),
        ({"seed": "one"}, "seed must be a whole number"),
    ],
)
def test_reserved_keywords_are_checked(model, keywords, message):
    with pytest.raises(SealegsError, match=message):
        Classifier(CLASSES, model=model, **keywords)


@pytest.mark.skipif(not (torch.cuda.is_available() or torch.mps.is_available()), reason="no GPU")
@pytest.mark.parametrize("averaging", ["gaussian", "ema", "bma"])
def test_a_gpu_learns_what_the_cpu_does_and_its_state_moves(model, averaging, tmp_path):
    images = [noise_image(seed) for seed in range(12)]
    options = {"method": "scp", "batch_size": 5, "alpha": 2, "lr": 1e-5, "averaging": averaging}
    Classifier(CLASSES, model=model.name, **options).fit(images).save(tmp_path / "state")
    expected = Classifier(CLASSES, model=model, **options).fit_predict(images).probabilities
    for loaded in (Classifier.load(tmp_path / "state"), Classifier.load(tmp_path / "state", model)):
        np.testing.assert_allclose(loaded.predict(images).probabilities, expected, atol=1e-2)


def test_the_backbones_have_their_recorded_fingerprints(vit, rn50):
    assert {m.name: m.fingerprint for m in (vit, rn50)} == {n: b.fingerprint for n, b in BACKBONES.items()}


def test_openai_weights_get_quick_gelu_under_either_name(rn50):
    assert load_model("RN50:openai", device="cpu").fingerprint == rn50.fingerprint
