import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import CLASSES, embeddings
from hypothesis import assume, given
from hypothesis import strategies as st

from sealegs import Classifier, ClassSpec, SealegsError
from sealegs.state import read_state, write_state


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("state") / "scp.safetensors"
    classifier = Classifier(CLASSES, "scp", model, batch_size=10, templates=2)
    classifier.step(embeddings(23))
    classifier.save(path)
    return path


@pytest.mark.parametrize(
    "options",
    [{"averaging": rule, "total_steps": 4} for rule in ("gaussian", "ema", "bma", "none")]
    + [{"prompt_length": 8, "seed": 3, "templates": ["a {}", "{}!"]}, {"lr": 1e300}],
    ids=str,
)
def test_a_stream_saved_and_loaded_at_every_call_equals_an_unbroken_one(model, tmp_path, options):
    classes = [*CLASSES, ClassSpec("other", ["a wall", "the sky"], background=True)]
    unbroken, broken = (Classifier(classes, "scp", model, batch_size=10, **options) for _ in range(2))
    for seed in range(9):
        broken.save(tmp_path / "state")
        broken = Classifier.load(tmp_path / "state", model)
        got, expected = broken.step(embeddings(7, seed)), unbroken.step(embeddings(7, seed))
        assert got.labels == expected.labels
        np.testing.assert_allclose(got.probabilities, expected.probabilities, atol=1e-6)
    assert (broken.classes, broken.dropped_updates) == (unbroken.classes, unbroken.dropped_updates)

    broken.reset()
    unbroken.reset()
    assert torch.equal(broken.method.prompt.context, unbroken.method.prompt.context)


def test_the_file_is_versioned_safetensors_that_names_its_model_and_classes(saved, model):
    with safetensors.safe_open(saved, "pt") as file:
        description = json.loads(file.metadata()["sealegs"])
        assert file.get_tensor("method.prompt").shape == (4, 32)
        assert len(file.get_tensor("queue.embedding")) == 3
    assert (description["version"], description["model"]) == (2, model.name)
    assert [spec["label"] for spec in description["classes"]] == CLASSES


def test_the_recorded_model_is_loaded_by_default(saved, model):
    assert Classifier.load(saved).model.fingerprint == model.fingerprint


def test_a_model_folder_that_has_moved_is_asked_for(model_folder, tmp_path):
    Classifier(CLASSES, model=shutil.copytree(model_folder, tmp_path / "old")).save(tmp_path / "state")
    moved = (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(SealegsError, match="old, which is not there; give that model"):
        Classifier.load(tmp_path / "state")
    assert Classifier.load(tmp_path / "state", moved).model.name == str(moved)


def test_other_weights_are_refused(saved, other_model_folder):
    with pytest.raises(SealegsError, match=r"was made by the model .*tiny.*, not .*other"):
        Classifier.load(saved, other_model_folder)


@given(st.integers(0, 10**6), st.integers(1, 255), st.booleans())
def test_a_changed_byte_or_a_cut_is_noticed(saved, model, place, flip, cut):
    content = bytearray(saved.read_bytes())
    place %= len(content)
    # One kind of JSON white space for another changes nothing.
    assume(content[place] != ord(" "))
    content[place] ^= flip
    damaged = saved.with_name("damaged")
    damaged.write_bytes(content[:place] if cut else content)
    with pytest.raises(SealegsError, match=r"is damaged|state format|not a sealegs state"):
        Classifier.load(damaged, model)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    safetensors.torch.save_file({}, tmp_path / "state", {"sealegs": '{"version": 3}'})
    with pytest.raises(SealegsError, match="state format 3; upgrade"):
        Classifier.load(tmp_path / "state")


def test_other_files_are_refused(model_folder, tmp_path):
    torch.save({"prompt": torch.ones(1)}, tmp_path / "pickle")
    with pytest.raises(SealegsError, match="is not one"):
        Classifier.load(tmp_path / "pickle")
    with pytest.raises(SealegsError, match="not a sealegs state file"):
        Classifier.load(model_folder / "open_clip_model.safetensors")


def test_a_failed_save_leaves_the_old_file_and_no_draft(model, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "state").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        Classifier(CLASSES, model=model).save(tmp_path / "state")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("state", b"old")]


def test_saving_keeps_a_link_and_a_private_mode(model, tmp_path):
    (tmp_path / "state").touch(0o600)
    (tmp_path / "link").symlink_to("state")
    Classifier(CLASSES, model=model).save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert stat.S_IMODE((tmp_path / "state").stat().st_mode) == 0o600
    assert Classifier.load(tmp_path / "state", model).method_name == "keel"


def test_a_file_that_is_replaced_while_it_is_read_is_read_whole(saved, tmp_path):
    description, path = read_state(saved)[0], tmp_path / "state"

    def write(step):
        notes = {"step": step}
        write_state(path, description.model_copy(update={"notes": notes}), {"step": torch.tensor(step)})

    write(0)
    with ThreadPoolExecutor(1) as writer:
        writes = [writer.submit(write, step) for step in range(1, 300)]
        while not writes[-1].done():
            found, tensors = read_state(path)
            assert tensors["step"] == found.notes["step"]
    assert read_state(path)[0].notes == {"step": 299}
