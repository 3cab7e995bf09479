"""CLIP's text tower, run on packed prompts.

The tower is causal and is read at the end token. So padding cannot change the result, a prefix that
all prompts share has the same keys and values in each, and the last layer matters only at the ends.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from open_clip import CLIP
from open_clip.transformer import ResidualAttentionBlock, TextTransformer
from torch import Tensor
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint

from sealegs.model.onednn import fast_linear_layers
from sealegs.model.packing import CPU_LAYOUT, CUDA_LAYOUT, Chunk, PackedPrompts, Tokens, pack

KeysAndValues: TypeAlias = tuple[Tensor, Tensor]
"""One layer's, for the prefix. Each is heads x tokens x head width."""

# What autograd keeps for one token in one layer, in units of the tower's width.
_KEPT_WIDTHS = 14


def packing_obstacle(tower: Any) -> str | None:
    """Why this tower cannot be packed, or None. Its structure decides, never its name."""
    if not isinstance(tower, CLIP | TextTransformer):
        return f"is a {type(tower).__name__}, not CLIP's causal transformer"
    mask = tower.attn_mask
    if mask is None or not torch.equal(mask, torch.full_like(mask, -torch.inf).triu(1)):
        return "is not causal"
    if _pooling(tower)[0] not in ("argmax", "eos") or getattr(tower, "cls_emb", None) is not None:
        return "does not pool at the end token"
    if any(type(block) is not ResidualAttentionBlock for block in tower.transformer.resblocks):
        return "does not use CLIP's attention block"
    return None


def _pooling(tower: Any) -> tuple[str, int]:
    if isinstance(tower, CLIP):
        return tower.text_pool_type, tower.text_eos_id
    return tower.pool_type, tower.eos_id


class PromptEncoder:
    def __init__(self, tower: Any) -> None:
        self._tower = tower
        self._blocks = list(tower.transformer.resblocks)
        self._device: torch.device = tower.positional_embedding.device
        self.layout = CUDA_LAYOUT if self._device.type == "cuda" else CPU_LAYOUT
        self.width: int = tower.positional_embedding.shape[1]

    def token_vectors(self, tokens: Tokens) -> Tensor:
        vectors: Tensor = self._tower.token_embedding(torch.tensor(tokens, device=self._device))
        return vectors

    def pack(self, prompts: Sequence[Tokens]) -> PackedPrompts:
        """Pack prompts, each cut after the token at which the tower pools."""
        rule, end_token = _pooling(self._tower)
        ends = [prompt.index(max(prompt) if rule == "argmax" else end_token) for prompt in prompts]
        cut = [prompt[: end + 1] for prompt, end in zip(prompts, ends, strict=True)]
        return pack(cut, self._device, self.layout)

    def encode(self, prompts: PackedPrompts, context: Tensor | None = None, start: int = 1) -> Tensor:
        """One embedding a prompt, not yet of unit length.

        The rows of `context` replace the shared prefix's token vectors from position `start` on.
        """
        vectors = self._tower.token_embedding(prompts.prefix.tokens)
        if context is not None:
            vectors = torch.cat([vectors[:start], context, vectors[start + len(context) :]])
        prefix = self._run_prefix(vectors, prompts.prefix)

        # The backward pass starts from the last chunks. Keeping theirs frees that memory before any rerun.
        tokens_left = sum(len(chunk.tokens) for chunk in prompts.chunks)
        token_bytes = len(self._blocks) * _KEPT_WIDTHS * self.width * vectors.element_size()
        tokens_kept = self.layout.graph_bytes // token_bytes
        ends = []
        for chunk in prompts.chunks:
            if vectors.requires_grad and tokens_left > tokens_kept:
                ends.append(checkpoint(self._run_chunk, chunk, prefix, use_reentrant=False))
            else:
                ends.append(self._run_chunk(chunk, prefix))
            tokens_left -= len(chunk.tokens)
        return self._project(self._tower.ln_final(torch.cat(ends))).index_select(0, prompts.rows)

    def _run_prefix(self, vectors: Tensor, chunk: Chunk) -> list[KeysAndValues]:
        x = vectors + self._tower.positional_embedding[chunk.positions]
        layers = []
        for block in self._blocks:
            queries, keys, values = _queries_keys_values(block, x)
            layers.append((keys, values))
            if block is not self._blocks[-1]:
                nothing_before = (keys[:, :0], values[:, :0])
                x = _finish(
                    block, x, _attend(queries[:, None], keys[:, None], values[:, None], nothing_before)
                )
        return layers

    def _run_chunk(self, chunk: Chunk, prefix: list[KeysAndValues]) -> Tensor:
        """The last layer's output at the end of each of the chunk's sequences."""
        x: Tensor = self._tower.token_embedding(chunk.tokens)
        x = x + self._tower.positional_embedding[chunk.positions]
        with fast_linear_layers(self._device):
            for block, before in zip(self._blocks, prefix, strict=True):
                parts = _queries_keys_values(block, x)
                groups = zip(*(_by_group(part, chunk) for part in parts), strict=True)
                attended = torch.cat([_attend(q, k, v, before) for q, k, v in groups], dim=1)
                if block is self._blocks[-1]:
                    x, attended = x.index_select(0, chunk.ends), attended.index_select(1, chunk.ends)
                x = _finish(block, x, attended)
        return x

    def _project(self, x: Tensor) -> Tensor:
        projection = self._tower.text_projection
        if projection is None:
            return x
        projected: Tensor = projection(x) if isinstance(projection, torch.nn.Linear) else x @ projection
        return projected


def _queries_keys_values(block: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each as heads x tokens x head width, with the queries already scaled."""
    attention = block.attn
    joined = linear(block.ln_1(x), attention.in_proj_weight, attention.in_proj_bias)
    split = joined.unflatten(1, (3, attention.num_heads, attention.head_dim)).permute(1, 2, 0, 3)
    queries, keys, values = split.unbind()
    return (queries * attention.scale).contiguous(), keys.contiguous(), values.contiguous()


def _by_group(part: Tensor, chunk: Chunk) -> list[Tensor]:
    """One heads x sequences x length x head width block for each length in the chunk."""
    pieces = part.split([count * length for count, length in chunk.groups], dim=1)
    return [piece.unflatten(1, group) for piece, group in zip(pieces, chunk.groups, strict=True)]


def _attend(queries: Tensor, keys: Tensor, values: Tensor, prefix: KeysAndValues) -> Tensor:
    """Causal attention over the prefix and each sequence's own tokens, as heads x tokens x head width.

    The prefix is never copied out to the sequences.
    """
    prefix_keys, prefix_values = prefix
    _, count, length, _ = queries.shape
    future = queries.new_full((length, length), -torch.inf).triu(1)
    on_prefix = queries.flatten(1, 2) @ prefix_keys.mT
    on_own = (queries @ keys.mT + future).flatten(1, 2)
    weights = torch.cat([on_prefix, on_own], dim=2).softmax(dim=2)
    to_prefix, to_own = weights.split([prefix_keys.shape[1], length], dim=2)
    from_own = to_own.unflatten(1, (count, length)) @ values
    attended: Tensor = to_prefix @ prefix_values + from_own.flatten(1, 2)
    return attended


def _finish(block: Any, x: Tensor, attended: Tensor) -> Tensor:
    """The rest of a residual block, after its attention weights have been applied."""
    x = x + block.ls_1(block.attn.out_proj(attended.transpose(0, 1).flatten(1)))
    finished: Tensor = x + block.ls_2(block.mlp(block.ln_2(x)))
    return finished
