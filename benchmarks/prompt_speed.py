"""The packed prompt encoder against open_clip's padded one: a forward and backward pass at 100 classes.

python benchmarks/prompt_speed.py
"""

import statistics
import time

import open_clip
import torch
from torch.nn.functional import normalize

from sealegs import load_model

ROUNDS = 5
# Every tenth ImageNet class, so that the names are as long as real ones.
PROMPTS = [f"a photo of a {name}." for name in open_clip.IMAGENET_CLASSNAMES[::10]]


def encode_padded(model, texts, context=None):
    """open_clip's own encode_text, with `context` in place of the token vectors after the start token."""

    def substitute(_module, _tokens, token_vectors):
        rows = context.expand(len(token_vectors), -1, -1)
        return torch.cat([token_vectors[:, :1], rows, token_vectors[:, 1 + len(context) :]], dim=1)

    tokens = open_clip.tokenize(texts)
    if context is None:
        return model.network.encode_text(tokens)
    with getattr(model.network, "text", model.network).token_embedding.register_forward_hook(substitute):
        return model.network.encode_text(tokens)


def measure(name: str) -> None:
    model = load_model(name, device="cpu")
    encoder = model.text.packed
    packed = encoder.pack([model.text.tokenize(prompt) for prompt in PROMPTS])
    context = model.text.token_vectors(model.text.word_tokens("a photo of a")).requires_grad_()
    direction = torch.randn(len(PROMPTS), model.dimensions, generator=torch.Generator().manual_seed(0))
    contenders = {
        "padded": lambda: encode_padded(model, PROMPTS, context),
        "packed": lambda: encoder.encode(packed, context),
    }
    seconds = {contender: [] for contender in contenders}
    outcomes = {}
    # They take turns, so that both meet the same load. The first round only warms up.
    for _ in range(1 + ROUNDS):
        for contender, encode in contenders.items():
            started = time.perf_counter()
            embeddings = encode()
            [gradient] = torch.autograd.grad((normalize(embeddings) * direction).sum(dim=1).mean(), context)
            seconds[contender].append(time.perf_counter() - started)
            outcomes[contender] = (embeddings.detach(), gradient)
    slow, fast = (statistics.median(times[1:]) for times in seconds.values())
    gaps = [f"{(a - b).abs().max():.0e}" for a, b in zip(*outcomes.values(), strict=True)]
    print(f"| {name} | {slow:.2f} s | {fast:.2f} s | {slow / fast:.1f} | {' | '.join(gaps)} |", flush=True)


if __name__ == "__main__":
    print(
        "| Model | Padded | Packed | Ratio | Embeddings differ by | Gradients differ by |\n"
        + "|---" * 6
        + "|"
    )
    for backbone in ("ViT-B/16", "RN50"):
        measure(backbone)
