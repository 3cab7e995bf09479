"""A learned context in a text tower that cannot be packed.

SigLIP's tower is not causal, and is read at its last position. So each prompt needs all its padding, and
shares no work with the others.
"""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sealegs.model.onednn import fast_linear_layers
from sealegs.model.prompt_encoder import packing_for, run_within_budget

# A transformer's block has 12 weights for each square of its width.
_WEIGHTS_A_SQUARED_WIDTH = 12


def encode_with_context(network: Any, prompts: Tensor, context: Tensor, start: int) -> Tensor:
    """The rows of `context` replace each prompt's token vectors from position `start` on."""
    tower, packing = getattr(network, "text", network), packing_for(context.device)
    spliced = _with_child(tower, "token_embedding", _Spliced(tower.token_embedding, context, start))
    network = spliced if tower is network else _with_child(network, "text", spliced)
    weights = sum(parameter.numel() for parameter in getattr(tower, "transformer", tower).parameters())
    widths = weights // (_WEIGHTS_A_SQUARED_WIDTH * context.shape[1])

    def run(chunk: Tensor) -> Tensor:
        with fast_linear_layers(context.device):
            embeddings: Tensor = network.encode_text(chunk, normalize=False)
        return embeddings

    chunks = prompts.split(max(packing.chunk_tokens // prompts.shape[1], 1))
    jobs = [(partial(run, chunk), chunk.numel()) for chunk in chunks]
    return run_within_budget(jobs, packing, widths, learning=context.requires_grad)


class _Spliced(nn.Module):
    def __init__(self, table: nn.Module, context: Tensor, start: int) -> None:
        super().__init__()
        self._table, self._context, self._start = table, context, start

    def forward(self, tokens: Tensor) -> Tensor:
        vectors, end = self._table(tokens), self._start + len(self._context)
        context = self._context.expand(len(tokens), -1, -1)
        return torch.cat([vectors[:, : self._start], context, vectors[:, end:]], dim=1)


def _with_child(module: nn.Module, name: str, child: nn.Module) -> nn.Module:
    """A hook would change the shared model under other threads. This copy shares all but the one child."""
    twin = copy.copy(module)
    twin._modules = {**module._modules, name: child}
    return twin
