import os
import uuid
from pathlib import Path

import hypothesis
import pytest
import torch
from helpers import noise_image, write_tiny_model, write_tiny_siglip

from sealegs import SealegsError, load_model
from sealegs.cli import run

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")
# How far the encoder reads ahead depends on it.
torch.set_num_threads(min(torch.get_num_threads(), 2))


@pytest.fixture(scope="session", autouse=True)
def _shared_models_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEALEGS_CACHE", str(tmp_path_factory.mktemp("shared-cache")))
        yield


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def model(model_folder):
    return load_model(model_folder, device="cpu", cache=False)


@pytest.fixture(scope="session")
def other_model_folder(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("other"), seed=1)


@pytest.fixture(scope="session")
def siglip_folder(tmp_path_factory):
    return write_tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture
def photos(tmp_path):
    """A folder of 12 images, some in subfolders."""
    folder = tmp_path / "photos"
    for number in range(12):
        path = folder / ["", "a", "b/c"][number % 3] / f"{number:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise_image(number).save(path)
    return folder


@pytest.fixture(autouse=True)
def cache_folder(monkeypatch, tmp_path_factory):
    """No test uses the user's own cache, or another test's."""
    folder = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setenv("SEALEGS_CACHE", str(folder))
    return folder


@pytest.fixture
def sealegs(capsys, monkeypatch, photos, model):
    """Runs a command beside `photos`, on the tiny model unless another is named."""

    def call(*arguments, status=0):
        takes_model = arguments[0] not in ("methods", "cache") and "--model" not in arguments
        model_arguments = ["--model", model.name, "--device", "cpu"] if takes_model else []
        found = run([*map(str, arguments), *model_arguments])
        captured = capsys.readouterr()
        assert found == status, captured.err
        return captured

    monkeypatch.chdir(photos.parent)
    return call


@pytest.fixture(scope="session")
def data():
    if "SEALEGS_DATA" not in os.environ:
        pytest.skip("SEALEGS_DATA does not name the benchmark data")
    return Path(os.environ["SEALEGS_DATA"])


def load_real(name):
    try:
        return load_model(name, device="cpu", precision="fp32")
    except SealegsError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def siglip():
    return load_real("SigLIP2")


@pytest.fixture(scope="session")
def vit():
    return load_real("ViT-B/16")


@pytest.fixture(scope="session")
def rn50():
    return load_real("RN50")
