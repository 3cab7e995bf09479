"""Converted encoders and text embeddings on disk."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import CLASSES, NAMES, SEALEGS, noise_image
from test_precision import int8

from sealegs import Cache, Classifier, SealegsError, load_model
from sealegs.cache import get_or_compute
from sealegs.model import networks

IMAGES = [noise_image(seed) for seed in range(3)]


def probabilities(folder, classes=CLASSES, **keywords):
    model = load_model(folder, device="cpu", **keywords)
    return Classifier(classes, "zero-shot", model).predict(IMAGES).probabilities


@int8
@pytest.mark.parametrize("folder", ["model_folder", "siglip_folder"])
def test_a_second_start_loads_no_weights(request, folder, monkeypatch):
    first = probabilities(folder := request.getfixturevalue(folder), precision="int8")
    monkeypatch.setattr(networks, "open_network", None)
    np.testing.assert_array_equal(probabilities(folder, precision="int8"), first)


@int8
def test_a_second_command_does_not_import_the_libraries_that_load_models(sealegs, siglip_folder, photos):
    command = ["classify", "photos", "--classes", NAMES, "--precision", "int8", "--device", "cpu"]
    sealegs(*(command := [*command, "--model", str(siglip_folder)]))
    noise_image(99).save(photos / "new.png")
    second = subprocess.run([sys.executable, "-X", "importtime", *SEALEGS[1:], *command], capture_output=True)
    imported = set(re.findall(r"\| +(\w+)$", second.stderr.decode(), re.M))
    assert b"new.png" in second.stdout
    assert "torch" in imported
    assert not imported & {"open_clip", "timm", "torchvision", "tokenizers", "huggingface_hub"}


def test_weights_that_change_in_their_folder_are_noticed(model_folder, other_model_folder, tmp_path):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    probabilities(folder)
    not_yet_loaded = load_model(folder, device="cpu")
    shutil.copy(other_model_folder / "open_clip_model.safetensors", folder)
    np.testing.assert_array_equal(probabilities(folder), probabilities(other_model_folder, cache=False))
    with pytest.raises(SealegsError, match="has changed or gone since its model was loaded"):
        Classifier(["new", "words"], model=not_yet_loaded)


def test_published_weights_that_change_are_noticed_when_they_are_next_read(
    model_folder, other_model_folder, monkeypatch
):
    def publish(folder):
        monkeypatch.setattr(networks, "open_network", lambda _, device: read(str(folder), device))

    read = networks.open_network
    publish(model_folder)
    probabilities("RN50")
    publish(other_model_folder)
    with pytest.raises(SealegsError, match="have changed; run this again"):
        probabilities("RN50")
    np.testing.assert_array_equal(probabilities("RN50"), probabilities("RN50", cache=False))


def test_other_classes_and_weights_get_their_own(model_folder, other_model_folder):
    cases = [(model_folder, CLASSES), (model_folder, CLASSES[::-1]), (other_model_folder, CLASSES)]
    for case in cases:
        np.testing.assert_array_equal(probabilities(*case), probabilities(*case, cache=False))


def test_a_model_with_one_word_edited_gets_its_own(model, model_folder, tmp_path):
    edited = shutil.copytree(model_folder, tmp_path / "edited")
    weights = safetensors.torch.load_file(model_folder / "open_clip_model.safetensors")
    weights["token_embedding.weight"][model.text.word_tokens("river")[0], 3] += 1
    safetensors.torch.save_file(weights, edited / "open_clip_model.safetensors")
    assert load_model(edited).fingerprint == model.fingerprint
    assert not np.allclose(probabilities(model_folder), probabilities(edited))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-9] + bytes([b[-9] ^ 64]) + b[-8:]]
)
@pytest.mark.parametrize("kind", ["model", "text", "twins"])
def test_a_damaged_file_is_made_again(model_folder, cache_folder, damage, kind):
    first = probabilities(model_folder)
    [file] = cache_folder.rglob(f"{kind}-*.safetensors")
    file.write_bytes(damage(whole := file.read_bytes()))
    np.testing.assert_array_equal(probabilities(model_folder), first)
    assert file.read_bytes() == whole


def test_a_folder_that_cannot_be_written_costs_only_time(model_folder, tmp_path, cache_folder):
    (tmp_path / "file").touch()
    found = probabilities(model_folder, cache=tmp_path / "file" / "below")
    np.testing.assert_array_equal(found, probabilities(model_folder, cache=False))
    assert not cache_folder.exists()


def test_runs_that_race_all_get_the_whole_tensor(tmp_path):
    def run(number):
        return get_or_compute(Cache(tmp_path), "x", number // 4, lambda: {"x": torch.arange(10**5)})["x"]

    with ThreadPoolExecutor(4) as threads:
        assert all(torch.equal(found, torch.arange(10**5)) for found in threads.map(run, range(40)))
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == 10
