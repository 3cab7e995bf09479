import open_clip
import pytest
import torch
from helpers import write_tiny_model
from hypothesis import given
from hypothesis import strategies as st
from prompt_speed import encode_padded

from sealegs import load_model
from sealegs.model import prompt_encoder

# "!" is token 0, which is also the padding.
NAMES = [
    "cat",
    "great white shark",
    "cat",
    "wow ! !",
    "ram (adult male sheep)",
    "café",
    "a <end_of_text> b",
    "dog",
]


def assert_equals_encode_text(model, names):
    texts = [f"a photo of a {name}." for name in names]
    generator = torch.Generator().manual_seed(0)
    context = model.text.token_vectors(model.text.word_tokens("a photo of a"))
    context = (context + 0.005 * torch.randn(context.shape, generator=generator)).requires_grad_()
    direction = torch.randn(len(texts), model.dimensions, generator=generator) / len(texts)

    packed = model.text.with_context(texts, 1)(context)
    padded = encode_padded(model, texts, context)
    torch.testing.assert_close(packed, padded, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        model.text.sum_of_embeddings([texts], None), encode_padded(model, texts), atol=1e-4, rtol=0
    )

    ours, theirs = (
        torch.autograd.grad((torch.nn.functional.normalize(e) * direction).sum(), context)[0]
        for e in (packed, padded)
    )
    assert theirs.abs().max() > 0.01
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("backbone", ["vit", "rn50"])
def test_equals_encode_text_on_the_real_backbones(backbone, request):
    assert_equals_encode_text(
        request.getfixturevalue(backbone), [*NAMES, *open_clip.IMAGENET_CLASSNAMES[::100]]
    )


@pytest.mark.parametrize(
    "tower",
    [
        {},
        {"custom_text": True},
        {"custom_text": True, "proj_bias": True, "ls_init_value": 0.5},
        {"pool_type": "eos", "eos_id": 49407},
    ],
)
def test_equals_encode_text_on_each_causal_layout(tower, tmp_path):
    assert_equals_encode_text(load_model(write_tiny_model(tmp_path, **tower), device="cpu"), NAMES)


@pytest.mark.parametrize("few_lengths", [False, True])
@pytest.mark.parametrize("graph_bytes", [0, 100_000, 2**30])
def test_chunks_give_the_same_kept_or_run_again_padded_or_not(model, monkeypatch, graph_bytes, few_lengths):
    monkeypatch.setattr(model.text.packed, "packing", prompt_encoder.Packing(8, graph_bytes, few_lengths))
    assert_equals_encode_text(model, NAMES)


def test_the_graph_stays_within_its_budget(model, monkeypatch):
    def bytes_kept(budget):
        monkeypatch.setattr(encoder, "packing", prompt_encoder.Packing(512, budget, few_lengths=False))
        storages = {}

        def keep(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            encoded = encoder.encode(prompts, torch.zeros(4, encoder.width, requires_grad=True))
        assert encoded.requires_grad
        return sum(storages.values())

    encoder = model.text.packed
    prompts = encoder.pack([model.text.tokenize(f"a photo of a {n}.") for n in open_clip.IMAGENET_CLASSNAMES])
    assert bytes_kept(2**22) < 2**22 + 2**19 < bytes_kept(2**30) / 2


def test_on_cuda_imagenet_is_one_chunk_of_few_lengths(model, monkeypatch):
    monkeypatch.setattr(encoder := model.text.packed, "packing", prompt_encoder.CUDA_PACKING)
    prompts = [model.text.tokenize(f"a photo of a {name}.") for name in open_clip.IMAGENET_CLASSNAMES]
    [chunk] = encoder.pack(prompts).chunks
    assert len(chunk.groups) == 3
    assert len(chunk.tokens) < 6000
    assert_equals_encode_text(model, ["cat", "a " * 70, "dog " * 66])


@given(st.lists(st.text("ab !.é", max_size=12), min_size=1, max_size=6))
def test_any_texts_embed_as_encode_text_does(model, texts):
    torch.testing.assert_close(
        model.text.sum_of_embeddings([texts], None), encode_padded(model, texts), atol=1e-4, rtol=0
    )


def test_packing_holds_no_padding_and_the_prefix_once():
    packed = prompt_encoder.pack(
        [(9, 1, 2, 3, 8), (9, 1, 4, 8), (9, 1, 2, 3, 8)], torch.device("cpu"), prompt_encoder.CPU_PACKING
    )
    [chunk] = packed.chunks
    assert packed.prefix.tokens.tolist() == [9, 1]
    assert chunk.tokens.tolist() == [4, 8, 2, 3, 8]
    assert chunk.positions.tolist() == [2, 3, 2, 3, 4]
    assert packed.rows.tolist() == [1, 0, 1]


@pytest.mark.parametrize("graph_bytes", [0, 2**30])
@pytest.mark.parametrize(
    "tower",
    [
        {"no_causal_mask": True},
        {"custom_text": True, "no_causal_mask": True, "pool_type": "last", "proj_bias": True},
        {"custom_text": True, "embed_cls": True},
        {"qk_norm": True},
    ],
)
def test_equals_encode_text_on_towers_that_cannot_be_packed(tower, graph_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(prompt_encoder, "CPU_PACKING", prompt_encoder.Packing(200, graph_bytes, False))
    model = load_model(write_tiny_model(tmp_path, **tower), device="cpu")
    assert model.text.packed is None
    assert_equals_encode_text(model, NAMES)
