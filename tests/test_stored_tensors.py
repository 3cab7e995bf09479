"""Converted encoders and text embeddings on disk."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import CLASSES, noise_image
from test_precision import int8

from sealegs import Cache, Classifier, load_model
from sealegs.cache import get_or_compute
from sealegs.model import int8_vit
from sealegs.model.text import TextEncoder

IMAGES = [noise_image(seed) for seed in range(3)]


def probabilities(folder, classes=CLASSES, **keywords):
    model = load_model(folder, device="cpu", **keywords)
    return Classifier(classes, "zero-shot", model).predict(IMAGES).probabilities


@int8
def test_a_second_start_converts_nothing_and_encodes_no_class(model_folder, monkeypatch):
    first, texts, embed = probabilities(model_folder, precision="int8"), [], TextEncoder.embed
    monkeypatch.setattr(int8_vit, "convert", None)
    monkeypatch.setattr(TextEncoder, "embed", lambda self, given: texts.extend(given) or embed(self, given))
    np.testing.assert_array_equal(probabilities(model_folder, precision="int8"), first)
    assert texts == ["a"]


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
def test_a_damaged_file_is_made_again(model_folder, cache_folder, damage):
    first = probabilities(model_folder)
    [file] = cache_folder.rglob("*.safetensors")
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
