"""The fast image encoders against open_clip's own, and the choice between them."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLASSES, NAMES, noise_image, write_tiny_model
from torch.nn.functional import normalize

from sealegs import Classifier, load_model
from sealegs.demo import load_sample
from sealegs.model import int8_vit, onednn, workers
from sealegs.model.tiny import tiny_network, tiny_settings
from sealegs.model.vit_layout import layout_of

pytestmark = pytest.mark.usefixtures("two_threads")

VIT = {"layers": 3, "width": 64, "patch_size": 8}
SIGLIP = {"timm_model_name": "tiny_siglip", "timm_pool": "map", "timm_proj": "none"}
DINOV2 = {"timm_model_name": "tiny_dinov2", "timm_pool": "token", "timm_proj": "none"}
RESNET = {"layers": [1, 2, 1, 1], "width": 16, "image_size": 64, "patch_size": None}
int8 = pytest.mark.skipif(not onednn.has_int8(), reason="no int8 kernels")
bf16 = pytest.mark.skipif(not onednn.has_bf16(), reason="no bf16 instructions")
FORMS = [
    (VIT, "fp32", 1e-6),
    (RESNET, "fp32", 1e-6),
    pytest.param(VIT, "int8", 1e-3, marks=int8),
    (SIGLIP, "fp32", 1e-6),
    pytest.param(SIGLIP, "int8", 1e-3, marks=int8),
    pytest.param(DINOV2, "int8", 1e-3, marks=int8),
    pytest.param(VIT, "bf16", 1e-3, marks=bf16),
    pytest.param(RESNET, "bf16", 1e-3, marks=bf16),
]


def network_with(vision, **settings):
    tiny = tiny_settings()
    network = tiny_network({**tiny, "vision_cfg": tiny["vision_cfg"] | vision, **settings})
    generator = torch.Generator().manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.running_mean, layer.running_var, layer.weight.data):
                values.uniform_(0.5, 1.5, generator=generator)
            layer.running_mean -= 1
    return network


def crops_for(model):
    return torch.stack([model.image.crop(image) for image in map(noise_image, range(7))])


def distances(model, crops):
    """One minus the cosine to open_clip's own embedding."""
    exact = normalize(model.network.encode_image(model.image.standardise(crops)))
    return 1 - (exact * model.image.embed(crops)).sum(dim=1)


@pytest.mark.parametrize("quick_gelu", [False, True])
@pytest.mark.parametrize(("vision", "name", "most"), FORMS)
def test_each_form_is_close_to_open_clip(vision, name, most, quick_gelu):
    model = load_model(network_with(vision, quick_gelu=quick_gelu), precision=name)
    assert model.precision == name
    assert distances(model, crops_for(model)).max() < most


@pytest.mark.parametrize(("vision", "name", "_"), FORMS)
def test_an_embedding_is_the_same_in_any_batch_on_any_number_of_threads(vision, name, _):
    model, threads = load_model(network_with(vision), precision=name), torch.get_num_threads()
    together = model.image.embed(crops := crops_for(model))
    assert torch.equal(model.image.embed(crops.flip(0)).flip(0), together)
    try:
        torch.set_num_threads(threads + 1)
        assert torch.equal(torch.cat([model.image.embed(crop[None]) for crop in crops]), together)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(("backbone", "fast"), [("siglip", "int8"), ("vit", "int8"), ("rn50", "bf16")])
def test_the_real_backbones_default_to_a_fast_form_that_is_close_to_fp32(request, backbone, fast):
    exact = request.getfixturevalue(backbone)
    model = load_model(exact.name, device="cpu")
    available = onednn.has_int8() if fast == "int8" else onednn.has_bf16()
    assert model.precision == (fast if available else "fp32")
    crops = crops_for(model)
    assert (exact.image.embed(crops) * model.image.embed(crops)).sum(dim=1).mean() > 0.996


@int8
def test_int8_products_follow_their_formula():
    generator = torch.Generator().manual_seed(0)
    weight = torch.randint(-60, 60, (5, 16), generator=generator, dtype=torch.int8)
    scales, bias, total = torch.rand(3, 5, generator=generator)
    x = torch.randn(3, 16, generator=generator) * torch.tensor([[1e-3], [1], [100]])
    steps = torch.maximum(x.amax(1) / 127, x.amin(1) / -128)[:, None]
    expected = total + (x / steps).round() * steps @ (weight * scales[:, None]).T + bias
    found = int8_vit.Int8Linear(weight, scales, bias, 1e-5).add_to(total.repeat(3, 1), x.clone(), 128)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_weights_that_were_not_measured_default_to_fp32(model):
    assert model.precision == "fp32"


@pytest.mark.parametrize(
    ("vision", "name"),
    [
        (RESNET, "int8"),
        ({"pool_type": "avg"}, "int8"),
        ({"ls_init_value": 0.5}, "int8"),
        ({"qk_norm": True}, "int8"),
        ({**SIGLIP, "timm_pool": "avg"}, "int8"),
        ({**DINOV2, "timm_proj": "linear"}, "int8"),
        ({}, "fp16"),
    ],
)
def test_what_the_runtime_cannot_take_runs_in_fp32_and_says_so(sealegs, tmp_path, vision, name):
    folder = write_tiny_model(tmp_path / "odd", vision=vision)
    command = ["classify", "photos", "--classes", NAMES, "--model", folder, "--device", "cpu", "--precision"]
    asked = sealegs(*command, name)
    assert f"running in fp32, since {name}" in asked.err
    assert "on cpu in fp32)" in asked.err
    assert asked.out == sealegs(*command, "fp32").out


@int8
def test_each_precision_has_its_own_cache_entries_and_is_named(sealegs):
    sealegs("embed", "photos", "-o", "e.parquet")
    assert "on cpu in int8)." in sealegs("embed", "photos", "-o", "e.parquet", "--precision", "int8").err


def test_a_batch_that_does_not_fit_is_halved():
    def encode(crops):
        if len(crops) > 2:
            raise torch.OutOfMemoryError
        return 2 * crops

    assert workers._fitting(encode, torch.arange(9), torch.device("cpu")).tolist() == list(range(0, 18, 2))


@pytest.mark.parametrize(("gigabytes", "crops"), [(80, 128), (4, 64), (0.01, 1)])
def test_a_batch_fits_the_free_memory_of_the_card(monkeypatch, gigabytes, crops):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gigabytes * 1e9, 0))
    assert workers.crops_at_a_time(86 * 10**6, (224, 224), torch.device("cuda")) == crops


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("backbone", ["siglip", "vit", "rn50"])
def test_cuda_runs_the_real_backbones_in_fp16_with_fp32_learning(request, backbone):
    exact, images = request.getfixturevalue(backbone), load_sample().images
    classifiers = [Classifier(CLASSES, "scp", model) for model in (exact, exact.name)]
    assert classifiers[1].model.precision == "fp16"
    on_cpu, on_cuda = (each.step(images).probabilities for each in classifiers)
    assert classifiers[1].method.prompt.context.dtype == torch.float32
    assert np.abs(on_cpu - on_cuda).mean() < 0.01


@int8
def test_the_converted_weights_give_exact_products_on_this_processor():
    converted = int8_vit.convert(layout_of(network_with(VIT).visual), small_pairs=not onednn.has_full_int8())
    for weight in (tensor for name, tensor in converted.items() if tensor.dtype == torch.int8):
        levels = torch.full((20, weight.shape[1]), 255, dtype=torch.uint8)
        found = onednn.Int8Product(weight, torch.ones(len(weight)))(levels, 1.0, 0)
        assert torch.equal(found, levels.float() @ weight.float().T)


@pytest.mark.skipif(not onednn.has_int8_convolution(), reason="no int8 kernels")
@pytest.mark.parametrize("activation", [("none", ""), ("swish", ""), ("gelu", "none"), ("gelu", "tanh")])
@pytest.mark.parametrize(("rows", "zero"), [(1, 24), (50, 128)])
def test_an_int8_convolution_gives_what_the_product_does(rows, zero, activation):
    generator = torch.Generator().manual_seed(0)
    weight = torch.randint(-60, 60, (20, 48), generator=generator, dtype=torch.int8)
    levels = torch.randint(256, (rows, 48), generator=generator, dtype=torch.uint8)
    scales, bias = torch.rand(2, 20, generator=generator)
    found, expected = (
        kind(weight, scales)(levels, 1e-4, zero, bias, torch.float32, activation)
        for kind in (onednn.Int8Convolution, onednn.Int8Product)
    )
    torch.testing.assert_close(found, expected)


def test_small_pairs_fit_in_16_bits():
    converted = int8_vit.convert(layout_of(network_with(VIT).visual), small_pairs=True)
    for weight in (tensor for name, tensor in converted.items() if tensor.dtype == torch.int8):
        assert 255 * weight.int().unflatten(1, (-1, 2)).sum(dim=2).abs().max() < 2**15


@int8
def test_the_two_kinds_of_int8_have_their_own_cache_entries(sealegs, monkeypatch):
    for full in (False, True):
        monkeypatch.setattr("sealegs.model.image.has_full_int8", lambda full=full: full)
        assert "cache" not in sealegs("embed", "photos", "-o", "e.parquet", "--precision", "int8").err


@pytest.fixture(params=["gone", "wrong"])
def broken_private_operators(request, monkeypatch):
    class Broken:
        def __getattr__(self, name):
            return self

        def __call__(self, first=None, *_):
            if request.param == "gone":
                raise RuntimeError("no such operator")
            return first

    def forget():
        for name in (
            "has_bf16",
            "has_linear",
            "has_convolution",
            "has_int8",
            "has_int8_convolution",
            "has_full_int8",
        ):
            getattr(onednn, name).cache_clear()

    with monkeypatch.context() as patch:
        for family in ("mkldnn", "onednn"):
            patch.setattr(torch.ops, family, Broken(), raising=False)
        forget()
        yield
    forget()


@pytest.mark.usefixtures("broken_private_operators")
@pytest.mark.parametrize("vision", [VIT, RESNET])
def test_all_runs_in_fp32_on_a_torch_whose_private_operators_have_changed(vision):
    with pytest.warns(UserWarning, match="running in fp32"):
        model = load_model(network_with(vision), precision="int8")
    assert distances(model, crops_for(model)).max() < 1e-6
    for method in ("keel", "scp"):
        assert not any(Classifier(CLASSES, method, model).fit_predict(map(noise_image, range(5))).errors)


def test_private_operators_are_called_in_one_module():
    files = Path(onednn.__file__).parents[1].rglob("*.py")
    assert [file.name for file in files if re.search(r"torch\.(ops|_|cpu\._)", file.read_text())] == [
        "onednn.py"
    ]
