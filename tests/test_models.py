import json
import shutil

import huggingface_hub
import numpy as np
import open_clip
import pytest
import torch
from helpers import CLASSES, noise_image
from hypothesis import given
from hypothesis import strategies as st

from sealegs import Classifier, ClassSpec, SealegsError, load_model, loading_progress
from sealegs.model.backbones import BACKBONES
from sealegs.model.devices import pick_device
from sealegs.model.preprocessing import Preprocessing
from sealegs.model.progress import download_with_progress
from sealegs.model.text import IMAGENET_TEMPLATES


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (
            "ViT-B/17",
            "unknown model 'ViT-B/17'; choose from SigLIP2, ViT-B/16, .*similar architectures: .*ViT-B-16",
        ),
        ("ViT-B/32", "choose from ViT-B-32:openai, "),
        ("ViT-B-32:mine", "names no known weights"),
        ("", "unknown model"),
        ("dinov2", "knows no words"),
        ("RN50+RN50", "must name different models"),
        ("RN50+2*dinov2", "takes no number"),
        ("RN50+", "must name different models"),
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


def test_the_backbones_have_their_recorded_fingerprints(siglip, vit, rn50):
    assert {model.name: (model.fingerprint, model.dimensions) for model in (siglip, vit, rn50)} == {
        name: (backbone.fingerprint, backbone.dimensions) for name, backbone in BACKBONES.items()
    }


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["bicubic", "bilinear"]))
@pytest.mark.parametrize("size", [(32, 32), (24, 32)])
@pytest.mark.parametrize("mode", ["shortest", "squash"])
def test_a_crop_has_open_clips_pixels(mode, size, width, height, interpolation):
    settings = {"mean": (0, 0, 0), "std": (1, 1, 1), "interpolation": interpolation, "resize_mode": mode}
    image = noise_image(0, (width, height))
    expected = open_clip.image_transform(size, is_train=False, **settings)(image)
    assert torch.equal(Preprocessing(size, **settings).crop(image) / 255, expected)


def test_the_templates_are_open_clips():
    assert list(IMAGENET_TEMPLATES) == [fill("{}") for fill in open_clip.OPENAI_IMAGENET_TEMPLATES]


@pytest.mark.parametrize("name", ["дом", "树", "iPhone手机", "σπίτι"])
def test_a_model_of_english_alone_warns_of_another_script(model, name):
    with pytest.warns(UserWarning, match=f"knows only English, so it will misread '{name}'.*SigLIP2"):
        Classifier(["tree", name], model=model)


@pytest.mark.filterwarnings("error")
def test_accents_symbols_and_a_label_that_is_worded_in_english_cause_no_warning(model):
    classes = ["café", "α particle", "µm scale", "747", ClassSpec("дом", ("house",))]
    assert len(Classifier(classes, model=model).classes) == 5


def test_loading_reports_the_class_names_that_it_has_encoded(siglip_folder):
    heard = []
    with loading_progress(lambda *call: heard.append(call)):
        Classifier(
            [f"{'a ' * (n % 5)}{name}" for n, name in enumerate(CLASSES * 3)],
            model=siglip_folder,
            templates=2,
        )
    assert heard == [("Encoding the class names", done, 24) for done in (8, 12, 20, 24)]


def test_a_download_reports_its_megabytes(monkeypatch):
    def download(*_, tqdm_class):
        with tqdm_class(total=3_000_000, initial=1_000_000, desc="file") as bar:
            bar.update(1_000_000)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    heard = []
    with loading_progress(lambda *call: heard.append(call)):
        download_with_progress("Tiny", "nobody/nothing", "weights")
    assert heard == [("Downloading Tiny, MB", 2, 3)]


def test_openai_weights_get_quick_gelu_under_either_name(rn50):
    assert load_model("RN50:openai", device="cpu").fingerprint == rn50.fingerprint
